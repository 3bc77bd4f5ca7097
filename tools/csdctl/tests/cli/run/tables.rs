// SPDX-License-Identifier: MIT OR Apache-2.0
//! `column` and `group` on tables as people save them, against Python and SQLite.

use crate::support::{Folder, stderr};

/// Writes the same rows in several dialects, and what Python's exact arithmetic makes of them. Some
/// notes look like rows, so that a chunk that starts inside one would count them.
const AWKWARD_TABLES: &str = r#"
import csv, decimal, random
decimal.getcontext().prec = 99
random.seed(1)
keys = ['Oslo', 'Lima, Peru', 'a "b"', '"', 'two\nlines', '', ' 007', '-5', 'Zürich', 'a;b\tc']
notes = ['', 'x', '"\n"', ',"', 'Oslo,,9\n' * 3, '\r\n""\r\n']
def number():
    digits = lambda most: str(random.randrange(10 ** random.randint(1, most)))
    return random.choice(['', '-']) + random.choice(
        [digits(18), digits(18) + '.' + digits(36), '0.' + digits(2), digits(9) + 'e-' + digits(1)])
rows = [[random.choice(keys), random.choice(notes), number()] for _ in range(1500)]
rows[700][1] = 'Oslo,,9\n' * 3000
for name, encoding, dialect in [
    ('excel', 'utf-8-sig', {}),
    ('quoted', 'utf-8', dict(quoting=csv.QUOTE_ALL, lineterminator='\n', delimiter=';')),
    ('tabs', 'utf-8', dict(delimiter='\t')),
]:
    with open(name, 'w', encoding=encoding, newline='') as file:
        csv.writer(file, **dialect).writerows([['city', 'a\nnote', 'net "price"']] + rows)
def summary(rows):
    values = [decimal.Decimal(row[2]) for row in rows]
    return [len(values)] + [format(f(values) + 0, 'f') for f in (sum, min, max)]
with open('column', 'w') as file:
    file.write('min {2}\nmax {3}\nsum {1}\ncount {0}\nskipped 1\n'.format(*summary(rows)))
with open('group', 'w', encoding='utf-8', newline='') as file:
    groups = ([key] + summary(row for row in rows if row[0] == key) for key in sorted(keys))
    csv.writer(file, lineterminator='\n').writerows(groups)
"#;

#[test]
fn quoted_rows_give_pythons_sums_wherever_the_chunks_are_cut() {
    let folder = Folder::new();
    folder.write("tables.py", AWKWARD_TABLES);
    folder.shell(
        r#"python3 tables.py
        run() { $CSDCTL run --chunk-size "$@" 2>>notes; }
        run 4K column excel 3 , | cmp - column
        run 4K column - 'net "price"' <quoted | cmp - column
        run 4M --interpret column tabs 3 '\t' | cmp - column
        run 4K group excel city 'net "price"' | cmp - group
        run 8K -o out group quoted 1 3 ';'
        cmp out group
        [ $(grep -c warning notes) = 0 ]"#,
    );
}

#[test]
fn a_border_may_fall_at_any_byte_of_a_quoted_row() {
    let folder = Folder::new();
    let rows = "\"a\"\"\n1,9\",1\r\n5\" disk,2\n \"\n\" ,\"4\"\r\nb,8";
    let names = (0..=rows.len()).map(|before| {
        let padding = "x".repeat(4096 - before - 1);
        folder.write(before.to_string(), format!("{padding}\n{rows}"));
        format!("--file {before} ")
    });
    let (names, files) = (String::from_iter(names), rows.len() + 1);
    let found = folder.prints(&format!("run --chunk-size 4K {names} column 2 ,"));
    let (sum, count) = (15 * files, 4 * files);
    let expected = format!("min 1\nmax 8\nsum {sum}\ncount {count}\nskipped {files}\n");
    assert_eq!(found, expected);
}

#[test]
fn a_million_keys_are_grouped_as_sqlite_does() {
    let folder = Folder::new();
    let row = |n: i64| format!("{},{}\n", n * 7919 % 1_000_003, n % 1999 - 999);
    folder.write("in", String::from_iter((0..1_100_000).map(row)));
    folder.shell(
        "sqlite3 -csv :memory: 'create table t (k text, v integer)' '.import in t' \
            'select k, count(*), sum(v), min(v), max(v) from t group by k order by k' >expected
        [ $(wc -l <expected) = 1000003 ]
        $CSDCTL run group in 1 2 , 2>notes | cmp - <(tr -d '\\r' <expected)",
    );
}

#[test]
fn a_number_is_read_exactly_or_not_at_all() {
    let folder = Folder::new();
    let smallest = format!("0.{}1", "0".repeat(35));
    let read = [
        ("+7", "7"),
        (" -.50 ", "-0.50"),
        ("5.", "5"),
        ("-0.0", "0.0"),
        ("1.5E+3", "1500"),
        ("1e-36", &smallest),
        ("0000000000000000000000012", "12"),
        ("-9223372036854775808", "-9223372036854775808"),
        ("9223372036854775807.5", "9223372036854775807.5"),
    ];
    let unread = "1e-37 1e19 -9223372036854775808.1 1,5 1.2.3 . - e5 1e $5 NaN 1e9999999999";
    let values = read.iter().map(|it| it.0).chain(unread.split(' '));
    let rows = values.enumerate().map(|(n, it)| format!("{n};{it}\n"));
    folder.write("in", String::from_iter(rows));
    let line = |(n, (_, it)): (usize, &(_, &str))| format!("{n},1,{it},{it},{it}\n");
    let output = folder.succeeds("run group in 1 2 ;");
    let expected = String::from_iter(read.iter().enumerate().map(line));
    assert_eq!(String::from_utf8_lossy(&output.stdout), expected);
    let warning = stderr(&output);
    assert!(warning.contains("skipped 12 of") && warning.contains("\"1e-37\""));
}

#[test]
fn a_column_with_no_number_gets_a_warning_with_a_sample() {
    let folder = Folder::new();
    folder.write("in", "city,price\nOslo,\u{1b}$5\nLima,$6\n");
    for (arguments, sample) in [
        ("column in 2 ,", "one value is \" $5\""),
        ("group in city price", "one value is \" $5\""),
        ("column in 2", "empty in the row \"city,price\""),
    ] {
        let warning = stderr(&folder.succeeds(&format!("run {arguments}")));
        let is_shown = warning.contains("no number could be read") && warning.contains(sample);
        assert!(is_shown, "{warning}");
    }
}

#[test]
fn a_header_may_follow_a_title_and_be_long() {
    let folder = Folder::new();
    let wide = "w".repeat(70_000);
    folder.write("in", format!("Sales,2026\n\n{wide}, price \nx,3\n\n"));
    let found = folder.prints("run --chunk-size 4K column in price");
    assert_eq!(found, "min 3\nmax 3\nsum 3\ncount 1\nskipped 4\n");
}

#[test]
fn a_table_that_would_be_misread_is_refused() {
    let folder = Folder::new();
    for (table, arguments, cause) in [
        (
            &b"a,1\n\"b,2\nc,3\n"[..],
            "2 ,",
            "not closed where it ends: \"b,2",
        ),
        (
            b"\"a,1\nb,2\n\"c\",3\n",
            "2 ,",
            "not closed where it ends: \"a,1",
        ),
        (b"a,1\rb,2\r", "2 ,", "CR alone"),
        (b"\xff\xfe1\0\n\0", "", "UTF-16"),
        (b"a,b\n1,2\n", "c", "no column named \"c\""),
        (b"a,a\n1,2\n", "a", "that name twice"),
        (b"a,b\n", "1 \"", "the separator must be"),
    ] {
        folder.write("in", table);
        folder.fails(&format!("run column in {arguments}"), "column", cause);
    }
}

#[test]
fn a_key_never_becomes_a_formula() {
    let folder = Folder::new();
    folder.write("in", "=1+2;1\n'=1+2;1\n@a,b;1\n-5;1\n-;1\n007;1\n");
    let output = folder.succeeds("run group in 1 2 ;");
    let keys = ["''=1+2", "-", "-5", "007", "'=1+2", "\"'@a,b\""];
    let expected = keys.map(|key| format!("{key},1,1,1,1\n")).concat();
    assert_eq!(String::from_utf8_lossy(&output.stdout), expected);
    assert!(stderr(&output).contains("before 3 of the keys"));
}

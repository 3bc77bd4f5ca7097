// SPDX-License-Identifier: MIT OR Apache-2.0
//! The shipped programs, against grep and Python.

use serde_json::Value;

use crate::support::{CHUNK, Folder, noise, text};

#[test]
fn the_entropy_is_what_python_computes() {
    let folder = Folder::new();
    let skewed = [vec![0; 300_000], vec![1]].concat();
    let files = [vec![], vec![7], skewed, noise(100_001), text(CHUNK + 5)];
    for (name, content) in files.iter().enumerate() {
        folder.write(name.to_string(), content);
    }
    let expected = folder.shell(
        "python3 -c \"
import collections, math
for name in '01234':
    data = open(name, 'rb').read()
    print(sum(n / len(data) * math.log2(len(data) / n) for n in collections.Counter(data).values()))\"",
    );
    let expected = String::from_utf8(expected).unwrap();
    assert_eq!(expected.lines().count(), files.len());
    for (name, expected) in expected.lines().enumerate() {
        for options in ["", "--chunk-size 4K"] {
            let found = folder.prints(&format!("run {options} entropy {name}"));
            let error = found.trim().parse::<f64>().unwrap() - expected.parse::<f64>().unwrap();
            assert!(error.abs() < 3e-6, "{name}: {found} and {expected}");
        }
    }
}

/// Lines of every length around a chunk of 4 KiB, some that span many, and any bytes.
fn awkward_lines() -> Vec<u8> {
    let line = |length: usize, end: &str| ["x".repeat(length), end.into(), "\n".into()].concat();
    let mut lines = line(4093, "ab") + &line(4095, "") + &line(4094, "ab") + "\n\nab\n";
    for length in (4080..4100).chain([0, 1, 9000, 300_000, 2, 40_000]) {
        lines += &line(length, ["ab", "a", "abab\r"][length % 3]);
    }
    [lines.into_bytes(), noise(200_000), b"\nab".into()].concat()
}

#[test]
fn the_filter_prints_what_grep_does_however_it_is_fed() {
    let folder = Folder::new();
    folder.write("lines", awkward_lines());
    folder.write("chunk", [&[b'a'; 4095][..], b"\n"].concat());
    folder.write("empty", "");
    folder.shell(
        r#"export LC_ALL=C
        run() { $CSDCTL run --chunk-size 4K "$@" 2>>notes; }
        for file in lines chunk empty; do
            for string in ab a '' xab absent $'\xff'; do
                grep -aF -- "$string" $file >expected || [ $? = 1 ]
                run filter $file "$string" | cmp - expected
                run --interpret filter - "$string" <$file | cmp - expected
                run -f -o found filter $file "$string"
                cmp found expected
            done
        done"#,
    );
}

#[test]
fn a_line_may_be_longer_than_a_chunk_up_to_the_limit() {
    let folder = Folder::new();
    let long = [&b"a\n"[..], &vec![b'x'; 2 * CHUNK], b"b\n"].concat();
    folder.write("long", [&long[..], b"c\nb"].concat());
    let found = folder.succeeds("run filter long b").stdout;
    assert!(found == [&long[2..], b"b\n"].concat());
    folder.shell("truncate -s 64M most; truncate -s 69M more");
    assert_eq!(folder.prints("run filter most b"), "");
    folder.fails("run -o out filter more b", "more", "limit of 64 MiB");
}

#[test]
fn the_shortest_lines_fit_the_budget() {
    let folder = Folder::new();
    folder.write("ones", "1\n".repeat(CHUNK / 2 + 1));
    folder.write("blank", "\n".repeat(CHUNK + 1));
    assert!(folder.succeeds("run filter ones 1").stdout == folder.read("ones"));
    for separator in ["", ","] {
        let summary = |file| folder.prints(&format!("run column {file} 1 {separator}"));
        assert!(summary("ones").contains("sum 2097153\n"));
        assert!(summary("blank").contains("skipped 4194305\n"));
    }
}

#[test]
fn a_column_is_summed_exactly() {
    let folder = Folder::new();
    let words = noise(80_000);
    let values = words.as_chunks().0.iter().copied().map(i64::from_le_bytes);
    let mixed: Vec<_> = values.chain([i64::MIN, i64::MAX]).collect();
    let negative = mixed.iter().map(|value| value | i64::MIN).collect();
    for values in [mixed, negative, vec![-3, 1]] {
        let expected = format!(
            "min {}\nmax {}\nsum {}\ncount {}\nskipped 5\n",
            values.iter().min().unwrap(),
            values.iter().max().unwrap(),
            values.iter().map(|&value| i128::from(value)).sum::<i128>(),
            values.len(),
        );
        let rows = values.iter().map(|value| format!("\na, {value} ,1\r"));
        let table = "name,value\n\n1\n1,9223372036854775808\n1,-".to_owned();
        let table = table + &rows.collect::<String>();
        folder.write("csv", &table);
        folder.write("text", table.replace(',', "\t "));
        assert_eq!(folder.prints("run column csv 2 ,"), expected);
        assert_eq!(folder.prints("run --chunk-size 4K column text 2"), expected);
    }
    folder.write("empty", "");
    let nothing = "sum 0\ncount 0\nskipped 0\n";
    assert_eq!(folder.prints("run column empty"), nothing);
}

#[test]
fn json_holds_a_result_and_keeps_out_of_records() {
    let folder = Folder::new();
    folder.write("in", "ab\ncd");
    let json = |line: &[u8]| serde_json::from_slice::<Value>(line).unwrap();
    let result = json(&folder.succeeds("run --json entropy in").stdout);
    assert_eq!(result["output"], "2.321928\n");
    assert_eq!(
        (&result["bytes_in"], &result["bytes_out"]),
        (&5.into(), &9.into())
    );
    assert_eq!(result["path"], "cpu");

    let records = folder.succeeds("run --json filter in c");
    assert_eq!(records.stdout, b"cd\n");
    let last = records.stderr.trim_ascii().rsplit(|&b| b == b'\n').next();
    assert_eq!(json(last.unwrap())["bytes_out"], 3);
    let stored = json(&folder.succeeds("run --json -o out filter in c").stdout);
    assert!(stored["dst"] == "out" && stored["output"].is_null());
}

#[test]
fn the_installed_objects_are_the_named_programs() {
    let folder = Folder::new();
    folder.succeeds("generate programs --out .");
    let by_name = folder.prints("run entropy entropy.c");
    assert_eq!(folder.prints("run entropy.o entropy.c"), by_name);
    folder.fails("run ./entropy entropy.c", "./entropy", "No such file");
}

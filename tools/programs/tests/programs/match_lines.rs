// SPDX-License-Identifier: MIT OR Apache-2.0
//! The match-lines program.

use std::time::Instant;

use nvme_csd_programs::match_lines::{COUNT_ONLY, IGNORE_CASE, INVERT, Matcher, NUMBERS};
use nvme_csd_programs::match_lines::{Selection, bound};
use nvme_csd_programs::{Failure, MATCH_LINES};

use crate::support::{lengths, run};

fn output(input: &[u8], pattern: &str, flags: u64) -> Result<Vec<u8>, Failure> {
    let mut output = vec![0xa5; bound(input.len(), flags)];
    let ranges = &mut [
        &mut input.to_vec()[..],
        &mut Vec::from(pattern),
        &mut output,
    ];
    let result = run(&MATCH_LINES, ranges, [flags, 0], &[])?;
    output.truncate((result >> 32) as usize);
    assert_eq!(
        result as u32,
        crc32c::crc32c(&[pattern.as_bytes(), &output].concat())
    );
    Ok(output)
}

#[test]
fn the_output_is_laid_out_as_the_manual_says() {
    let expect = |flags, count, lines: &[u8]| {
        let expected = [&lengths(&[4, count, 2, 1]), &b"a\na"[..], lines].concat();
        assert_eq!(output(b"a\nb\nA\nba\na", "a", flags), Ok(expected));
    };
    expect(0, 1, b"ba\n");
    expect(IGNORE_CASE, 2, b"A\nba\n");
    expect(INVERT | NUMBERS, 2, b"\0b\n\0A\n");
    expect(NUMBERS, 1, b"\x02ba\n");
    expect(COUNT_ONLY | NUMBERS, 1, b"");
    assert_eq!(
        output(b"aa", "a", 0),
        Ok([&lengths(&[0, 0, 2, 0]), &b"aa"[..]].concat())
    );
}

#[test]
fn numbers_fit_the_bound_and_come_back() {
    let input = [b"\n".repeat(20_000), b"x\n\n".into()].concat();
    for (flags, count, last) in [(NUMBERS, 1, 19_999), (NUMBERS | INVERT, 20_000, 20_000)] {
        let output = output(&input, "x", flags).unwrap();
        let lines = Vec::from_iter(Selection::parse(&output).unwrap().lines(flags));
        assert_eq!((lines.len(), lines[count - 1].0), (count, last));
    }
}

#[test]
fn bad_patterns_and_long_runs_fail() {
    assert_eq!(output(b"", "(?:", 0), Err(Failure::InvalidInput));
    assert_eq!(
        output(b"", "(?:(?:a{999}){999}){999}", 0),
        Err(Failure::NoRoom)
    );
    assert_eq!(output(b"", "a", NUMBERS << 1), Err(Failure::InvalidField));
    let mut matcher = Matcher::new(b"[^b]", 0).unwrap();
    assert_eq!(
        matcher.select(b"\na\n", Some(Instant::now())),
        Err(Failure::NoRoom)
    );
    assert!(matcher.selects(b"a"));
}

// SPDX-License-Identifier: MIT OR Apache-2.0
//! What other processes can do to the files in the middle of a job.

use std::fs;
use std::os::unix::fs::FileExt;
use std::time::SystemTime;

use super::{Pair, Written};
use crate::io::{Content, Scratch};
use crate::job::{ErrorKind, Options};

/// Runs a job that copies `src` to `dst`, and calls `meanwhile` before it reads.
fn copy(scratch: &Scratch, force: bool, meanwhile: impl FnOnce()) -> Result<(), ErrorKind> {
    let src = scratch.file("src", b"source");
    // The clock may not tick before the next write.
    src.inner().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    let options = Options {
        force,
        ..Options::default()
    };
    let (src, dst) = (src.name().into(), scratch.path("dst").into());
    let written = Pair::open(&src, Some(&dst), Content::Plain, &options)
        .unwrap()
        .run(&[], |_, source, to| {
            meanwhile();
            let mut bytes = [0; 6];
            source.file.read(0, &mut bytes)?;
            to.write(0, &bytes).map(|()| 6)
        });
    let report = written.and_then(Written::publish);
    report.map(drop).map_err(|error| error.kind)
}

#[test]
fn a_source_that_changes_shrinks_or_grows_is_reported() {
    for content in ["SOURCE", "sou", "source and more"] {
        let scratch = Scratch::new();
        let change = || fs::write(scratch.path("src"), content).unwrap();
        assert!(matches!(
            copy(&scratch, false, change),
            Err(ErrorKind::Changed)
        ));
        assert_eq!(scratch.names(), ["src"]);
    }
}

#[test]
fn a_source_that_is_only_renamed_is_not() {
    let scratch = Scratch::new();
    let rotate = || fs::rename(scratch.path("src"), scratch.path("src.1")).unwrap();
    copy(&scratch, false, rotate).unwrap();
    assert_eq!(fs::read(scratch.path("dst")).unwrap(), b"source");
}

#[test]
fn the_destination_has_no_name_until_it_is_whole() {
    let scratch = Scratch::new();
    copy(&scratch, false, || assert!(!scratch.path("dst").exists())).unwrap();
    assert_eq!(scratch.names(), ["dst", "src"]);
}

#[test]
fn a_destination_that_appears_meanwhile_is_judged_like_one_that_was_there() {
    let gzip = &b"\x1f\x8b\x08"[..];
    for (force, theirs, replaced) in [
        (false, &b"theirs"[..], false),
        (true, b"theirs", true),
        (true, gzip, false),
    ] {
        let scratch = Scratch::new();
        let result = copy(&scratch, force, || drop(scratch.file("dst", theirs)));
        assert_eq!(result.is_ok(), replaced);
        let expected = if replaced { b"source" } else { theirs };
        assert_eq!(fs::read(scratch.path("dst")).unwrap(), expected);
        assert_eq!(scratch.names(), ["dst", "src"]);
    }
}

#[test]
fn a_destination_that_does_not_read_back_replaces_nothing() {
    let (scratch, mut options) = (Scratch::new(), Options::default());
    (options.force, options.read_back) = (true, true);
    let [src, dst] = ["src", "dst"].map(|name| scratch.file(name, b"old").name().into());
    let pair = Pair::open(&src, Some(&dst), Content::Any, &options).unwrap();
    let written = pair.run(&[], |_, _, sink| {
        sink.write(0, b"new")?;
        sink.file().unwrap().inner().write_all_at(b"\0", 1).unwrap();
        Ok(3)
    });
    let error = written.and_then(Written::publish).unwrap_err();
    assert!(matches!(error.kind, ErrorKind::ReadBack { .. }), "{error}");
    assert_eq!(fs::read(scratch.path("dst")).unwrap(), b"old");
    assert_eq!(scratch.names(), ["dst", "src"]);
}

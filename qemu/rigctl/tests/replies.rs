// SPDX-License-Identifier: MIT OR Apache-2.0

//! `rigctl` against a stand-in for the emulator.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixListener;
use std::process::{Command, Output, Stdio};

/// Runs `rigctl`, checks that it asks for `request`, and sends `reply` with its tag for `TAG`.
fn exchange(request: &str, reply: &str) -> Output {
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("control");
    let listener = UnixListener::bind(&socket).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_rigctl"));
    command
        .arg("--socket")
        .arg(&socket)
        .args(request.split(' '));
    let child = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();

    let (mut stream, _) = listener.accept().unwrap();
    let mut lines = BufReader::new(&stream).lines().map(Result::unwrap);
    let line = lines.find(|line| !line.is_empty()).unwrap();
    let (tag, words) = line.split_once(' ').unwrap();
    assert_eq!(words, request);
    stream
        .write_all(reply.replace("TAG", tag).as_bytes())
        .unwrap();
    drop(stream);
    child.wait_with_output().unwrap()
}

#[test]
fn replies_left_by_earlier_callers_are_skipped() {
    let output = exchange(
        "counters",
        "s\":1}\n7.7 ok {\"old\":1}\n8.8 oTAG ok {\"new\":2}\n",
    );
    assert!(output.status.success());
    assert_eq!(output.stdout, b"{\"new\":2}\n");
}

#[test]
fn arming_a_fault_prints_nothing() {
    let output = exchange("fault stall --after 3", "TAG ok \n");
    assert!(output.status.success() && output.stdout.is_empty());
}

#[test]
fn a_refusal_is_wrong_usage() {
    let output = exchange("fault melt", "TAG error no such fault\n");
    assert_eq!(output.status.code(), Some(2));
    assert!(output.stderr.starts_with(b"rigctl: no such fault\n"));
}

#[test]
fn an_emulator_that_hangs_up_is_a_failure() {
    let output = exchange("counters", "");
    assert_eq!(output.status.code(), Some(1));
    assert!(
        output
            .stderr
            .ends_with(b"control: no emulator is at the other end\n")
    );
}

// SPDX-License-Identifier: MIT OR Apache-2.0
//! Java's `GZIPInputStream` reads all of a single member from a pipe that pauses.
//!
//! It takes a pause after a member for the end of the file, and reports no error.

use std::io::Write;
use std::process::{Command, Stdio};
use std::{fs, thread};

/// The input of a member, from `Documentation/format.md`.
const CHUNK: usize = 4 << 20;

/// A timed pause would depend on the machine's load. So its input pauses at every multiple of the
/// padding unit, which is where members end: no read crosses one, and nothing is ever available.
const READER: &str = r#"
    import java.io.*;
    class Reader {
        public static void main(String[] arguments) throws IOException {
            InputStream pausing = new InputStream() {
                int position;
                public int read() throws IOException { position++; return System.in.read(); }
                public int read(byte[] to, int at, int most) throws IOException {
                    int count = System.in.read(to, at, Math.min(most, 4096 - position % 4096));
                    position += count;
                    return count;
                }
            };
            System.out.write(new java.util.zip.GZIPInputStream(pausing).readAllBytes());
            System.out.flush();
        }
    }"#;

fn filter(command: &mut Command, input: &[u8]) -> Vec<u8> {
    let command = command.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let mut pipe = child.stdin.take().unwrap();
    let output = thread::scope(|scope| {
        scope.spawn(move || pipe.write_all(input));
        child.wait_with_output().unwrap()
    });
    assert!(output.status.success(), "{command:?}");
    output.stdout
}

fn main() {
    if Command::new("javac").arg("-version").output().is_err() {
        println!("java is skipped: the host has no Java development kit");
        return println!("test result: ok. 0 passed; 0 failed; 1 ignored");
    }
    let reader = concat!(env!("CARGO_TARGET_TMPDIR"), "/Reader.java");
    fs::write(reader, READER).unwrap();
    let plain = Vec::from_iter((0..2 * CHUNK + 1000).map(|i| (i * i / 4099) as u8));
    let mut csdctl = Command::new(env!("CARGO_BIN_EXE_csdctl"));
    let packed = filter(csdctl.args(["compress", "-ql1", "--single-member"]), &plain);
    assert!(filter(Command::new("java").arg(reader), &packed) == plain);
    println!("test result: ok. 1 passed; 0 failed; 0 ignored");
}

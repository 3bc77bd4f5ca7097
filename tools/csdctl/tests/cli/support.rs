// SPDX-License-Identifier: MIT OR Apache-2.0
//! A folder to run commands in, and test data.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::{fs, process, thread};

pub use crate::noise::noise;

pub const CSDCTL: &str = env!("CARGO_BIN_EXE_csdctl");
/// The input of a full member, from `Documentation/format.md`.
pub const CHUNK: usize = 4 << 20;
/// Two members, of 64 and 43 bytes, that hold `hello, world`.
pub const SAMPLE: &[u8] = include_bytes!("../../../programs/tests/programs/sample.gz");

pub struct Folder(PathBuf);

impl Folder {
    pub fn new() -> Self {
        let name = format!("{}-{}", thread::current().name().unwrap(), process::id());
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name.replace("::", "-"));
        fs::create_dir_all(&folder).unwrap();
        Self(folder)
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.join(name)
    }

    pub fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: impl AsRef<Path>) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    /// Reads a file and removes it.
    pub fn take(&self, name: &str) -> Vec<u8> {
        let content = self.read(name);
        fs::remove_file(self.path(name)).unwrap();
        content
    }

    pub fn names(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(&self.0).unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
        names.sort();
        names
    }

    pub fn command(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
        let mut command = Command::new(CSDCTL);
        command.args(args).current_dir(&self.0);
        command
    }

    pub fn csdctl(&self, args: &str) -> Output {
        self.command(args.split_whitespace()).output().unwrap()
    }

    #[track_caller]
    pub fn succeeds(&self, args: &str) -> Output {
        let output = self.csdctl(args);
        assert!(output.status.success(), "{args}: {}", stderr(&output));
        output
    }

    /// Expects status 1, a message on `file` with `cause` in it, and no new file.
    #[track_caller]
    pub fn fails(&self, args: &str, file: &str, cause: &str) {
        let before = self.names();
        let output = self.csdctl(args);
        let message = stderr(&output);
        assert_eq!(output.status.code(), Some(1), "{args}: {message}");
        assert!(
            message.starts_with(&format!("csdctl: {file}: ")),
            "{args}: {message}"
        );
        assert!(message.contains(cause), "{args}: {message}");
        assert_eq!(self.names(), before, "{args}");
    }

    /// Runs a script with the rig's tools and `$CSDCTL`. It has to succeed without a word on stderr.
    #[track_caller]
    pub fn shell(&self, script: &str) -> Vec<u8> {
        let output = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../qemu/enter"))
            .args(["bash", "-euo", "pipefail", "-c", script])
            .env("CSDCTL", CSDCTL)
            .current_dir(&self.0)
            .output()
            .unwrap();
        let clean = output.status.success() && output.stderr.is_empty();
        assert!(clean, "{script}: {}: {}", output.status, stderr(&output));
        output.stdout
    }

    /// What `csdctl compress` makes of `content`.
    pub fn compressed(&self, content: &[u8]) -> Vec<u8> {
        self.compressed_as("gzip", content)
    }

    pub fn compressed_as(&self, format: &str, content: &[u8]) -> Vec<u8> {
        self.write("plain", content);
        self.succeeds(&format!("compress --format {format} plain packed"));
        assert!(self.take("plain") == content);
        self.take("packed")
    }

    /// What `csdctl decompress` makes of `content`.
    #[track_caller]
    pub fn decompressed(&self, content: &[u8]) -> Vec<u8> {
        self.write("packed", content);
        self.succeeds("decompress packed plain");
        assert!(self.take("packed") == content);
        self.take("plain")
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

pub fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

/// The offsets at which the members of one of our files end.
pub fn member_ends(file: &[u8]) -> Vec<usize> {
    let end_of = |&start: &usize| {
        // The first of a zstd file starts with an empty frame.
        let at = start + 16 + usize::from(start == 0 && file.starts_with(b"\x28\xb5"));
        let size = file.get(at..at + 4)?;
        Some(start + u32::from_le_bytes(size.try_into().unwrap()) as usize)
    };
    std::iter::successors(end_of(&0), end_of).collect()
}

/// Numbered lines, so that no two chunks are alike.
pub fn text(length: usize) -> Vec<u8> {
    let lines = (0..).map(|n| format!("line {n} of a log that is much like any other log\n"));
    lines.flat_map(String::into_bytes).take(length).collect()
}

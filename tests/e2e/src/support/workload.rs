// SPDX-License-Identifier: MIT OR Apache-2.0
//! Jobs of every kind on one input, and judges of their outputs that share no code with them.

use std::fs;
use std::process::{Child, Command, Output, Stdio};

use anyhow::{Context, Result, ensure};
use nvme_csd_harness::cmd;
use nvme_csd_harness::command::{Run, stderr};
use serde::Deserialize;

use super::csdctl::expect_gunzip;
use super::data::{MIB, expect_file, expect_same, names, text};

/// Its decoder calls ISA-L.
const SHARD_MANUAL: &str = include_str!("../../../../Documentation/shards.md");
/// Outputs that a judge has passed, so that the same bytes need no second judging in this boot.
const PASSED: &str = "/run/passed";
const SHARDS: [&str; 4] = [
    "plain.00.shard",
    "plain.01.shard",
    "plain.02.shard",
    "plain.03.shard",
];

/// More than one unit of work for every kind of job but the 2+2 code, and no whole number of blocks.
pub const SEVERAL_UNITS: usize = 4 * MIB + 700_001;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Compress,
    Decompress,
    /// As 2+2.
    Encode,
    /// From the two parity shards.
    Decode,
    Hash,
    Copy,
}

/// What a job that succeeded says of its faults.
#[derive(Debug, Deserialize)]
pub struct Report {
    pub path: String,
    pub backend: String,
    pub reason: Option<String>,
    pub retries: u64,
    fault: Option<String>,
}

/// A folder on the source SSD, with some text in plain, compressed and encoded form.
pub struct Input {
    folder: String,
    data: Vec<u8>,
    digest: String,
}

/// A job that is under way, and writes to a folder of its own.
pub struct Running<'a> {
    pub child: Child,
    input: &'a Input,
    kind: Kind,
    out: &'a str,
}

/// A job that has ended.
pub struct Ended<'a> {
    pub output: Output,
    input: &'a Input,
    kind: Kind,
    out: &'a str,
}

impl Input {
    pub fn new(length: usize) -> Result<Self> {
        let mut input = Self {
            folder: format!("/mnt/src/{length}"),
            data: text(length)?,
            digest: String::new(),
        };
        fs::create_dir(&input.folder)?;
        fs::write(input.file("plain"), &input.data)?;
        for kind in [Kind::Compress, Kind::Encode] {
            input.command(kind, &input.folder).succeed()?;
            input.judge(kind, &input.folder)?;
        }
        let digest = format!("{PASSED}/{length}/digest");
        if !fs::exists(&digest)? {
            fs::write(&digest, cmd!("sha256sum", input.file("plain")).bytes()?)?;
        }
        input.digest = fs::read_to_string(digest)?[..64].into();
        nix::unistd::sync();
        Ok(input)
    }

    /// The file that a job of this kind reads first.
    pub fn source(&self, kind: Kind) -> String {
        self.file(match kind {
            Kind::Decompress => "packed.gz",
            Kind::Decode => SHARDS[2],
            _ => "plain",
        })
    }

    /// Starts a job that writes to the empty folder `out`.
    pub fn start<'a>(&'a self, kind: Kind, out: &'a str, options: &[&str]) -> Result<Running<'a>> {
        let mut command = self.command(kind, out);
        command.args(options).stdin(Stdio::null());
        let child = command.stdout(Stdio::piped()).stderr(Stdio::piped());
        Ok(Running {
            child: child.spawn()?,
            input: self,
            kind,
            out,
        })
    }

    pub fn run<'a>(&'a self, kind: Kind, out: &'a str, options: &[&str]) -> Result<Ended<'a>> {
        self.start(kind, out, options)?.wait()
    }

    /// Checks every source, as it is on the SSD.
    pub fn expect_intact(&self) -> Result<()> {
        nix::unistd::sync();
        fs::write("/proc/sys/vm/drop_caches", "1")?;
        expect_file(&self.file("plain"), &self.data)?;
        self.judge(Kind::Compress, &self.folder)?;
        self.judge(Kind::Encode, &self.folder)
    }

    fn file(&self, name: &str) -> String {
        format!("{}/{name}", self.folder)
    }

    fn command(&self, kind: Kind, out: &str) -> Command {
        let (src, plain) = (self.source(kind), format!("{out}/plain"));
        let mut command = match kind {
            Kind::Compress => cmd!("csdctl", "compress", "-l1", src, format!("{out}/packed.gz")),
            Kind::Decompress => cmd!("csdctl", "decompress", src, plain),
            Kind::Encode => cmd!("csdctl", "ec", "encode", "-k2", "-m2", src, out),
            Kind::Decode => cmd!(
                "csdctl",
                "ec",
                "decode",
                "-o",
                plain,
                src,
                self.file(SHARDS[3])
            ),
            Kind::Hash => cmd!("csdctl", "hash", src),
            Kind::Copy => cmd!("csdctl", "copy", src, plain),
        };
        command.arg("--json");
        command
    }

    fn judge(&self, kind: Kind, out: &str) -> Result<()> {
        let files = kind.outputs().iter().map(|name| format!("{out}/{name}"));
        let files: Vec<_> = files.collect();
        match kind {
            Kind::Hash => return Ok(()),
            Kind::Decompress | Kind::Decode | Kind::Copy => {
                return expect_file(&files[0], &self.data);
            }
            Kind::Compress | Kind::Encode => {}
        }
        let bytes = files.iter().map(fs::read).collect::<Result<Vec<_>, _>>()?;
        let (bytes, folder) = (bytes.concat(), format!("{PASSED}/{}", self.data.len()));
        let passed = format!("{folder}/{kind:?}");
        if fs::read(&passed).is_ok_and(|passed| passed == bytes) {
            return Ok(());
        }
        if kind == Kind::Compress {
            expect_gunzip(&files[0], &self.data)?;
        } else {
            let script = SHARD_MANUAL.split("```python\n").nth(1);
            let script = script.and_then(|rest| rest.split("```").next());
            let script = script.context("the manual has no decoder")?;
            for half in files.chunks(2) {
                let decoded = cmd!("python3", "-Sc", script).args(half).bytes()?;
                expect_same(
                    &format!("ISA-L's decoding of {half:?}"),
                    &decoded,
                    &self.data,
                )?;
            }
        }
        fs::create_dir_all(folder)?;
        Ok(fs::write(passed, bytes)?)
    }
}

impl Kind {
    fn outputs(self) -> &'static [&'static str] {
        match self {
            Self::Compress => &["packed.gz"],
            Self::Encode => &SHARDS,
            Self::Decompress | Self::Decode | Self::Copy => &["plain"],
            Self::Hash => &[],
        }
    }
}

impl<'a> Running<'a> {
    pub fn signal(&self, signal: nix::sys::signal::Signal) -> Result<()> {
        let pid = nix::unistd::Pid::from_raw(self.child.id().cast_signed());
        Ok(nix::sys::signal::kill(pid, signal)?)
    }

    pub fn wait(self) -> Result<Ended<'a>> {
        Ok(Ended {
            output: self.child.wait_with_output()?,
            input: self.input,
            kind: self.kind,
            out: self.out,
        })
    }
}

impl Ended<'_> {
    /// The job succeeded, with the right bytes, and one note if it had anything to report. Empties
    /// its folder.
    pub fn expect_done(&self) -> Result<Report> {
        let check = || {
            ensure!(self.output.status.success(), "it failed");
            let report: Report = serde_json::from_slice(&self.output.stdout)?;
            let has_digest =
                String::from_utf8_lossy(&self.output.stdout).contains(&self.input.digest);
            ensure!(self.kind != Kind::Hash || has_digest, "the digest is wrong");
            self.expect_whole()?;

            let notes = stderr(&self.output);
            let is_ours =
                |line: &&str| line.contains("\" needed ") || line.contains("\" took the ");
            let notes: Vec<_> = notes.lines().filter(is_ours).collect();
            ensure!((report.retries > 0) == report.fault.is_some());
            let cause = report.reason.as_ref().or(report.fault.as_ref());
            ensure!(notes.len() == usize::from(cause.is_some()), "wrong notes");
            ensure!(
                cause.is_none_or(|cause| notes[0].ends_with(cause)),
                "wrong note"
            );
            Ok(report)
        };
        check().with_context(|| self.describe())
    }

    /// The job failed, said `words`, and left nothing.
    pub fn expect_failed(&self, words: &str) -> Result<()> {
        let failed = self.output.status.code() == Some(1) && stderr(&self.output).contains(words);
        ensure!(failed, "expected '{words}' of {}", self.describe());
        self.expect_absent()
    }

    pub fn expect_absent(&self) -> Result<()> {
        let left = names(self.out)?;
        ensure!(left.is_empty(), "{left:?} is left of {}", self.describe());
        Ok(())
    }

    /// For a job that was killed at any moment: each file that it left is a whole output. Empties
    /// its folder.
    pub fn expect_whole_or_absent(&self) -> Result<()> {
        for name in names(self.out)? {
            let file = format!("{}/{name}", self.out);
            let judged = match name.as_str() {
                "packed.gz" => expect_gunzip(&file, &self.input.data),
                _ => expect_file(&file, &fs::read(self.input.file(&name))?),
            };
            judged.with_context(|| self.describe())?;
            fs::remove_file(file)?;
        }
        Ok(())
    }

    fn expect_whole(&self) -> Result<()> {
        let found = names(self.out)?;
        ensure!(found == self.kind.outputs(), "it left {found:?}");
        self.input.judge(self.kind, self.out)?;
        let remove = |name| fs::remove_file(format!("{}/{name}", self.out));
        Ok(found.iter().try_for_each(remove)?)
    }

    pub fn describe(&self) -> String {
        let (kind, bytes) = (self.kind, self.input.data.len());
        format!("{kind:?} of {bytes} bytes: {:?}", self.output)
    }
}

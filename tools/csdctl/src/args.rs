// SPDX-License-Identifier: MIT OR Apache-2.0
//! The command line.

mod compress;
pub mod device;
mod examples;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::num::NonZero;
use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;
use std::{env, io};

use clap::error::ErrorKind;
use clap::{Args, CommandFactory, Parser, Subcommand, ValueEnum, value_parser};
pub use compress::check as check_compression;
use nvme_csd::job::{DataPath, Options, Rate};

use crate::pairs::{DASH, Pairs, is_kind};
use crate::{ec, hash, run, signals, test};

/// Runs jobs on files with an NVMe computational storage device, peer-to-peer where it can
#[derive(Parser)]
#[command(name = "csdctl", version, after_help = examples::CSDCTL)]
pub struct Invocation {
    #[command(subcommand)]
    pub command: Command,
    /// Print errors only: no notes, and no progress bar
    #[arg(short, long, global = true)]
    pub quiet: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Write the man pages, the shell completions or the eBPF programs
    #[command(hide = true)]
    Generate(crate::generate::Arguments),
    /// Show the computational storage devices
    List {
        /// Print one JSON object a line for each device
        #[arg(long)]
        json: bool,
    },
    /// Show jobs, bytes by path, fallbacks, errors and resets
    Stats(crate::stats::Format),
    /// Explain whether SRC and DST can go peer-to-peer, and what to change
    #[command(override_usage = "csdctl doctor [OPTIONS] [SRC DST]")]
    #[command(after_help = "Example:\n  csdctl doctor /data/log /backup/log.gz")]
    Doctor(crate::doctor::Arguments),
    /// Compress files to gzip, zstd or lz4
    #[command(override_usage = usage("compress", "[SRC | -r SRC... | -c SRC...]"), after_help = examples::COMPRESS)]
    Compress {
        #[command(flatten)]
        how: compress::How,
        #[command(flatten)]
        pairs: Pairs,
    },
    /// Decompress anyone's gzip, zstd or lz4
    #[command(override_usage = usage("decompress", "[SRC | -r SRC... | -c SRC...]"), after_help = examples::DECOMPRESS)]
    Decompress(crate::decompress::Arguments),
    /// Check that compressed files decode, and write nothing
    #[command(after_help = examples::TEST)]
    Test(test::Arguments),
    /// Copy files
    #[command(override_usage = usage("copy", "-c SRC..."), after_help = examples::COPY)]
    Copy(Pairs),
    /// Print each file's checksum, as sha256sum does
    #[command(after_help = examples::HASH)]
    Hash(hash::Arguments),
    /// Make equal blocks of files share their storage
    #[command(after_help = examples::DEDUPE)]
    Dedupe(crate::dedupe::Arguments),
    /// Stream a file through an eBPF program on the device
    #[command(after_help = examples::RUN)]
    Run(run::Arguments),
    /// Print the lines that match a pattern, from plain and compressed files
    #[command(after_help = examples::GREP)]
    #[command(
        override_usage = "csdctl grep [OPTIONS] PATTERN [FILE]...\n       csdctl grep [OPTIONS] (-e PATTERN | -f FILE)... [FILE]..."
    )]
    Grep(crate::grep::Arguments),
    /// Mount a folder so that its files are compressed, and programs run, with no change to applications
    #[command(after_help = examples::MOUNT)]
    #[command(
        override_usage = "csdctl mount [OPTIONS] BACKING MOUNTPOINT\n       csdctl mount (--flush MOUNTPOINT | --status MOUNTPOINT | --expand BACKING)"
    )]
    Mount(crate::mount::Arguments),
    #[command(hide = true, name = crate::mount::PROGRAM_RUNNER)]
    MountRunner,
    /// List the programs that each device comes with
    Programs(crate::programs::Arguments),
    /// Run one of a device's own programs once, on whole files
    #[command(after_help = examples::EXEC)]
    Exec(crate::exec::Arguments),
    /// Check a device against the commands and the contracts that jobs rely on
    #[command(after_help = examples::SELFTEST)]
    Selftest(crate::selftest::Arguments),
    /// Spread a file over several drives, so that it survives the loss of some
    #[command(subcommand)]
    Ec(ec::Command),
}

/// What every job takes.
#[derive(Args)]
pub struct Common {
    /// Print one JSON object a line for each finished job
    #[arg(long)]
    pub json: bool,
    /// Fail rather than take a lesser path
    #[arg(long, value_name = "PATH")]
    pub require: Option<Require>,
    /// Use only this device, by node, link or serial number; repeatable [default: all]
    #[arg(long, value_name = "DEVICE", value_parser = device::node)]
    device: Vec<PathBuf>,
    /// Use this profile of a vendor's programs before the installed ones; repeatable
    #[arg(long, value_name = "FILE")]
    profile: Vec<PathBuf>,
    /// Chunks of a job in flight on each device, 1 to 64 [default: by its limits]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..=64))]
    depth: Option<u8>,
    /// Read at most BYTES a second, and write at most as many; K, M or G may follow
    #[arg(long, value_name = "BYTES", value_parser = rate)]
    rate: Option<Rate>,
}

impl Common {
    pub fn options(&self, force: bool) -> Options {
        let mut options = Options::default();
        options.require = self.require.map(Into::into);
        options.force = force;
        options.devices = BTreeSet::from_iter(self.device.clone())
            .into_iter()
            .collect();
        options.profiles = self.profile.clone();
        options.depth = self.depth.and_then(|depth| NonZero::new(depth.into()));
        options.rate = self.rate.clone();
        options
    }
}

fn rate(text: &str) -> Result<Rate, &'static str> {
    let rate = size(text).and_then(NonZero::new).map(Rate::new);
    rate.ok_or("write the bytes a second, more than 0, such as 500000, 500K or 50M")
}

/// [`size`], for an argument that may be any.
pub fn bytes(text: &str) -> Result<u64, &'static str> {
    size(text).ok_or("write a number of bytes, such as 4096, 0x1000, 64K or 2G")
}

/// A number of bytes, in decimal or after `0x`, which may end in `K`, `M` or `G`.
pub fn size(text: &str) -> Option<u64> {
    let mut units = [(['K', 'k'], 10), (['M', 'm'], 20), (['G', 'g'], 30)].into_iter();
    let scaled = units.find_map(|(suffix, shift)| Some((text.strip_suffix(suffix)?, shift)));
    let (digits, shift) = scaled.unwrap_or((text, 0));
    crate::exec::number::<u64>(digits)
        .ok()?
        .checked_mul(1 << shift)
}

/// What every job that can read a snapshot takes.
#[derive(Args)]
pub struct Snapshot {
    /// Read the source itself, not a reflink of it; the job then fails if the source changes
    #[arg(long)]
    no_snapshot: bool,
}

impl Snapshot {
    pub fn is_wanted(&self) -> bool {
        !self.no_snapshot
    }
}

/// What every job that writes a file takes.
#[derive(Args)]
pub struct Writing {
    /// Read what was written again from its drive, and fail if it differs
    #[arg(long)]
    read_back: bool,
}

impl Writing {
    pub fn options(&self, common: &Common, force: bool) -> Options {
        let mut options = common.options(force);
        options.read_back = self.read_back;
        options
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Require {
    /// The data goes straight between the drives and the device
    P2p,
    /// The device computes, even if the data goes through host memory
    Device,
}

impl From<Require> for DataPath {
    fn from(require: Require) -> Self {
        match require {
            Require::P2p => Self::P2p,
            Require::Device => Self::HostMemory,
        }
    }
}

/// Reads this process's arguments, and exits with status 2 if they are wrong.
pub fn parse() -> Invocation {
    let mut words: Vec<_> = env::args_os().collect();
    crate::mount::spell_out(&mut words);
    // With no subcommand it is a filter, which is how `tar -I csdctl` runs it.
    let is_flag = |word: &&OsString| {
        ["-d", "-q", "--quiet", "-dq", "-qd"]
            .iter()
            .any(|it| word == it)
    };
    let flags = Vec::from_iter(words.iter().skip(1).take_while(is_flag).cloned());
    let decompresses = flags
        .iter()
        .any(|flag| flag.as_encoded_bytes().contains(&b'd'));
    let has_input = || is_kind(io::stdin(), |kind| !kind.is_char_device() && !kind.is_dir());
    let is_alone = words.len() == 1 + flags.len();
    if decompresses || is_alone && has_input() {
        let subcommand = if decompresses {
            "decompress"
        } else {
            "compress"
        };
        let quiet = flags.iter().any(|flag| flag != "-d").then_some("-q");
        let spelled_out = [Some(subcommand), quiet, is_alone.then_some(DASH)];
        let spelled_out = spelled_out.into_iter().flatten().map(OsString::from);
        words.splice(1..=flags.len(), spelled_out);
    }
    let invocation = Invocation::parse_from(words);
    if decompresses
        || matches!(&invocation.command, Command::Compress { how, .. } if how.decompress)
    {
        signals::end_when_the_reader_leaves();
    }
    invocation
}

/// Says what is wrong with a subcommand's arguments, and exits with status 2.
pub fn refuse(subcommand: &str, message: String) -> ! {
    let mut parser = Invocation::command();
    let parser = parser
        .find_subcommand_mut(subcommand)
        .expect("it was just parsed");
    parser.error(ErrorKind::ValueValidation, message).exit()
}

fn usage(subcommand: &str, short_form: &str) -> String {
    let forms = ["SRC DST [SRC DST]...", "[-r] -t DIR SRC...", short_form];
    let lines = forms.map(|form| format!("csdctl {subcommand} [OPTIONS] {form}"));
    lines.join("\n       ")
}

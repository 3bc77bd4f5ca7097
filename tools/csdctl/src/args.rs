// SPDX-License-Identifier: MIT OR Apache-2.0
//! The command line.

use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::{Args, CommandFactory, FromArgMatches, Parser, ValueEnum, value_parser};
use nvme_csd::job::{Compression, DataPath, Options};

use crate::{ec, hash};

/// Runs jobs on files with an NVMe computational storage device, peer-to-peer where it can
#[derive(Parser)]
#[command(name = "csdctl", version)]
pub enum Command {
    /// Write the man pages or the shell completions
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
    /// Compress each SRC to a gzip file DST
    #[command(override_usage = "csdctl compress [OPTIONS] SRC DST [SRC DST]...")]
    Compress {
        /// From 1, the fastest, to 9, the smallest
        #[arg(short, long, default_value_t = Compression::default().level)]
        #[arg(value_parser = value_parser!(u8).range(1..=9))]
        level: u8,
        /// Do not check each compressed chunk before it is stored
        #[arg(long)]
        no_verify: bool,
        #[command(flatten)]
        pairs: Pairs,
    },
    /// Decompress each gzip file SRC to DST
    #[command(override_usage = "csdctl decompress [OPTIONS] SRC DST [SRC DST]...")]
    Decompress {
        #[command(flatten)]
        pairs: Pairs,
    },
    /// Copy each SRC to DST
    #[command(override_usage = "csdctl copy [OPTIONS] SRC DST [SRC DST]...")]
    Copy {
        #[command(flatten)]
        pairs: Pairs,
    },
    /// Print each file's checksum, as sha256sum does
    Hash(hash::Arguments),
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
}

impl Common {
    pub fn options(&self, force: bool) -> Options {
        let mut options = Options::default();
        options.require = self.require.map(Into::into);
        options.force = force;
        options
    }
}

#[derive(Args)]
pub struct Pairs {
    #[command(flatten)]
    pub common: Common,
    /// Replace a DST that exists, unless it looks like another SRC
    #[arg(short, long)]
    pub force: bool,
    /// Pairs of a source and its destination
    #[arg(required = true, value_name = "SRC DST")]
    pub files: Vec<PathBuf>,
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
pub fn parse() -> Command {
    let mut parser = Command::command();
    let matches = parser.get_matches_mut();
    let command = Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    if let Command::Compress { pairs, .. } | Command::Decompress { pairs } | Command::Copy { pairs } =
        &command
        && let [last] = pairs.files.as_chunks::<2>().1
        && let Some(name) = matches.subcommand_name()
        && let Some(parser) = parser.find_subcommand_mut(name)
    {
        let message = format!("{last:?} has no destination; files come in pairs of SRC DST");
        parser.error(ErrorKind::WrongNumberOfValues, message).exit();
    }
    command
}

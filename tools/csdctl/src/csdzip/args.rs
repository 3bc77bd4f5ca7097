// SPDX-License-Identifier: MIT OR Apache-2.0
//! gzip's flags.

use std::ffi::OsString;
use std::num::NonZero;
use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::{Arg, ArgAction, Command, CommandFactory, FromArgMatches, Parser};

const LEVELS: [&str; 9] = ["1", "2", "3", "4", "5", "6", "7", "8", "9"];
/// gzip's limit.
const MAX_SUFFIX_BYTES: usize = 30;

const EXAMPLES: &str = "\
Examples:
  csdzip big.log                   Replaces big.log with big.log.gz
  csdunzip big.log.gz              The same as csdzip -d
  csdzcat *.gz | grep error        The same as csdzip -dc
  tar -I csdzip -cf src.tar.gz src

Exit status: 0 done, 1 an error or wrong usage, 2 a warning";

/// Compresses files on an NVMe computational storage device, with the command line of gzip
#[derive(Parser)]
#[command(name = "csdzip", version, after_help = EXAMPLES)]
#[command(args_override_self = true, infer_long_args = true)]
pub struct Flags {
    /// Write to standard output, and keep the sources
    #[arg(short = 'c', long, alias = "to-stdout")]
    pub stdout: bool,
    /// Decompress
    #[arg(short, long, alias = "uncompress")]
    pub decompress: bool,
    /// Replace outputs, take links and terminals, and with -dc copy what is not gzip
    #[arg(short, long)]
    pub force: bool,
    /// Keep the sources
    #[arg(short, long)]
    pub keep: bool,
    /// Print the sizes of compressed files
    #[arg(short, long)]
    pub list: bool,
    /// Neither save nor restore the name and the time; the default with -d
    #[arg(short, long, overrides_with = "name")]
    pub no_name: bool,
    /// Save or restore the name and the time; the default without -d
    #[arg(short = 'N', long)]
    pub name: bool,
    /// Compute with at most N threads if there is no device
    #[arg(short, long, value_name = "N")]
    pub processes: Option<NonZero<usize>>,
    /// Print no warnings
    #[arg(short, long, alias = "silent", overrides_with = "verbose")]
    pub quiet: bool,
    /// Take the files in directories
    #[arg(short, long)]
    pub recursive: bool,
    /// The suffix of compressed files
    #[arg(short = 'S', long, default_value = ".gz", allow_hyphen_values = true)]
    pub suffix: OsString,
    /// Check compressed files, and write nothing
    #[arg(short, long)]
    pub test: bool,
    /// Print each file's ratio, and the path that its data took
    #[arg(short, long)]
    pub verbose: bool,
    // Outputs are always synced.
    #[arg(long, hide = true)]
    synchronous: bool,
    #[arg(long, hide = true)]
    rsyncable: bool,
    #[arg(skip)]
    pub level: Option<u8>,
    /// With none, or with -, standard input goes to standard output
    #[arg(value_name = "FILE")]
    pub files: Vec<PathBuf>,
}

/// The parser, for the man page too.
pub fn command() -> Command {
    let level = |digit: &'static str| {
        let flag = Arg::new(digit).short(digit.chars().next());
        let flag = flag.action(ArgAction::SetTrue).overrides_with_all(LEVELS);
        match digit {
            "1" => flag.long("fast").help("The fastest of the levels -1 to -9"),
            "9" => flag
                .long("best")
                .help("The level that compresses most; the default is -6"),
            _ => flag.hide(true),
        }
    };
    Flags::command().args(LEVELS.map(level))
}

impl Flags {
    /// `words` starts with the program's name. It sets the flags that others imply, as gzip does.
    pub fn read(words: impl Iterator<Item = OsString>) -> Result<Self, clap::Error> {
        let matches = command().try_get_matches_from(words)?;
        let mut flags = Self::from_arg_matches(&matches)?;
        flags.level = (1..)
            .zip(LEVELS)
            .find(|(_, it)| matches.get_flag(it))
            .map(|it| it.0);
        flags.decompress |= flags.list || flags.test;
        flags.stdout |= flags.list || flags.test;
        flags.name |= !flags.decompress && !flags.no_name;

        let refuse = |why| Err(command().error(ErrorKind::ValueValidation, why));
        let suffix = flags.suffix.as_encoded_bytes();
        if flags.rsyncable {
            refuse("--rsyncable cannot be honoured, since chunks end at fixed offsets")
        } else if !(1..=MAX_SUFFIX_BYTES).contains(&suffix.len()) || suffix.contains(&b'/') {
            refuse("invalid suffix: --suffix takes 1 to 30 bytes, and no slash")
        } else {
            Ok(flags)
        }
    }
}

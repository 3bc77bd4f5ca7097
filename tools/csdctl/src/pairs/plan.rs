// SPDX-License-Identifier: MIT OR Apache-2.0
//! What the file arguments mean.

use std::fs::{self, FileType};
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use clap::Args;
use nvme_csd::job::{Endpoint, Options, Task};

use crate::args::{Common, Snapshot, Writing};

/// The name of standard input or output.
pub const DASH: &str = "-";

#[derive(Args)]
pub struct Pairs {
    /// Take every FILE as a source, and write into DIR
    #[arg(short = 't', long = "target-directory", value_name = "DIR")]
    pub target: Option<PathBuf>,
    /// Take every FILE as a source, and walk directories
    #[arg(short, long)]
    pub recursive: bool,
    /// Take every FILE as a source, and write to standard output
    #[arg(short = 'c', long, conflicts_with_all = ["target", "recursive"])]
    stdout: bool,
    /// Replace a DST that exists, unless it looks like another SRC
    #[arg(short, long)]
    pub force: bool,
    /// Skip each SRC whose DST is current, and replace a DST that is older
    #[arg(short, long, conflicts_with = "stdout")]
    pub update: bool,
    /// gzip's option to keep the sources, which are always kept
    #[arg(short, long, hide = true)]
    keep: bool,
    /// Write zeros where the destination would have holes
    #[arg(long)]
    pub no_sparse: bool,
    #[command(flatten)]
    pub snapshot: Snapshot,
    #[command(flatten)]
    pub writing: Writing,
    #[command(flatten)]
    pub common: Common,
    /// One SRC, or pairs of SRC DST; - is standard input or output
    #[arg(value_name = "FILE")]
    pub files: Vec<PathBuf>,
}

pub enum Plan<'a> {
    /// These sources and destinations, one after the other.
    InOrder(Vec<[&'a Path; 2]>),
    /// Every file is a source, and gets a destination that is named after it.
    Derived,
}

impl Pairs {
    pub fn options(&self) -> Options {
        let mut options = self.writing.options(&self.common, self.force);
        (options.snapshot, options.no_sparse) = (self.snapshot.is_wanted(), self.no_sparse);
        options.update = self.update;
        options
    }

    /// Fails with a message on wrong usage.
    pub fn plan(&self, task: &Task) -> Result<Plan<'_>, String> {
        let dash = Path::new(DASH);
        let files: Vec<_> = self.files.iter().map(PathBuf::as_path).collect();
        let many = self.recursive || self.target.is_some();
        let is_copy = matches!(task, Task::Copy);
        let pairs = match files[..] {
            [] if many || is_copy || is_kind(io::stdin(), FileType::is_char_device) => {
                return Err("name a source, or - for standard input".into());
            }
            _ if many && files.contains(&dash) => {
                return Err("standard input has no name for -t or -r to use; give - DST".into());
            }
            [] => vec![[dash, dash]],
            _ if self.stdout => files.iter().map(|&src| [src, dash]).collect(),
            _ if is_copy && self.target.is_none() && (many || files.len() == 1) => {
                return Err("say where the copy goes: give SRC DST, or -t DIR".into());
            }
            [src] if src == dash => vec![[dash, dash]],
            [_, .., last] if self.recursive && self.target.is_none() && is_absent(last) => {
                return Err(format!(
                    "{last:?} does not exist, and with -r every file is a source; to write \
                     somewhere else, use -t DIR"
                ));
            }
            _ if many || files.len() == 1 => return Ok(Plan::Derived),
            _ => match files.as_chunks() {
                (pairs, []) => pairs.to_vec(),
                (_, [.., last]) => {
                    return Err(format!(
                        "{last:?} has no destination, since files come in pairs of SRC DST; {}",
                        many_sources(task)
                    ));
                }
            },
        };
        self.check_streams(task, &pairs)?;
        Ok(Plan::InOrder(pairs))
    }

    fn check_streams(&self, task: &Task, pairs: &[[&Path; 2]]) -> Result<(), String> {
        let uses = |side: usize| pairs.iter().filter(|pair| pair[side] == DASH).count();
        let on_terminal = match task {
            Task::Compress(_) => uses(1) > 0 && io::stdout().is_terminal(),
            Task::Decompress => uses(0) > 0 && io::stdin().is_terminal(),
            _ => false,
        };
        if uses(0) > 1 {
            Err("standard input can be read only once".into())
        } else if on_terminal && !self.force {
            Err("compressed data does not belong on a terminal; redirect it, or use --force".into())
        } else {
            Ok(())
        }
    }
}

/// What was probably meant by a list of files that does not make sense as pairs.
pub fn many_sources(task: &Task) -> &'static str {
    match task {
        Task::Compress(_) => {
            "to compress each file beside itself, use `csdctl compress -r FILE...`, and into a \
             directory, `csdctl compress -t DIR FILE...`"
        }
        Task::Decompress => {
            "to decompress each file beside itself, use `csdctl decompress -r FILE...`, and into \
             a directory, `csdctl decompress -t DIR FILE...`"
        }
        _ => "to copy into a directory, use `csdctl copy -t DIR FILE...`",
    }
}

pub fn endpoint(name: &Path) -> Endpoint {
    if name == DASH {
        Endpoint::Standard
    } else {
        name.into()
    }
}

/// Whether an open stream is of this kind.
pub fn is_kind(stream: impl AsFd, test: fn(&FileType) -> bool) -> bool {
    let file = stream.as_fd().try_clone_to_owned().map(fs::File::from);
    let metadata = file.and_then(|file| file.metadata());
    metadata.is_ok_and(|metadata| test(&metadata.file_type()))
}

fn is_absent(name: &Path) -> bool {
    fs::symlink_metadata(name).is_err_and(|cause| cause.kind() == io::ErrorKind::NotFound)
}

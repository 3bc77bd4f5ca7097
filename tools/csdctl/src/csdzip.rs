// SPDX-License-Identifier: MIT OR Apache-2.0
//! This program under the name `csdzip`, with the command line of gzip. `Documentation/csdzip.md` is
//! the manual.
//!
//! A source is either replaced by its output (`files`), or goes to standard output, to `-t` or to `-l`
//! (`streams`).

mod args;
mod files;
mod header;
mod names;
mod streams;
mod summary;

use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, io};

use args::Flags;
pub use args::command;
use header::{Header, Start};
use nvme_csd::job::{Compression, Error, ErrorKind, Name, Options, Report, Task, Walk};
use summary::Listing;

use crate::console::Console;
use crate::pairs::DASH;
use crate::{report, signals};

/// Each name that selects this command line, and the flags that it stands for. With gzip's own, a
/// link can stand in for gzip where a program has that name built in.
const NAMES: [(&str, Option<&str>); 6] = [
    ("csdzip", None),
    ("csdunzip", Some("-d")),
    ("csdzcat", Some("-dc")),
    ("gzip", None),
    ("gunzip", Some("-d")),
    ("zcat", Some("-dc")),
];

struct Csdzip<'a> {
    flags: &'a Flags,
    task: Task,
    options: Options,
    console: Console,
    queue: Vec<files::Replacement>,
    listing: Listing,
}

/// Does all the work, if the process was started under one of the [`NAMES`].
pub fn run_if_called() -> Option<ExitCode> {
    let mut words = env::args_os();
    let program = words.next()?;
    let called = Path::new(&program).file_name()?;
    let (name, implied) = NAMES.into_iter().find(|&(name, _)| called == name)?;
    signals::end_when_the_reader_leaves();
    let first = [name].into_iter().chain(implied).map(OsString::from);
    Some(match Flags::read(first.chain(words)) {
        Ok(flags) => Csdzip::new(&flags).run(),
        // To gzip's callers, 2 is only a warning. This is also how --help ends.
        Err(message) => u8::from(message.print().is_err() || message.use_stderr()).into(),
    })
}

impl<'a> Csdzip<'a> {
    fn new(flags: &'a Flags) -> Self {
        let mut how = Compression::default();
        how.level = flags.level.unwrap_or(how.level);
        (how.single_member, how.name_and_time) = (true, flags.name);
        let mut options = Options::default();
        (options.threads, options.ignore_trailing_bytes) = (flags.processes, true);
        // A source that is to be removed must not grow unnoticed.
        options.snapshot = flags.keep || flags.stdout;
        Self {
            flags,
            task: match flags.decompress {
                true => Task::Decompress,
                false => Task::Compress(how),
            },
            options,
            console: Console::new("csdzip", flags.quiet),
            queue: Vec::new(),
            listing: Listing::default(),
        }
    }

    fn run(mut self) -> ExitCode {
        let flags = self.flags;
        if flags.files.is_empty() {
            self.standard_input();
        }
        for name in &flags.files {
            if name == Path::new(DASH) {
                self.run_queue();
                self.standard_input();
            } else {
                self.named(name);
            }
        }
        self.run_queue();
        self.listing.totals(flags, &mut self.console);
        self.console.exit_code()
    }

    fn named(&mut self, name: &Path) {
        let flags = self.flags;
        self.wait_for(name);
        let name = &match flags.decompress {
            true => names::completed(name, &flags.suffix),
            false => name.to_owned(),
        };
        let Some(metadata) = self.examine(name) else {
            return;
        };
        if metadata.is_dir() && flags.recursive {
            // All are found first, so that no output is taken for a source.
            for entry in Vec::from_iter(Walk::new(name)) {
                match entry {
                    Ok(entry) if entry.kind.is_dir() => {}
                    Ok(entry) if entry.kind.is_symlink() && entry.path.is_dir() => {
                        self.ignore(&entry.path, "is a symbolic link to a directory");
                    }
                    Ok(entry) => self.named(&entry.path),
                    Err(error) => self.console.fail(error),
                }
            }
        } else if metadata.is_dir() {
            self.ignore(name, "is a directory");
        } else if !flags.stdout {
            self.replace(name, metadata);
        } else if !(flags.recursive && (flags.list || flags.test))
            || self.plain_name(name).is_some()
        {
            self.file_to_standard_output(name);
        }
    }

    /// Follows a symbolic link only if the file stays or `-f` is given.
    fn examine(&mut self, name: &Path) -> Option<Metadata> {
        let metadata = match self.flags.stdout || self.flags.force {
            true => fs::metadata(name),
            false => fs::symlink_metadata(name),
        };
        let metadata = self.checked(name, "open", metadata)?;
        if metadata.is_symlink() {
            self.console
                .fail_at(name, "is a symbolic link; use -f to follow it");
            return None;
        }
        Some(metadata)
    }

    /// What the content of `name` is called. Like gzip, it passes silently over a file without a
    /// suffix under `-r` or `-q`.
    fn plain_name(&mut self, name: &Path) -> Option<PathBuf> {
        let plain = names::stripped(name, &self.flags.suffix);
        if plain.is_none() && self.mentions_suffixes() {
            self.ignore(name, "has an unknown suffix");
        }
        plain
    }

    fn mentions_suffixes(&self) -> bool {
        self.flags.verbose || !(self.flags.recursive || self.flags.quiet)
    }

    /// Fails unless a source that starts like this, with these bytes, is gzip.
    fn expect_gzip(&mut self, name: &Path, start: Start, bytes: &[u8]) -> Option<Header> {
        let why = match start {
            Start::Gzip(header) => return Some(header),
            Start::Unsupported(format) => {
                format!("is in the {format} format, which csdzip does not read")
            }
            Start::Other if bytes.is_empty() => "unexpected end of file".into(),
            Start::Other => "not in gzip format".into(),
        };
        self.console.fail_at(name, why);
        None
    }

    /// The header that compressing writes, as far as `-v` needs it.
    fn own_header(&self, name: Option<&Path>) -> Header {
        let name = name.and_then(Path::file_name).filter(|_| self.flags.name);
        Header {
            bytes: header::FIXED_BYTES + name.map_or(0, |name| name.len() + 1),
            ..Header::default()
        }
    }

    /// Says what there is to say about any job that has ended.
    fn conclude(&mut self, src: &Path, outcome: Result<Report, Error>) -> Option<Report> {
        let console = &mut self.console;
        let report = match outcome {
            Ok(report) => report,
            Err(error) => {
                console.jobs.failed();
                match &error.kind {
                    // The parent has had SIGPIPE ignored. To gzip this is then only a warning.
                    ErrorKind::Io { cause, .. } if cause.kind() == io::ErrorKind::BrokenPipe => {
                        console.warn(error)
                    }
                    _ => console.fail(error),
                }
                return None;
            }
        };
        console.jobs.finished(&report);
        if self.flags.verbose {
            let note = report
                .note()
                .unwrap_or(format!("took the {} path", report.path()));
            console.note(format_args!("{}: {note}", Name(src)));
            report::losses(src, &report.losses, console);
        }
        if let Some(offset) = report.trailing_bytes_at {
            console.warn(format_args!(
                "{}: decompression OK, trailing garbage ignored from byte {offset}",
                Name(src)
            ));
        }
        Some(report)
    }

    /// The line of `-v` for a file.
    fn tell(&self, src: &Path, outcome: &str) {
        if self.flags.verbose {
            let line = format!("{}:\t{outcome}\n", Name(src));
            self.console.print_to_stderr(line.as_bytes());
        }
    }

    fn ignore(&mut self, name: &Path, why: &str) {
        self.console
            .warn(format_args!("{} {why} -- ignored", Name(name)));
    }

    /// Makes an error a failure, of trying `action` on `name`.
    fn checked<T>(&mut self, name: &Path, action: &str, result: io::Result<T>) -> Option<T> {
        let fail = |cause| {
            self.console
                .fail_at(name, format_args!("cannot {action}: {cause}"))
        };
        result.map_err(fail).ok()
    }
}

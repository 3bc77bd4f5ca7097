// SPDX-License-Identifier: MIT OR Apache-2.0
//! `csdctl hash`.

mod list;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use nvme_csd::job::{self, Algorithm, Name, Options, Walk};

use crate::args::Common;
use crate::console::Console;
use crate::pairs::{DASH, endpoint};
use crate::report::{self, Notes};

#[derive(Args)]
pub struct Arguments {
    /// The hash function [default: sha256; with -c, by the length of each digest]
    #[arg(long, value_enum)]
    algo: Option<Algo>,
    /// Take each FILE as a list of checksums, and check the files that it names
    #[arg(short, long, conflicts_with = "recursive")]
    check: bool,
    /// With -c, fail if a line of a list is not a checksum
    #[arg(long, requires = "check")]
    strict: bool,
    /// Hash the regular files in directories
    #[arg(short, long)]
    recursive: bool,
    #[command(flatten)]
    snapshot: crate::args::Snapshot,
    #[command(flatten)]
    common: Common,
    /// The files to hash; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Algo {
    Sha256,
    Crc32c,
}

struct Hasher<'a> {
    arguments: &'a Arguments,
    options: Options,
    console: &'a mut Console,
    /// With -r and -c, which may hash thousands of files.
    notes: Option<Notes>,
}

pub fn run(arguments: &Arguments, console: &mut Console) {
    let mut options = arguments.common.options(false);
    options.snapshot = arguments.snapshot.is_wanted();
    let (names, recursive) = (arguments.files.clone(), arguments.recursive);
    let files = move || {
        names.clone().into_iter().flat_map(move |name| {
            let tree = (recursive && name != Path::new(DASH)).then(|| Walk::new(&name).files());
            let itself = tree.is_none().then_some(Ok(name));
            itself.into_iter().chain(tree.into_iter().flatten())
        })
    };
    if recursive {
        console.show_progress_through(files().flatten(), &options);
    } else if !arguments.check {
        console.show_progress(arguments.files.iter().map(PathBuf::as_path), &options);
    }
    let mut hasher = Hasher {
        arguments,
        options,
        console,
        notes: (recursive || arguments.check).then(Notes::default),
    };
    // In `hash -r . >SUMS`, that would change as it is read.
    let output = fs::metadata("/proc/self/fd/1").ok().filter(|_| recursive);
    let is_output = |file: &Path| {
        let both = output.as_ref().zip(fs::metadata(file).ok());
        both.is_some_and(|(a, b)| (a.dev(), a.ino()) == (b.dev(), b.ino()))
    };
    for file in files() {
        match file {
            Ok(file) if arguments.check => hasher.check(&file),
            Ok(file) if is_output(&file) => {}
            Ok(file) => drop(hasher.hash(&file, arguments.algo.unwrap_or(Algo::Sha256), None)),
            Err(error) => report::failed(&error, hasher.console),
        }
    }
    hasher
        .notes
        .into_iter()
        .for_each(|notes| notes.sum_up(console));
}

impl Hasher<'_> {
    /// Prints the digest of `file`, or whether it is the `expected` one. Gives that, unless it fails.
    fn hash(&mut self, file: &Path, algo: Algo, expected: Option<&str>) -> Option<bool> {
        let (algorithm, algo) = match algo {
            Algo::Sha256 => (Algorithm::Sha256, "sha256"),
            Algo::Crc32c => (Algorithm::Crc32c, "crc32c"),
        };
        let (console, json) = (&mut *self.console, self.arguments.common.json);
        let (digest, report) = match job::hash(endpoint(file), algorithm, &self.options) {
            Ok(hashed) => hashed,
            Err(error) => {
                report::failed(&error, console);
                if expected.is_some() && !json {
                    console.print_bytes(&list::verdict(file, "FAILED open or read"));
                }
                return None;
            }
        };
        match &mut self.notes {
            Some(notes) => notes.finished(file, &report, console),
            None => report::finished(file, &report, console),
        }
        let digest: String = digest.iter().map(|byte| format!("{byte:02x}")).collect();
        let matches = expected.map(|expected| expected.eq_ignore_ascii_case(&digest));
        match matches {
            _ if json => {
                let mut object = report::to_json(file, &report);
                (object["algo"], object["digest"]) = (algo.into(), digest.into());
                matches.inspect(|&matches| object["matches"] = matches.into());
                console.print(object);
            }
            None => console.print_bytes(&list::line(&digest, file)),
            Some(true) if console.is_quiet() => {}
            Some(true) => console.print_bytes(&list::verdict(file, "OK")),
            Some(false) => console.print_bytes(&list::verdict(file, "FAILED")),
        }
        matches
    }

    /// Checks each file that a list names.
    fn check(&mut self, name: &Path) {
        let lines = match list::Lines::open(name) {
            Ok(lines) => lines,
            Err(cause) => {
                return self
                    .console
                    .fail_at(name, format_args!("cannot open: {cause}"));
            }
        };
        let (mut checked, mut different, mut malformed) = (0_u64, 0_u64, Malformed::default());
        for (number, line) in (1..).zip(lines) {
            let line = match line {
                Ok(line) if line.is_empty() || line.starts_with(b"#") => continue,
                Ok(line) => line,
                Err(cause) => {
                    return self
                        .console
                        .fail_at(name, format_args!("cannot read: {cause}"));
                }
            };
            // Standard input cannot be both the list and a file in it.
            let entry = list::Entry::parse(&line).filter(|it| {
                self.arguments.algo.is_none_or(|algo| algo == it.algo)
                    && !(name == DASH && it.file == Path::new(DASH))
            });
            let Some(entry) = entry else {
                malformed.first.get_or_insert(number);
                malformed.count += 1;
                continue;
            };
            checked += 1;
            let matches = self.hash(&entry.file, entry.algo, Some(entry.digest));
            different += u64::from(matches == Some(false));
        }
        let console = &mut *self.console;
        if checked == 0 {
            return console.fail_at(name, "has no line of the form DIGEST  FILE");
        }
        if let Malformed {
            first: Some(first),
            count,
        } = malformed
        {
            let message = format!(
                "{}: line {first} is not a checksum; such lines, {count} in all, were left out",
                Name(name)
            );
            match self.arguments.strict {
                true => console.fail(message),
                false => console.say(message),
            }
        }
        if different > 0 {
            console.fail_at(
                name,
                format_args!("{different} of {checked} checksums did not match"),
            );
        }
    }
}

#[derive(Default)]
struct Malformed {
    first: Option<u64>,
    count: u64,
}

// SPDX-License-Identifier: MIT OR Apache-2.0
//! `csdctl grep`: grep's command line, output and exit statuses.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{ArgAction, Args};
use nvme_csd::job::{Found, Grep, Name, Options, Search, Syntax, Walk, Wanted};
use nvme_csd_programs::match_lines::MAX_PATTERN_BYTES;

use crate::args::{self, Common};
use crate::console::Console;
use crate::decompress::Window;
use crate::pairs::{DASH, endpoint};
use crate::report::{self, Notes};
use crate::signals;

#[derive(Args)]
#[command(disable_help_flag = true, args_override_self = true)]
pub struct Arguments {
    /// Patterns are extended regular expressions
    #[arg(short = 'E', long, conflicts_with_all = ["fixed_strings", "basic_regexp"])]
    extended_regexp: bool,
    /// Patterns are strings
    #[arg(short = 'F', long, conflicts_with = "basic_regexp")]
    fixed_strings: bool,
    /// Patterns are basic regular expressions, which is the default
    #[arg(short = 'G', long)]
    basic_regexp: bool,
    /// Use this pattern, and take every other argument as a FILE; repeatable
    #[arg(short = 'e', long, value_name = "PATTERN", allow_hyphen_values = true)]
    regexp: Vec<OsString>,
    /// The same for each line of this file
    #[arg(short = 'f', long = "file", value_name = "FILE")]
    pattern_files: Vec<PathBuf>,
    /// Match ASCII letters in either case
    #[arg(short, long)]
    ignore_case: bool,
    /// Select the lines that do not match
    #[arg(short = 'v', long)]
    invert_match: bool,
    /// Match only whole words
    #[arg(short, long)]
    word_regexp: bool,
    /// Match only whole lines
    #[arg(short = 'x', long)]
    line_regexp: bool,
    /// Print only the count of selected lines in each file
    #[arg(short, long)]
    count: bool,
    /// Print only the names of files with a selected line
    #[arg(short = 'l', long)]
    files_with_matches: bool,
    /// Print nothing, and stop at the first selected line
    #[arg(short, long)]
    quiet: bool,
    /// Start each line with its number
    #[arg(short = 'n', long)]
    line_number: bool,
    /// Start each line with its file's name, which is the default for several files
    #[arg(short = 'H', long, overrides_with = "no_filename")]
    with_filename: bool,
    /// Print no file names
    #[arg(short = 'h', long)]
    no_filename: bool,
    /// Search the regular files under each directory, or under this one
    #[arg(short, long)]
    recursive: bool,
    /// Treat every file as text, which is always so
    #[arg(short = 'a', long)]
    text: bool,
    #[command(flatten)]
    window: Window,
    #[command(flatten)]
    common: Common,
    /// Print help
    #[arg(long, action = ArgAction::Help)]
    help: Option<bool>,
    /// The pattern, unless -e or -f gives one, and then the files; - or none is standard input
    #[arg(value_name = "PATTERN | FILE", value_hint = clap::ValueHint::AnyPath)]
    words: Vec<OsString>,
}

/// What lasts from one file to the next.
struct Run<'a> {
    arguments: &'a Arguments,
    grep: Grep,
    options: Options,
    stdout: BufWriter<File>,
    notes: Notes,
    has_selected: bool,
}

/// Exits with 0 if a line was selected, 1 if none was, and 2 after a failure.
pub fn run(arguments: &Arguments, console: &mut Console) -> ExitCode {
    signals::end_when_the_reader_leaves();
    console.leave_stdout_to_data();
    let has_selected = search_all(arguments, console).unwrap_or_else(|why| {
        console.fail(why);
        false
    });
    ExitCode::from(match (has_selected, console.has_failed()) {
        (true, true) if arguments.quiet => 0,
        (_, true) => 2,
        (_, false) => u8::from(!has_selected),
    })
}

fn search_all(arguments: &Arguments, console: &mut Console) -> Result<bool, String> {
    let (search, files) = arguments.search(console)?;
    let mut options = arguments.common.options(false);
    options.max_window_bytes = arguments.window.memory;
    let cannot_write = |cause| format!("standard output: cannot write: {cause}");
    let stdout = io::stdout().as_fd().try_clone_to_owned();
    let mut run = Run {
        arguments,
        grep: Grep::new(&search).map_err(|why| why.to_string())?,
        options,
        stdout: BufWriter::with_capacity(64 << 10, stdout.map_err(cannot_write)?.into()),
        notes: Notes::default(),
        has_selected: false,
    };
    let default = [if arguments.recursive { "." } else { DASH }.into()];
    'all: for root in if files.is_empty() { &default } else { files } {
        let root = Path::new(root);
        let is_tree = arguments.recursive && root != DASH && root.is_dir();
        let is_named =
            arguments.with_filename || !arguments.no_filename && (is_tree || files.len() > 1);
        let walk = is_tree
            .then(|| Walk::new(root).files())
            .into_iter()
            .flatten();
        for found in walk.chain((!is_tree).then(|| Ok(root.to_owned()))) {
            match &found {
                Ok(file) => {
                    let short = file
                        .strip_prefix(root)
                        .ok()
                        .filter(|_| is_tree && files.is_empty());
                    run.file(file, short.unwrap_or(file), is_named, console)
                        .map_err(cannot_write)?;
                }
                Err(error) => report::failed(error, console),
            }
            if run.has_selected && arguments.quiet {
                break 'all;
            }
        }
    }
    run.notes.sum_up(console);
    Ok(run.has_selected)
}

impl Run<'_> {
    /// Fails only if standard output does.
    fn file(
        &mut self,
        file: &Path,
        name: &Path,
        is_named: bool,
        console: &mut Console,
    ) -> io::Result<()> {
        let Arguments { count, quiet, .. } = *self.arguments;
        let label = if file == DASH {
            b"(standard input)"
        } else {
            name.as_os_str().as_bytes()
        };
        let prefix = if is_named {
            [label, b":"].concat()
        } else {
            Vec::new()
        };
        if !(quiet || count || self.arguments.files_with_matches) && self.is_stdout(file) {
            console.fail_at(name, "is also the output");
            return Ok(());
        }
        let (stdout, mut written) = (&mut self.stdout, Ok(()));
        let Found {
            count: selected,
            report,
            ..
        } = self
            .grep
            .search(endpoint(file), &self.options, |number, line| {
                let number = if number > 0 {
                    format!("{number}:")
                } else {
                    String::new()
                };
                written = [&prefix, number.as_bytes(), line]
                    .iter()
                    .try_for_each(|it| stdout.write_all(it));
                written
                    .as_ref()
                    .copied()
                    .map_err(|cause| cause.kind().into())
            });
        written?;
        self.has_selected |= selected > 0;
        if self.arguments.files_with_matches && !quiet {
            if selected > 0 {
                stdout.write_all(&[label, b"\n"].concat())?;
            }
        } else if count && !quiet && (report.is_ok() || selected > 0) {
            stdout.write_all(&prefix)?;
            writeln!(stdout, "{selected}")?;
        }
        stdout.flush()?;
        match report {
            Ok(report) => {
                self.notes.finished(name, &report, console);
                if self.arguments.common.json {
                    let mut object = report::to_json(name, &report);
                    object["count"] = selected.into();
                    console.print(object);
                }
            }
            Err(error) => report::failed(&error, console),
        }
        Ok(())
    }

    fn is_stdout(&self, file: &Path) -> bool {
        let identity = |it: fs::Metadata| it.is_file().then(|| (it.dev(), it.ino()));
        let stdout = self.stdout.get_ref().metadata().ok().and_then(identity);
        stdout.is_some() && stdout == fs::metadata(file).ok().and_then(identity)
    }
}

impl Arguments {
    /// Also gives the files.
    fn search(&self, console: &Console) -> Result<(Search, &[OsString]), String> {
        let (mut texts, mut files) = (&self.regexp[..], &self.words[..]);
        if texts.is_empty() && self.pattern_files.is_empty() {
            let split = files.split_at_checked(1);
            (texts, files) = split.unwrap_or_else(|| args::refuse("grep", "give a pattern".into()));
        }
        let mut search = Search::default();
        search
            .patterns
            .extend(texts.iter().flat_map(|text| lines(text.as_bytes())));
        for name in &self.pattern_files {
            search.patterns.extend(patterns_in(name, console)?);
        }
        search.syntax = match (self.extended_regexp, self.fixed_strings) {
            (true, _) => Syntax::Extended,
            (_, true) => Syntax::Fixed,
            _ => Syntax::Basic,
        };
        search.wanted = match self {
            _ if self.quiet || self.files_with_matches => Wanted::Any,
            _ if self.count => Wanted::Count,
            _ if self.line_number => Wanted::NumberedLines,
            _ => Wanted::Lines,
        };
        (search.ignore_case, search.invert) = (self.ignore_case, self.invert_match);
        (search.whole_words, search.whole_lines) = (self.word_regexp, self.line_regexp);
        Ok((search, files))
    }
}

fn lines(text: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    text.split(|&byte| byte == b'\n').map(<[u8]>::to_vec)
}

/// They are taken as grep takes them, with a warning about whatever an editor may have added.
fn patterns_in(name: &Path, console: &Console) -> Result<Vec<Vec<u8>>, String> {
    let mut text = Vec::new();
    // One byte past the limit is enough to have them refused.
    let most = MAX_PATTERN_BYTES as u64 + 1;
    let read = match name == DASH {
        true => io::stdin().take(most).read_to_end(&mut text),
        false => File::open(name).and_then(|file| file.take(most).read_to_end(&mut text)),
    };
    read.map_err(|cause| format!("{}: cannot read: {cause}", Name(name)))?;
    let mut patterns = Vec::from_iter(lines(&text));
    patterns.pop_if(|last| last.is_empty());
    let is_marked = [&b"\xef\xbb\xbf"[..], b"\xff\xfe"]
        .iter()
        .any(|mark| text.starts_with(mark));
    for (applies, what) in [
        (
            is_marked,
            "starts with a byte-order mark, which becomes a part of the first pattern",
        ),
        (
            patterns.iter().any(|it| it.ends_with(b"\r")),
            "has lines that end with CRLF, and the CR becomes a part of each pattern",
        ),
        (
            patterns.iter().any(Vec::is_empty),
            "has an empty line, which as a pattern is found in every line",
        ),
    ] {
        if applies {
            console.note(format_args!("{}: warning: it {what}", Name(name)));
        }
    }
    Ok(patterns)
}

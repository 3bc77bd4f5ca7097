// SPDX-License-Identifier: MIT OR Apache-2.0
//! Finding the lines that match a pattern, in plain and compressed files.
//!
//! The device selects among the lines that lie whole within a chunk, and also returns the two
//! parts of lines at its ends. The host joins those, and tests that one line for each chunk itself.

mod pattern;

use std::ffi::OsStr;
use std::io;
use std::mem;
use std::ops::ControlFlow;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use nvme_csd_programs::match_lines::{self, Matcher, Selection};
use nvme_csd_programs::{Failure, MATCH_LINES};
use parking_lot::Mutex;
pub use pattern::Syntax;

use super::consumer::{self, Consumer, Input, LongRecords};
use super::{Endpoint, Error, ErrorKind, Name, Options, Report, decompress};
use crate::backend::{Backend, Fault, Needs, Region, Step};
use crate::io::{CHUNK_BYTES, ROUND_BYTES, Source};
use crate::pipeline::{Pipeline, Pool};

const PATTERN: usize = consumer::OWN_BUFFERS;
const OUTPUT: usize = PATTERN + 1;
/// The host holds a line that spans chunks whole.
const MAX_LINE_BYTES: usize = 1 << 30;

/// What to look for.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Search {
    /// A line matches if one of these matches a part of it. They are bytes, as in the C locale.
    pub patterns: Vec<Vec<u8>>,
    /// How they are written.
    pub syntax: Syntax,
    /// ASCII letters match in either case.
    pub ignore_case: bool,
    /// No letter, digit or underscore may be next to a match.
    pub whole_words: bool,
    /// A match must be the whole line.
    pub whole_lines: bool,
    /// Select the lines that do not match.
    pub invert: bool,
    /// What to find out.
    pub wanted: Wanted,
}

/// What a [`Grep`] finds out about the selected lines. Less costs less traffic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Wanted {
    /// The lines.
    #[default]
    Lines,
    /// The lines and their numbers.
    NumberedLines,
    /// Only their count.
    Count,
    /// Only whether there is one. The job then stops soon after the first.
    Any,
}

/// Why a [`Search`] cannot be done.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PatternError {
    /// One pattern is not valid, or needs what no automaton can do.
    #[error("cannot take the pattern {}: {why}", Name(OsStr::from_bytes(.pattern).as_ref()))]
    #[non_exhaustive]
    Refused {
        /// That pattern.
        pattern: Vec<u8>,
        /// The cause, in words.
        why: &'static str,
    },
    /// Together they are past a limit.
    #[error("the patterns are too long, repeat too much or nest too deeply")]
    TooLarge,
}

/// A [`Search`] that is ready for any number of sources.
pub struct Grep {
    pattern: String,
    flags: u64,
    wanted: Wanted,
    /// One for each thread that has needed one on the host, and always a first to copy.
    matchers: Mutex<Vec<Matcher>>,
    pool: Pool,
}

/// A finished [`Grep::search`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Found {
    /// The count of selected lines. With [`Wanted::Any`], or after a failure, there may be more.
    pub count: u64,
    /// What every job says, or why the source could not be read to its end.
    pub report: Result<Report, Error>,
}

/// Takes a line's number, which is 0 unless it was asked for, and the line with its line feed.
type Emit<'a> = &'a mut (dyn FnMut(u64, &[u8]) -> io::Result<()> + Send);

/// The search of one source.
struct Scan<'a> {
    grep: &'a Grep,
    source: &'a Source,
    long_lines: LongRecords<'a>,
    is_answered: AtomicBool,
    lines: Mutex<Lines<'a>>,
}

/// What goes in the order of the source.
struct Lines<'a> {
    /// Where the next chunk starts.
    position: u64,
    /// The start of the line that goes on there.
    unfinished: Vec<u8>,
    line_feeds: u64,
    count: u64,
    bytes_out: u64,
    emit: Emit<'a>,
}

impl Grep {
    /// Compiles the patterns.
    pub fn new(search: &Search) -> Result<Self, PatternError> {
        let translate = |pattern: &Vec<u8>| {
            pattern::translate(pattern, search.syntax).map_err(|why| PatternError::Refused {
                pattern: pattern.clone(),
                why,
            })
        };
        if search.patterns.iter().map(|it| it.len() + 1).sum::<usize>()
            > match_lines::MAX_PATTERN_BYTES
        {
            return Err(PatternError::TooLarge);
        }
        let all = search.patterns.iter().map(translate);
        let any = all.collect::<Result<Vec<_>, _>>()?.join("|");
        let pattern = match search {
            _ if search.patterns.is_empty() => r"[^\x00-\xff]".into(),
            _ if search.whole_lines => format!("^(?:{any})$"),
            _ if search.whole_words => format!(r"\b{{start-half}}(?:{any})\b{{end-half}}"),
            _ => any,
        };
        let flags = match search.wanted {
            Wanted::Lines => 0,
            Wanted::NumberedLines => match_lines::NUMBERS,
            Wanted::Count | Wanted::Any => match_lines::COUNT_ONLY,
        };
        let flags = flags
            + u64::from(search.invert) * match_lines::INVERT
            + u64::from(search.ignore_case) * match_lines::IGNORE_CASE;
        let matcher = Matcher::new(pattern.as_bytes(), flags).or(Err(PatternError::TooLarge))?;
        Ok(Self {
            pattern,
            flags,
            wanted: search.wanted,
            matchers: Mutex::new(vec![matcher]),
            pool: Pool::default(),
        })
    }

    /// Searches `src`, or its content if it is gzip, zstd or lz4. If lines are wanted, it calls
    /// `emit` for each in order, with its number if that is wanted, and with a line feed at its end.
    ///
    /// A file that grows is read up to the size that it had at first.
    pub fn search(
        &self,
        src: impl Into<Endpoint>,
        options: &Options,
        mut emit: impl FnMut(u64, &[u8]) -> io::Result<()> + Send,
    ) -> Found {
        let (start, mut count) = (Instant::now(), 0);
        let report = Source::open(&src.into(), options).and_then(|source| {
            let scan = Scan {
                grep: self,
                source: &source,
                long_lines: LongRecords::new(options),
                is_answered: AtomicBool::new(false),
                lines: Mutex::new(Lines {
                    position: 0,
                    unfinished: Vec::new(),
                    line_feeds: 0,
                    count: 0,
                    bytes_out: 0,
                    emit: &mut emit,
                }),
            };
            let report = scan.run(start, options);
            count = scan.lines.into_inner().count;
            report
        });
        Found { count, report }
    }

    fn on_the_host<T>(&self, work: impl FnOnce(&mut Matcher) -> T) -> T {
        let mut matchers = self.matchers.lock();
        let spare = (matchers.len() > 1).then(|| matchers.pop()).flatten();
        let mut matcher = spare.unwrap_or_else(|| matchers[0].clone());
        drop(matchers);
        let outcome = work(&mut matcher);
        self.matchers.lock().push(matcher);
        outcome
    }

    /// The output of match-lines.
    fn select(&self, backend: &mut dyn Backend, text: Region) -> Result<Vec<u8>, Fault> {
        // The CPU has no other users, so it can take as long as a pattern needs.
        if backend.node().is_none() {
            let text = backend.fetch(text)?;
            let output = self.on_the_host(|matcher| matcher.select(&text, None));
            return output.map_err(|failure| Fault::Program(&MATCH_LINES, failure));
        }
        let pattern = self.pattern.as_bytes();
        let room = Region::start_of(OUTPUT, match_lines::bound(text.length, self.flags));
        let operands = [text, Region::start_of(PATTERN, pattern.len()), room];
        let run = Step::Execute(&MATCH_LINES, &operands, [self.flags, 0]);
        let put = (!pattern.is_empty()).then_some(Step::Put(pattern, operands[1]));
        let result = match backend.run(&Vec::from_iter(put.into_iter().chain([run]))) {
            Err(Fault::Program(_, Failure::NoRoom)) => {
                let why = "the pattern takes it too much time or memory";
                return Err(Fault::Unsuitable(why.into()));
            }
            done => done?.pop().map_or(0, |run| run.result),
        };
        let output = backend.fetch_all(room.part(0..room.length.min((result >> 32) as usize)))?;
        match match_lines::result(pattern, &output) == result {
            true => Ok(output),
            false => Err(Fault::Program(&MATCH_LINES, Failure::Difference)),
        }
    }
}

impl Scan<'_> {
    fn run(&self, start: Instant, options: &Options) -> Result<Report, Error> {
        let (source, pool) = (self.source, Some(&self.grep.pool));
        let format = decompress::format_of(source)?;
        let programs = [
            vec![&MATCH_LINES],
            format.map_or(vec![], decompress::programs),
        ]
        .concat();
        let needs = Needs::new([&source.file], &programs);
        let mut pipeline = Pipeline::open(source.file.name(), needs, options, pool)?;
        let outcome = match format {
            Some(format) => decompress::feed(&mut pipeline, source, format, options, self),
            None => self.read(&mut pipeline),
        };
        let mut summary = pipeline.close();
        self.long_lines.record(&mut summary);

        // As with `gzip -dc | grep`, the text ends where the damage starts.
        let is_at_end = |error: &Error| error.kind.is_undecodable();
        let lines = &mut *self.lines.lock();
        if outcome.as_ref().err().is_none_or(is_at_end) && !lines.unfinished.is_empty() {
            lines.unfinished.push(b'\n');
            self.end_line(lines)?;
        }
        if self.wants(0) {
            outcome?;
        }
        Ok(Report::new(start, source.size(), lines.bytes_out, summary))
    }

    /// Takes the chunks of a source that is not compressed.
    fn read(&self, pipeline: &mut Pipeline<'_>) -> Result<(), Error> {
        let buffers = |bytes| [vec![0, bytes], self.buffers(bytes)].concat();
        let mut position = 0;
        while self.wants(position) {
            let end = self.source.fill(position, ROUND_BYTES)?;
            if end == position {
                break;
            }
            let most = (end - position).min(CHUNK_BYTES as u64) as usize;
            let fits = |bytes: usize| buffers(bytes.min(most));
            let each = pipeline.chunk_bytes(CHUNK_BYTES, fits) as u64;
            let chunks = (end - position).div_ceil(each);
            pipeline.run(&fits(each as usize), chunks, (), |backend, ticket| {
                let position = position + ticket.index() * each;
                if position >= end || !self.wants(position) {
                    return Ok(ControlFlow::Break(()));
                }
                let length = each.min(end - position) as usize;
                let bytes = Region::start_of(consumer::PLAIN, length);
                backend.run(&[Step::Load(&self.source.file, position, bytes)])?;
                consumer::give(self, backend, (bytes, position), || {
                    ticket.wait_for_earlier()
                })?;
                Ok(ControlFlow::Continue(()))
            })?;
            position = end;
        }
        Ok(())
    }

    /// Adds to the unfinished line.
    fn extend(&self, lines: &mut Lines<'_>, bytes: &[u8]) -> Result<(), Error> {
        let (file, line) = (&self.source.file, &mut lines.unfinished);
        if line.len() + bytes.len() > MAX_LINE_BYTES {
            let why = format!("line {} is longer than 1 GiB", lines.line_feeds + 1);
            return Err(file.error(ErrorKind::Input(why)));
        }
        let reserved = line.try_reserve(bytes.len() + 1);
        reserved.map_err(|cause| file.io_error("buffer", io::Error::from(cause)))?;
        line.extend(bytes);
        Ok(())
    }

    /// Tests the unfinished line, which has got its line feed.
    fn end_line(&self, lines: &mut Lines<'_>) -> Result<(), Error> {
        let line = mem::take(&mut lines.unfinished);
        let text = &line[..line.len() - 1];
        if self.grep.on_the_host(|matcher| matcher.selects(text)) {
            lines.count += 1;
            self.emit(lines, 1, &line)?;
        }
        Ok(())
    }

    /// `number` counts from the line feeds of the earlier chunks.
    fn emit(&self, lines: &mut Lines<'_>, number: u64, line: &[u8]) -> Result<(), Error> {
        let number = match self.grep.wanted {
            Wanted::Lines => 0,
            Wanted::NumberedLines => lines.line_feeds + number,
            Wanted::Count | Wanted::Any => return Ok(()),
        };
        lines.bytes_out += line.len() as u64;
        let failed = |cause| ErrorKind::io("write", cause).at(Path::new("the output"));
        (lines.emit)(number, line).map_err(failed)
    }
}

impl Consumer for Scan<'_> {
    fn buffers(&self, chunk_bytes: usize) -> Vec<usize> {
        let output = match_lines::bound(chunk_bytes, self.grep.flags);
        vec![self.grep.pattern.len(), output]
    }

    fn wants(&self, _: u64) -> bool {
        !self.is_answered.load(Relaxed)
    }

    fn take(&self, backend: &mut dyn Backend, mut input: Input<'_>) -> Result<(), Fault> {
        let mut output = self.grep.select(backend, input.bytes)?;
        input.wait_for_earlier()?;
        let lines = &mut *self.lines.lock();
        if lines.position >= input.end() {
            return Ok(());
        }
        // A retry has cut the source elsewhere.
        if lines.position > input.position {
            let rest = input.fetch(backend, lines.position..input.end())?;
            let selected = self.grep.on_the_host(|matcher| matcher.select(&rest, None));
            output = selected.map_err(|failure| Fault::Program(&MATCH_LINES, failure))?;
        }
        let selection = Selection::parse(&output);
        let selection = selection.ok_or(Fault::Program(&MATCH_LINES, Failure::Difference))?;
        let held = lines.unfinished.len() + selection.first.len();
        self.long_lines.allow(backend, lines.position, held)?;

        // From here on no backend can fail, so no line is given twice.
        self.extend(lines, selection.first)?;
        if selection.first.ends_with(b"\n") {
            self.end_line(lines)?;
        }
        for (index, line) in selection.lines(self.grep.flags) {
            self.emit(lines, index + 2, line)?;
        }
        lines.count += u64::from(selection.count);
        lines.line_feeds += u64::from(selection.line_feeds);
        self.extend(lines, selection.last)?;
        lines.position = input.end();
        let is_answered = self.grep.wanted == Wanted::Any && lines.count > 0;
        self.is_answered.store(is_answered, Relaxed);
        Ok(())
    }
}

// SPDX-License-Identifier: MIT OR Apache-2.0
//! The files of a run, each with the buffer and the range of the same number.

use std::fs;
use std::path::{Path, PathBuf};

use super::{Argument, ExecProblem};
use crate::backend::{Backend, Fault, Region, Step};
use crate::io::{Content, Destination, Guard, JobFile, Sink, Source};
use crate::job::{Endpoint, Error, ErrorKind, Options};
use crate::report::Loss;

/// A range's length has 32 bits, and is rounded up to a range unit of at most 1 MiB.
const MAX_RANGE_BYTES: u64 = (1 << 32) - (1 << 20);
/// A stream is held in host memory until it ends.
const MAX_STREAM_BYTES: u64 = 64 << 20;

pub(super) struct Ranges<'a>(Vec<Range<'a>>);

struct Range<'a> {
    size: u64,
    end: End<'a>,
}

enum End<'a> {
    Input(Box<Source>),
    Output(Box<Sink<'a>>),
}

/// `options`, changed so that no output replaces any of the inputs.
pub(super) fn protect_inputs(arguments: &[Argument], options: &Options) -> Options {
    let mut options = options.clone();
    for argument in arguments {
        match argument {
            Argument::Input(Endpoint::Path(name)) => options.protect(name),
            Argument::Input(Endpoint::Standard) => options.protect("/proc/self/fd/0"),
            _ => {}
        }
    }
    options
}

impl<'a> Ranges<'a> {
    pub(super) fn open(arguments: &[Argument], options: &'a Options) -> Result<Self, Error> {
        expect_distinct(arguments)?;
        let mut inputs = Vec::new();
        for argument in arguments {
            if let Argument::Input(from) = argument {
                inputs.push(Source::open(from, options)?);
            }
        }
        let guard = most_private(&inputs, options)?;
        let (mut inputs, mut ranges) = (inputs.into_iter(), Vec::new());
        for argument in arguments {
            let range = match argument {
                Argument::Output(to, size) => {
                    let sink = Sink::open(to, guard.clone())?;
                    let (size, end) = (*size, End::Output(Box::new(sink)));
                    Range { size, end }
                }
                Argument::Input(_) => {
                    let source = inputs.next().expect("each input was opened");
                    let size = source.fill(0, MAX_STREAM_BYTES + 1)?;
                    let end = End::Input(Box::new(source));
                    Range { size, end }
                }
            };
            let limit = match &range.end {
                End::Input(source) if source.is_pipe() => MAX_STREAM_BYTES,
                _ => MAX_RANGE_BYTES,
            };
            if range.size > limit {
                return Err(range.error(ExecProblem::TooLong(limit)));
            }
            ranges.push(range);
        }
        Ok(Self(ranges))
    }

    pub(super) fn sizes(&self) -> Vec<u64> {
        self.0.iter().map(|range| range.size).collect()
    }

    pub(super) fn files(&self) -> impl Iterator<Item = &JobFile> {
        self.0.iter().map(Range::file)
    }

    /// Loads the inputs and zeroes the rest of what the program will see. Gives its operands.
    pub(super) fn load(&self, backend: &mut dyn Backend) -> Result<Vec<Region>, Fault> {
        let unit = backend.info().map_or(4, |info| info.alignment as usize);
        let mut operands = Vec::new();
        for (buffer, range) in self.0.iter().enumerate() {
            let exact = Region::start_of(buffer, range.size as usize);
            let whole = exact.length.max(1).next_multiple_of(unit);
            let (loaded, load) = match &range.end {
                End::Input(source) => (exact.length, Some(Step::Load(&source.file, 0, exact))),
                End::Output(_) => (0, None),
            };
            let fill = (loaded < whole).then(|| Step::Fill(exact.part(loaded / 4 * 4..whole)));
            backend.run(&Vec::from_iter(fill.into_iter().chain(load)))?;
            operands.push(exact);
        }
        Ok(operands)
    }

    /// Stores the outputs: whole, or `trimmed` to this length.
    pub(super) fn store(
        &self,
        backend: &mut dyn Backend,
        trimmed: Option<u64>,
    ) -> Result<(), Fault> {
        // A destination that is written in place is touched only if all can be written.
        let mut stores = Vec::new();
        for (buffer, range) in self.0.iter().enumerate() {
            if let End::Output(sink) = &range.end {
                let (size, length) = (range.size, trimmed.unwrap_or(range.size));
                if length > size {
                    let result = length;
                    return Err(range
                        .error(ExecProblem::ResultTooLarge { result, size })
                        .into());
                }
                sink.reserve(length)?;
                stores.push((Region::start_of(buffer, length as usize), sink));
            }
        }
        let mut stores = stores.into_iter();
        stores.try_for_each(|(from, sink)| backend.store(from, sink, 0))
    }

    pub(super) fn expect_unchanged(&self) -> Result<(), Error> {
        self.0.iter().try_for_each(|range| match &range.end {
            End::Input(source) => source.expect_unchanged(),
            End::Output(_) => Ok(()),
        })
    }

    /// What the outputs will lack, once they are published.
    pub(super) fn losses(&self, trimmed: Option<u64>) -> Vec<Loss> {
        let lost = |range: &Range<'_>| match &range.end {
            End::Input(_) => None,
            End::Output(sink) => sink.lost_length(trimmed.unwrap_or(range.size)),
        };
        self.0.iter().filter_map(lost).collect()
    }

    /// Syncs all outputs and then names them. Gives the bytes of all inputs, and of all outputs.
    pub(super) fn publish(self, trimmed: Option<u64>) -> Result<(u64, u64), Error> {
        let (mut bytes_in, mut bytes_out, mut destinations) = (0, 0, Vec::new());
        for Range { size, end } in self.0 {
            match end {
                End::Input(_) => bytes_in += size,
                End::Output(sink) => {
                    let length = trimmed.unwrap_or(size);
                    bytes_out += length;
                    destinations.extend(sink.finish(length)?);
                }
            }
        }
        destinations.iter().try_for_each(|it| it.file.sync())?;
        destinations
            .into_iter()
            .try_for_each(Destination::publish)?;
        Ok((bytes_in, bytes_out))
    }
}

impl Range<'_> {
    fn file(&self) -> &JobFile {
        match &self.end {
            End::Input(source) => &source.file,
            End::Output(sink) => sink.file().expect("an open sink has a file"),
        }
    }

    fn error(&self, problem: ExecProblem) -> Error {
        self.file().error(ErrorKind::Exec(problem))
    }
}

/// What an output's mode follows. It may reveal any input, so that is the one with the fewest readers.
fn most_private<'a>(inputs: &[Source], options: &'a Options) -> Result<Guard<'a>, Error> {
    let openness = |source: &&Source| match source {
        _ if source.is_device() => 0,
        _ if source.metadata.is_file() => (source.safe_mode() & 0o044).count_ones(),
        _ => u32::MAX,
    };
    match inputs.iter().min_by_key(openness) {
        Some(source) => Ok(Guard::of(source, Content::Any, options)),
        // A source that is not a file leaves the mode to the umask.
        None => match fs::metadata("/") {
            Ok(root) => Ok(Guard::new(&root, Content::Any, options)),
            Err(cause) => Err(ErrorKind::io("examine", cause).at(Path::new("/"))),
        },
    }
}

/// Two outputs under one name would replace each other, and two inputs would split a stream.
fn expect_distinct(arguments: &[Argument]) -> Result<(), Error> {
    let mut seen = Vec::<PathBuf>::new();
    for argument in arguments {
        let name = match argument {
            Argument::Input(Endpoint::Standard) => Path::new("standard input"),
            Argument::Output(Endpoint::Standard, _) => Path::new("standard output"),
            Argument::Output(Endpoint::Path(name), _) => name,
            _ => continue,
        };
        let folder = name.parent().map(|it| Path::new(".").join(it));
        let folder = folder.and_then(|it| fs::canonicalize(it).ok());
        let place = folder.zip(name.file_name());
        let place = place.map_or_else(|| name.to_owned(), |(folder, leaf)| folder.join(leaf));
        if seen.contains(&place) {
            return Err(ErrorKind::Exec(ExecProblem::NamedTwice).at(name));
        }
        seen.push(place);
    }
    Ok(())
}

// SPDX-License-Identifier: MIT OR Apache-2.0
//! Copying a file: one load and one store for each chunk.

use super::destination::Content;
use super::engine::{Region, Step};
use super::pair::{Pair, Written};
use super::{Endpoint, Error, Options, Report};

/// Copies `src` to `dst`.
pub fn copy(
    src: impl Into<Endpoint>,
    dst: impl Into<Endpoint>,
    options: &Options,
) -> Result<Report, Error> {
    write(&src.into(), &dst.into(), options)?.publish()
}

pub(super) fn write<'a>(
    src: &Endpoint,
    dst: &Endpoint,
    options: &'a Options,
) -> Result<Written<'a>, Error> {
    Pair::open(src, Some(dst), Content::Any, options)?.run(&[], |lanes, source, sink| {
        if !source.is_pipe() {
            sink.reserve(source.size())?;
        }
        source.in_rounds(sink.is_pipe(), |round| {
            lanes.for_each(&[round.chunk_bytes()], round.units(), |engine, unit| {
                let Some(chunk) = round.chunk(unit) else {
                    return Ok(());
                };
                let (file, position) = (&source.file, chunk.position);
                let to = Region::start_of(0, chunk.length);
                if let Some(store) = sink.step(to, position) {
                    engine.run(&[Step::Load { file, position, to }, store])?;
                }
                source.meter.reach(chunk.end());
                Ok(())
            })?;
            let last = round.chunk(round.units() - 1);
            last.map_or(Ok(()), |chunk| sink.commit(chunk.end()))
        })?;
        Ok(source.size())
    })
}

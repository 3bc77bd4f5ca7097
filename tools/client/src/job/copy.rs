// SPDX-License-Identifier: MIT OR Apache-2.0
//! Copying a file: one load and one store for each chunk.

mod pieces;
mod through_cmb;

use std::ops::Range;

use through_cmb::Setback;

use super::destination::Content;
use super::engine::{Region, Step};
use super::pair::{Pair, Written};
use super::report::Course;
use super::sink::Sink;
use super::source::Source;
use super::{Endpoint, Error, ErrorKind, Options, Reason, Report, read_back};
use crate::device;
use crate::peer::Lender;

/// Copies `src` to `dst`.
///
/// With no computational device, it still goes peer-to-peer if an NVMe drive offers a CMB that both
/// drives reach and this user may map.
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
    let pair = Pair::open(src, Some(dst), Content::Any, options)?;
    let has_no_device =
        options.devices.is_empty() && device::nodes().is_ok_and(|nodes| nodes.is_empty());
    let mut lenders = if has_no_device {
        Lender::all()
    } else {
        Vec::new()
    };
    if lenders.is_empty() {
        return in_lanes(pair);
    }
    let size = pair.source.size();
    let reason = match through_cmb::copy(&pair.source, &pair.sink, &mut lenders) {
        Ok(()) => {
            let outcome = copied(&pair.source, &pair.sink, 0..size);
            return pair.finish(outcome.map(|()| size), Course::default());
        }
        Err(Setback::Failed(error)) => return pair.finish(Err(error), Course::default()),
        Err(Setback::NotPeerToPeer(why)) => Reason::NoPeerMemory { why },
    };
    if options.require > Some(reason.path()) {
        return Err(pair.source.file.error(ErrorKind::Required(reason)));
    }
    let mut written = in_lanes(pair)?;
    if written.report.reason == Some(Reason::NoDevice) {
        written.report.reason = Some(reason);
    }
    Ok(written)
}

fn in_lanes(pair: Pair<'_>) -> Result<Written<'_>, Error> {
    pair.run(&[], |lanes, source, sink| {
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
            let all = round.joined(0, round.units());
            all.map_or(Ok(()), |all| copied(source, sink, all.position..all.end()))
        })?;
        Ok(source.size())
    })
}

/// Says that `range` is copied, while the source still has it.
fn copied(source: &Source, sink: &Sink<'_>, range: Range<u64>) -> Result<(), Error> {
    if let Some(to) = sink.file() {
        read_back::expect_copy(&source.file, to, range.clone())?;
    }
    sink.commit(range.end)
}

// SPDX-License-Identifier: MIT OR Apache-2.0
//! Copying a file: one load and one store for each chunk.

mod through_cmb;

use through_cmb::CopyError;

use super::pair::{Pair, Written};
use super::{Endpoint, Error, ErrorKind, Options, Reason, Report};
use crate::backend::{self, Backend, Fault, Needs, Region, Step};
use crate::device;
use crate::io::{CHUNK_BYTES, Content, JobFile, Sink, Source};
use crate::peer::Provider;
use crate::pipeline::{Chunk, Cut, Job, Pipeline, Ticket};
use crate::report::Summary;

/// Copies `src` to `dst`. A regular file gets the holes of the source.
///
/// With no computational device, it still goes peer-to-peer if an NVMe drive offers a CMB that both
/// drives reach and this user may map.
pub fn copy(
    src: impl Into<Endpoint>,
    dst: impl Into<Endpoint>,
    options: &Options,
) -> Result<Report, Error> {
    let pair = Pair::open(&src.into(), Some(&dst.into()), Content::Any, options)?;
    write(pair)?.publish()
}

pub(super) fn write(pair: Pair<'_>) -> Result<Written<'_>, Error> {
    let pair = pair.snapshot();
    let has_no_module =
        pair.options.devices.is_empty() && device::nodes().is_ok_and(|nodes| nodes.is_empty());
    let Some(mut providers) = has_no_module
        .then(Provider::all)
        .filter(|all| !all.is_empty())
    else {
        return in_a_pipeline(pair);
    };
    // A drive's CMB stands in unless a device takes both files peer-to-peer. That one stays open
    // meanwhile, so that the job need not examine it and prove its routes again.
    let nodes = device::passthrough::nodes();
    let needs = Needs::new([&pair.source.file].into_iter().chain(pair.sink.file()), &[]);
    let mut devices = nodes
        .iter()
        .filter_map(|node| backend::open(node, &needs).ok());
    if let Some(_open) = devices.find(|device| device.staging().is_none()) {
        return in_a_pipeline(pair);
    }
    let size = pair.source.size();
    let reason = match through_cmb::copy(&pair, &mut providers) {
        Ok(()) => {
            let outcome = pair.sink.expect_copy(&pair.source, 0..size);
            return pair.finish(outcome.map(|()| size), Summary::default());
        }
        Err(CopyError::Failed(error)) => return pair.finish(Err(error), Summary::default()),
        Err(CopyError::NotPeerToPeer(_)) if !nodes.is_empty() => return in_a_pipeline(pair),
        Err(CopyError::NotPeerToPeer(why)) => Reason::NoPeerMemory { why },
    };
    if pair.options.rules_out(&reason) {
        return Err(pair.source.file.error(ErrorKind::Required(reason)));
    }
    let mut written = in_a_pipeline(pair)?;
    if written.report.reason == Some(Reason::NoDevice) {
        written.report.reason = Some(reason);
    }
    Ok(written)
}

fn in_a_pipeline(pair: Pair<'_>) -> Result<Written<'_>, Error> {
    let options = pair.options;
    // A zoned drive may be offered a store's bytes again.
    let discards = !pair.sink.is_sequential();
    Pair { discards, ..pair }.run(&[], |pipeline, source, sink| {
        if prepare(source, sink, options)?
            && let Some(to) = sink.file()
        {
            copy_data(pipeline, source, to)?;
            sink.expect_copy(source, 0..source.size())?;
            return Ok(source.size());
        }
        let (job, copied) = (CopyTo(sink.file()), |range| sink.expect_copy(source, range));
        pipeline.stream(&job, (source, sink), Cut::default(), 0, copied)
    })
}

/// Gives the destination its size. Says whether it keeps the source's holes, and so is all zeros.
fn prepare(source: &Source, sink: &Sink<'_>, options: &Options) -> Result<bool, Error> {
    if source.is_pipe() {
        return Ok(false);
    }
    let wants_holes = !options.no_sparse && !source.holes().is_empty();
    if wants_holes && sink.start_as_hole(source.size())? {
        return Ok(true);
    }
    sink.reserve(source.size()).map(|()| false)
}

/// Copies only what is not a hole. A chunk with no data costs nothing, not even a ticket.
fn copy_data(pipeline: &mut Pipeline<'_>, source: &Source, to: &JobFile) -> Result<(), Error> {
    let (size, unit) = (source.size(), pipeline.store_alignment(Some(to)) as u64);
    let buffers = |bytes: usize| vec![size.min(bytes as u64) as usize];
    let chunk_bytes = pipeline.chunk_bytes(CHUNK_BYTES, buffers);
    let step = chunk_bytes as u64;
    let mut chunks = Vec::new();
    for data in source.holes().data(0..size, unit) {
        to.allocate(data.clone())?;
        let first = chunks.last().map_or(0, |last| last + 1);
        chunks.extend(first.max(data.start / step)..data.end.div_ceil(step));
    }
    pipeline.for_each(
        &buffers(chunk_bytes),
        chunks.len() as u64,
        |backend, index| {
            let start = chunks[index as usize] * step;
            let end = size.min(start + step);
            for data in source.holes().data(start..end, unit) {
                let region = Region::start_of(0, (data.end - data.start) as usize);
                let load = Step::Load(&source.file, data.start, region);
                backend.run(&[load, Step::Store(region, to, data.start)])?;
            }
            source.meter.reach(end);
            Ok(())
        },
    )
}

struct CopyTo<'a>(Option<&'a JobFile>);

impl Job for CopyTo<'_> {
    /// How far the chunks reach.
    type Cursor = u64;

    fn buffers(&self, chunk_bytes: usize) -> Vec<usize> {
        vec![chunk_bytes]
    }

    fn process(
        &self,
        backend: &mut dyn Backend,
        chunk: Chunk<'_>,
        ticket: &mut Ticket<'_, u64>,
    ) -> Result<(), Fault> {
        ticket.pass(chunk.position + chunk.length as u64)?;
        if let Some(to) = self.0 {
            let store = Step::Store(Region::start_of(0, chunk.length), to, chunk.position);
            backend.run(&[chunk.load(0), store])?;
        }
        Ok(())
    }

    fn output_bytes(&self, end: u64) -> u64 {
        end
    }
}

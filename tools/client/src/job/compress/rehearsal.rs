// SPDX-License-Identifier: MIT OR Apache-2.0
//! The start of a compress job, on so little data that it takes no time.

use super::{Compression, Job, pad_unit};
use crate::job::engine::Step;
use crate::job::file::JobFile;
use crate::job::lanes::Lanes;
use crate::job::sink::Sink;
use crate::job::source::{Chunk, Round, Source};
use crate::job::{Error, Options, Reason};

/// A whole block of any filesystem.
const SAMPLE_BYTES: u64 = 64 << 10;

/// Takes the buffers that a source of `size` bytes needs, compresses a sample of `source`, and
/// stores that to `to` if it is scratch. Gives the reason that a job's report would have.
pub(in crate::job) fn rehearse(
    source: &Source,
    size: u64,
    to: &JobFile,
    is_scratch: bool,
) -> Result<Option<Reason>, Error> {
    let (how, options) = (&Compression::default(), Options::default());
    let (subject, files) = (source.file.name(), [&source.file, to]);
    let mut lanes = Lanes::open(subject, &files, how.programs().0, &options)?;
    let job = Job {
        source,
        round: &Round::whole(size),
        sink: &Sink::Nowhere,
        pad_unit: pad_unit(lanes.store_alignment(to)),
        how,
    };
    let sample = Chunk {
        position: 0,
        length: source.size().min(SAMPLE_BYTES) as usize,
        last: false,
    };
    // Only a second member shows whether the first was padded to a block.
    let stores = if is_scratch {
        job.round.units().min(2)
    } else {
        0
    };
    lanes.for_each(&job.buffers(), 1, |engine, _| {
        let from = job.pack(engine, sample)?;
        (0..stores).try_for_each(|index| {
            let (file, position) = (to, index * from.length as u64);
            let store = Step::Store {
                from,
                file,
                position,
            };
            engine.run(&[store]).map(drop)
        })
    })?;
    Ok(lanes.close().reason)
}

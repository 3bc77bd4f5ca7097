// SPDX-License-Identifier: MIT OR Apache-2.0
//! The path that a job would take, without running one.

use std::os::fd::BorrowedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::compress::{Compress, Compression};
use super::{Error, Options, Reason};
use crate::backend::{self, Needs, Step};
use crate::device::Staging;
use crate::io::{CHUNK_BYTES, JobFile, Sink, Source};
use crate::pipeline::{Chunk, Job, Pipeline};

/// A whole block of any filesystem.
const SAMPLE_BYTES: u64 = 64 << 10;

/// Why compressing to gzip between these open files would take a lesser path than peer-to-peer;
/// `None` if it would not. Each file comes with the name to use for it, and none is read or written.
///
/// The device is chosen as a job chooses it. A job can still do worse, if the device is busy, is too
/// small or fails. [`rehearse`] shows those too.
pub fn forecast<'a>(
    files: impl IntoIterator<Item = (&'a Path, BorrowedFd<'a>)>,
) -> Result<Option<Reason>, Error> {
    let files: Vec<_> = files.into_iter().map(hold).collect::<Result<_, _>>()?;
    let subject = files.first().map_or(Path::new(""), |file| file.name());
    let needs = Needs::new(&files, Compression::default().programs().0);
    let options = Options::default();
    let pipeline = Pipeline::open(subject, needs, &options, None)?;
    Ok(pipeline.close().reason)
}

/// The PCIe hops from an open file's drive to the device at `node`, or why its data would be staged
/// in host memory. `None` if no job could use that device.
pub fn forecast_route(node: &Path, file: BorrowedFd<'_>) -> Option<Result<u32, Staging>> {
    let file = JobFile::duplicate(file, None).ok()?;
    let backend = backend::open(node, &Needs::new([&file], &[])).ok()?;
    Some(match backend.staging() {
        Some(Reason::Staged { why, .. }) => Err(why),
        _ => Ok(backend.distance() as u32),
    })
}

/// The same as [`forecast`], found by doing the start of the job: it takes the local memory that the
/// job would, waiting if the job would, and loads, compresses and stores a sample of `src`.
///
/// It stores only if `dst` is scratch: an empty regular file with no name, as `O_TMPFILE` makes. Such a
/// `src` stands for any large file in its folder.
pub fn rehearse(
    src: (&Path, BorrowedFd<'_>),
    dst: (&Path, BorrowedFd<'_>),
) -> Result<Option<Reason>, Error> {
    let (source, to) = (Source::of(hold(src)?)?, hold(dst)?);
    let size = match is_scratch(&source.file)? {
        true => usize::MAX,
        false => source.size() as usize,
    };
    let (how, options) = (Compression::default(), Options::default());
    let needs = Needs::new([&source.file, &to], how.programs().0);
    let mut pipeline = Pipeline::open(src.0, needs, &options, None)?;
    let job = Compress::on(&pipeline, &how, Some(&to));
    let buffers = |chunk_bytes| job.buffers(size.min(chunk_bytes));
    let chunk_bytes = pipeline.chunk_bytes(CHUNK_BYTES, buffers);
    // Only a second member shows whether the first was padded to a block.
    let stores = u64::from(is_scratch(&to)?) * if size > chunk_bytes { 2 } else { 1 };
    let sample = 0..source.size().min(SAMPLE_BYTES).min(chunk_bytes as u64);
    let sink = Sink::Nowhere;
    let sample = Chunk::new(&source, &sink, sample, u64::MAX);
    pipeline.for_each(&buffers(chunk_bytes), 1, |backend, _| {
        let member = job.pack(backend, sample)?;
        let store = |index| Step::Store(member, &to, index * member.length as u64);
        (0..stores).try_for_each(|index| backend.run(&[store(index)]).map(drop))
    })?;
    Ok(pipeline.close().reason)
}

fn hold((name, file): (&Path, BorrowedFd<'_>)) -> Result<JobFile, Error> {
    JobFile::duplicate(file, Some(name))
}

fn is_scratch(file: &JobFile) -> Result<bool, Error> {
    let file = file.metadata()?;
    Ok(file.is_file() && file.nlink() == 0 && file.len() == 0)
}

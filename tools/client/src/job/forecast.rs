// SPDX-License-Identifier: MIT OR Apache-2.0
//! The path that a job would take, without running one.

use std::os::fd::BorrowedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nvme_csd_programs::{DEFLATE, DEFLATE_CHECK};

use super::file::JobFile;
use super::lanes::Lanes;
use super::source::Source;
use super::{Error, ErrorKind, Options, Reason, compress};

/// Why compressing to gzip between these open files would take a lesser path than peer-to-peer;
/// `None` if it would not. Each file comes with the name to use for it, and none is read or written.
///
/// The device is chosen as a job chooses it. A job can still do worse, if the device is busy, is too
/// small or fails. [`rehearse`] shows those too.
pub fn forecast<'a>(
    files: impl IntoIterator<Item = (&'a Path, BorrowedFd<'a>)>,
) -> Result<Option<Reason>, Error> {
    let files: Vec<_> = files.into_iter().map(hold).collect::<Result<_, _>>()?;
    let files: Vec<_> = files.iter().collect();
    let subject = files.first().map_or(Path::new(""), |file| file.name());
    let programs = [&DEFLATE, &DEFLATE_CHECK];
    let options = Options::default();
    Ok(Lanes::open(subject, &files, &programs, &options)?
        .close()
        .reason)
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
    let (source, to) = (Source::held(hold(src)?)?, hold(dst)?);
    let size = if is_scratch(&source.file)? {
        u32::MAX.into()
    } else {
        source.size()
    };
    compress::rehearse(&source, size, &to, is_scratch(&to)?)
}

fn hold((name, file): (&Path, BorrowedFd<'_>)) -> Result<JobFile, Error> {
    match file.try_clone_to_owned() {
        Ok(file) => Ok(JobFile::new(file.into(), name)),
        Err(cause) => Err(ErrorKind::io("open", cause).at(name)),
    }
}

fn is_scratch(file: &JobFile) -> Result<bool, Error> {
    let file = file.metadata()?;
    Ok(file.is_file() && file.nlink() == 0 && file.len() == 0)
}

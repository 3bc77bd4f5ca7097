// SPDX-License-Identifier: MIT OR Apache-2.0
//! The path that a job would take, without running one.

use std::os::fd::BorrowedFd;
use std::path::Path;

use nvme_csd_programs::{DEFLATE, DEFLATE_CHECK};

use super::file::JobFile;
use super::lanes::Lanes;
use super::{Error, ErrorKind, Options, Reason};

/// Why compressing to gzip between these open files would take a lesser path than peer-to-peer;
/// `None` if it would not. Each file comes with the name to use for it, and none is read or written.
///
/// The device is chosen as a job chooses it. A job can still do worse, if the device is busy or fails.
pub fn forecast<'a>(
    files: impl IntoIterator<Item = (&'a Path, BorrowedFd<'a>)>,
) -> Result<Option<Reason>, Error> {
    let hold = |(name, file): (&Path, BorrowedFd<'_>)| match file.try_clone_to_owned() {
        Ok(file) => Ok(JobFile::new(file.into(), name)),
        Err(cause) => Err(ErrorKind::io("open", cause).at(name)),
    };
    let files: Vec<_> = files.into_iter().map(hold).collect::<Result<_, _>>()?;
    let files: Vec<_> = files.iter().collect();
    let subject = files.first().map_or(Path::new(""), |file| file.name());
    let programs = [&DEFLATE, &DEFLATE_CHECK];
    let options = Options::default();
    Ok(Lanes::open(subject, &files, &programs, &options)?
        .close()
        .reason)
}

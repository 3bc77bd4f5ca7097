// SPDX-License-Identifier: MIT OR Apache-2.0
//! What every job from one file to another does before and after its own work.

use std::path::Path;
use std::time::Instant;

use nvme_csd_programs::Program;

use super::destination::{Content, Destination, Guard};
use super::file::JobFile;
use super::lanes::Lanes;
use super::source::Source;
use super::{Error, Options, Report};

/// Opens both files and the lanes for `programs`, and publishes the destination if `work`, which
/// gives its size, succeeds.
pub(super) fn run(
    [src, dst]: [&Path; 2],
    writes: Content,
    programs: &[&Program],
    options: &Options,
    work: impl FnOnce(&mut Lanes<'_>, &Source, &JobFile) -> Result<u64, Error>,
) -> Result<Report, Error> {
    let start = Instant::now();
    let source = Source::open(src)?;
    let guard = Guard {
        source: &source.metadata,
        writes,
        options,
    };
    let destination = Destination::create(dst, guard)?;
    let files = [&source.file, &destination.file];
    let mut lanes = Lanes::open(src, &files, programs, options.require)?;
    let outcome = work(&mut lanes, &source, &destination.file);
    let course = lanes.close();
    // A changing source also explains whatever else went wrong, such as a bad checksum.
    source.expect_unchanged()?;
    let bytes_out = outcome?;
    // A store that failed may have been longer than the one that redid it.
    if destination.file.metadata()?.len() > bytes_out {
        destination.file.truncate(bytes_out)?;
    }
    destination.publish()?;
    Ok(Report::new(start, source.size(), bytes_out, course))
}

#[cfg(test)]
mod tests;

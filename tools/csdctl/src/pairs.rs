// SPDX-License-Identifier: MIT OR Apache-2.0
//! Running a job on each pair of files, and reporting on it.

use std::path::Path;

use nvme_csd::job::{Error, Options, Report};

use crate::args::Pairs;
use crate::console::Console;
use crate::report;

/// Runs `job` on every pair in order, whether or not the one before failed.
pub fn run(
    pairs: &Pairs,
    console: &mut Console,
    job: impl Fn(&Path, &Path, &Options) -> Result<Report, Error>,
) {
    let mut options = pairs.common.options(pairs.force);
    let (files, _) = pairs.files.as_chunks();
    for [src, _] in files {
        options.protect(src);
    }
    for [src, dst] in files {
        match job(src, dst, &options) {
            Ok(report) => {
                options.protect(dst);
                report::finished(src, &report, console);
                if pairs.common.json {
                    let mut object = report::to_json(src, &report);
                    report::set_name(&mut object, "dst", dst);
                    console.print(object);
                }
            }
            Err(error) => report::failed(&error, console),
        }
    }
}

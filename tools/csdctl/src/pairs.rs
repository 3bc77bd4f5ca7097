// SPDX-License-Identifier: MIT OR Apache-2.0
//! Running a job on each pair of files, and reporting on it.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nvme_csd::job::{Error, Options, Report};
use serde_json::{Value, json};

use crate::args::Pairs;
use crate::console::Console;

/// Runs `job` on every pair in order, whether or not the one before failed.
pub fn run(
    pairs: &Pairs,
    console: &mut Console,
    job: impl Fn(&Path, &Path, &Options) -> Result<Report, Error>,
) {
    let mut options = Options::default();
    options.require = pairs.require.map(Into::into);
    options.force = pairs.force;
    let (files, _) = pairs.files.as_chunks();
    for [src, _] in files {
        options.protect(src);
    }
    for [src, dst] in files {
        match job(src, dst, &options) {
            Ok(report) => {
                console.jobs.finished(&report);
                options.protect(dst);
                if let Some(note) = report.note() {
                    console.note(format_args!("{src:?} {note}"));
                }
                if pairs.json {
                    console.print(to_json(src, dst, &report));
                }
            }
            Err(error) => {
                console.jobs.failed();
                console.fail(error);
            }
        }
    }
}

fn to_json(src: &Path, dst: &Path, report: &Report) -> Value {
    let mut object = json!({
        "bytes_in": report.bytes_in,
        "bytes_out": report.bytes_out,
        "seconds": report.elapsed.as_secs_f64(),
        "path": report.path().to_string(),
        "reason": report.reason.as_ref().map(ToString::to_string),
        "retries": report.retries.as_ref().map_or(0, |retries| retries.count),
        "fault": report.retries.as_ref().map(ToString::to_string),
    });
    for (key, name) in [("src", src), ("dst", dst)] {
        object[key] = json!(name.to_string_lossy());
        // A JSON string cannot hold such a name exactly.
        if name.to_str().is_none() {
            object[format!("{key}_bytes")] = json!(name.as_os_str().as_bytes());
        }
    }
    object
}

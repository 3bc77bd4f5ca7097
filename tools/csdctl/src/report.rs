// SPDX-License-Identifier: MIT OR Apache-2.0
//! What every job says when it ends.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nvme_csd::job::{Error, ErrorKind, Format, Loss, Reason, Report, Task};
use serde_json::{Value, json};

use crate::console::Console;

/// Each file can have attributes with names of its own.
const MAX_LOSS_KINDS: usize = 64;

/// Counts the job, and says so if it took a lesser path or met a fault.
pub fn finished(src: &Path, report: &Report, console: &mut Console) {
    console.jobs.finished(report);
    if let Some(note) = report.note() {
        console.note(format_args!("{src:?} {note}"));
    }
    losses(src, &report.losses, console);
}

/// Says what the copy of `file` lacks.
pub fn losses(file: &Path, losses: &[Loss], console: &Console) {
    for loss in losses {
        console.note(format_args!("{file:?}: {loss}"));
    }
}

/// Says so if `dst` was compressed to one format and is named like another.
pub fn misleading_suffix(task: &Task, dst: &Path, console: &Console) {
    let suffix = dst.extension().unwrap_or_default();
    let is_named = |format: &Format| {
        let of_tar = format!("t{}", format.extension());
        suffix.eq_ignore_ascii_case(format.extension()) || suffix.eq_ignore_ascii_case(of_tar)
    };
    if let (Task::Compress(how), Some(named)) = (task, Format::ALL.into_iter().find(is_named))
        && how.format != named
    {
        console.note(format_args!(
            "{dst:?} is {}, since the suffix does not select the format; for {named}, use --format {named}",
            how.format
        ));
    }
}

pub fn failed(error: &Error, console: &mut Console) {
    console.jobs.failed();
    match &error.kind {
        // As in `csdctl decompress -c a.gz | head`.
        ErrorKind::Io { cause, .. } if cause.kind() == io::ErrorKind::BrokenPipe => {
            console.fail_silently()
        }
        _ => console.fail(error),
    }
}

/// [`finished`] for jobs that may be thousands, so that each kind of reason is given only once.
#[derive(Default)]
pub struct Notes {
    /// The first job's reason, and how many more had one like it.
    kinds: Vec<(Reason, u64)>,
    /// The same for what destinations lack.
    losses: Vec<(Loss, u64)>,
}

impl Notes {
    pub fn finished(&mut self, src: &Path, report: &Report, console: &mut Console) {
        let mut report = report.clone();
        let lacks = std::mem::take(&mut report.losses);
        self.note_path(src, &report, console);
        for loss in lacks {
            if let Some((_, more)) = self.losses.iter_mut().find(|(kind, _)| *kind == loss) {
                *more += 1;
                continue;
            }
            losses(src, std::slice::from_ref(&loss), console);
            if self.losses.len() < MAX_LOSS_KINDS {
                self.losses.push((loss, 0));
            }
        }
    }

    fn note_path(&mut self, src: &Path, report: &Report, console: &mut Console) {
        if let (Some(reason), None) = (&report.reason, &report.retries) {
            if let Some((_, more)) = self.kinds.iter_mut().find(|(kind, _)| alike(kind, reason)) {
                *more += 1;
                return console.jobs.finished(report);
            }
            self.kinds.push((reason.clone(), 0));
        }
        finished(src, report, console);
    }

    pub fn sum_up(self, console: &Console) {
        for (reason, more) in self.kinds.iter().filter(|(_, more)| *more > 0) {
            let path = reason.path();
            console.note(format_args!(
                "{more} more took the {path} path for such a reason: {reason}"
            ));
        }
        for (loss, more) in self.losses.iter().filter(|(_, more)| *more > 0) {
            console.note(format_args!("for {more} more, {loss}"));
        }
    }
}

fn alike(a: &Reason, b: &Reason) -> bool {
    match (a, b) {
        (Reason::Staged { why: a, .. }, Reason::Staged { why: b, .. }) => a == b,
        (Reason::Foreign { .. }, Reason::Foreign { .. }) => true,
        (Reason::Salvage { .. }, Reason::Salvage { .. }) => true,
        (Reason::LongRecord { .. }, Reason::LongRecord { .. }) => true,
        _ => a == b,
    }
}

/// The fields that all jobs have.
pub fn to_json(src: &Path, report: &Report) -> Value {
    let mut object = json!({
        "bytes_in": report.bytes_in,
        "bytes_out": report.bytes_out,
        "seconds": report.elapsed.as_secs_f64(),
        "path": report.path().to_string(),
        "backend": report.backend.to_string(),
        "reason": report.reason.as_ref().map(ToString::to_string),
        "snapshot": report.snapshot,
        "retries": report.retries.as_ref().map_or(0, |retries| retries.count),
        "fault": report.retries.as_ref().map(ToString::to_string),
    });
    set_name(&mut object, "src", src);
    if !report.lost.is_empty() {
        object["lost"] = Value::from_iter(report.lost.iter().map(crate::decompress::lost_to_json));
    }
    object
}

pub fn set_name(object: &mut Value, key: &str, name: &Path) {
    set_bytes(object, key, name.as_os_str().as_bytes());
}

pub fn set_bytes(object: &mut Value, key: &str, bytes: &[u8]) {
    object[key] = json!(String::from_utf8_lossy(bytes));
    // A JSON string cannot hold such bytes exactly.
    if str::from_utf8(bytes).is_err() {
        object[format!("{key}_bytes")] = json!(bytes);
    }
}

// SPDX-License-Identifier: MIT OR Apache-2.0
//! Running a job on each pair of files, and reporting on it.

mod plan;
mod tree;

use std::path::Path;

use nvme_csd::job::{Error, ErrorKind, Options, Report, Task};
pub use plan::{DASH, Pairs, endpoint, is_kind};
use plan::{Plan, many_sources};
pub use tree::Tree;

use crate::console::Console;
use crate::report::{self, Notes};

/// Runs `task` on every pair, whether or not another failed. Fails only on wrong usage.
pub fn run(task: &Task, pairs: &Pairs, console: &mut Console) -> Result<(), String> {
    let mut options = pairs.writing.options(&pairs.common, pairs.force);
    (options.snapshot, options.no_sparse) = (pairs.snapshot.is_wanted(), pairs.no_sparse);
    match pairs.plan(task)? {
        Plan::InOrder(files) => in_order(task, &files, pairs.common.json, options, console),
        Plan::Derived => together(task, pairs, options, console),
    }
    Ok(())
}

fn in_order(
    task: &Task,
    files: &[[&Path; 2]],
    json: bool,
    mut options: Options,
    console: &mut Console,
) {
    let sources = || files.iter().map(|&[src, _]| src);
    sources()
        .filter(|&src| src != DASH)
        .for_each(|src| options.protect(src));
    if files.iter().any(|&[_, dst]| dst == DASH) {
        console.leave_stdout_to_data();
    }
    console.show_progress(sources(), &options);
    let mut misread = false;
    for &[src, dst] in files {
        match task.run(endpoint(src), endpoint(dst), &options) {
            Ok(report) => {
                if dst != DASH {
                    options.protect(dst);
                }
                report::finished(src, &report, console);
                print([src, dst], &report, json, console);
            }
            Err(error) => {
                misread |= suggests_a_list(&error, src, dst);
                report::failed(&error, console);
                if matches!(error.kind, ErrorKind::NotRegular) {
                    console
                        .note("to write to a pipe or a character device, redirect it and name -");
                }
            }
        }
    }
    if misread {
        let advice = many_sources(task);
        console.note(format_args!(
            "files were taken as pairs of SRC DST; {advice}"
        ));
    }
}

fn together(task: &Task, pairs: &Pairs, mut options: Options, console: &mut Console) {
    let tree = Tree::find(
        task,
        &pairs.files,
        pairs.recursive,
        pairs.target.as_deref(),
        console,
    );
    let sources = || tree.pairs.iter().map(|(src, _)| src.as_path());
    if pairs.force {
        sources().for_each(|src| options.protect(src));
    }
    console.show_progress(sources(), &options);
    let mut notes = Notes::default();
    task.run_all(&tree.pairs, &options, |index, outcome| {
        let (src, dst) = &tree.pairs[index];
        match outcome {
            Ok(report) => {
                notes.finished(src, &report, console);
                print([src, dst], &report, pairs.common.json, console);
            }
            Err(error) => report::failed(&error, console),
        }
    });
    notes.sum_up(console);
    tree.finish();
}

fn print([src, dst]: [&Path; 2], report: &Report, json: bool, console: &mut Console) {
    if json {
        let mut object = report::to_json(src, report);
        report::set_name(&mut object, "dst", dst);
        console.print(object);
    }
}

/// Whether a pair that failed looks like a part of a list of sources, or a source and a folder.
fn suggests_a_list(error: &Error, src: &Path, dst: &Path) -> bool {
    match error.kind {
        ErrorKind::LooksLikeInput { .. } | ErrorKind::Directory => true,
        ErrorKind::Exists => src.extension().is_some() && src.extension() == dst.extension(),
        _ => false,
    }
}

// SPDX-License-Identifier: MIT OR Apache-2.0
//! Running a job on each pair of files, and reporting on it.

mod mirror;
mod plan;
mod tree;

use std::cell::RefCell;
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::{fs, iter};

use mirror::Folder;
use nvme_csd::job::{Action, Endpoint, Error, ErrorKind, Options, Report, Task, Walk};
use plan::many_sources;
pub use plan::{DASH, Pairs, Plan, endpoint, is_kind};
pub use tree::sources;
use tree::{Found, Tree};

use crate::console::Console;
use crate::report::{self, Notes};

/// Runs `task` on every pair, whether or not another failed. Fails only on wrong usage.
pub fn run(task: &Task, pairs: &Pairs, console: &mut Console) -> Result<(), String> {
    run_with(task, pairs, pairs.options(), console)
}

/// The same for a task that has options of its own.
pub fn run_with(
    task: &Task,
    pairs: &Pairs,
    options: Options,
    console: &mut Console,
) -> Result<(), String> {
    match pairs.plan(task)? {
        Plan::InOrder(files) => {
            let job = |src, dst, options: &Options| task.run(src, dst, options);
            in_order(task, job, &files, pairs.common.json, options, console);
        }
        Plan::Derived => together(task, pairs, options, console),
    }
    Ok(())
}

/// Calls `job`, which does `task` or a variant of it, on one pair after another.
pub fn in_order(
    task: &Task,
    job: impl Fn(Endpoint, Endpoint, &Options) -> Result<Report, Error>,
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
        match job(endpoint(src), endpoint(dst), &options) {
            Ok(report) => {
                if dst != DASH {
                    options.protect(dst);
                }
                report::finished(src, &report, console);
                report::misleading_suffix(task, dst, console);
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
    let Some(mut tree) = Tree::new(task, pairs, console) else {
        return;
    };
    if pairs.force || pairs.update {
        protect_sources(pairs, &mut options);
    }
    let all = sources(task, &pairs.files, pairs.recursive, pairs.target.is_some());
    console.show_progress_through(all.flatten(), &options);

    let (mut notes, console) = (Notes::default(), RefCell::new(console));
    let found = iter::from_fn(|| tree.next(&mut console.borrow_mut()));
    let jobs = found.map(|found| {
        let (src, dst) = (found.src.clone(), found.dst.clone());
        (found, src, dst)
    });
    task.run_each(jobs, &options, |Found { src, dst, folder }, outcome| {
        let console = &mut **console.borrow_mut();
        match outcome {
            Ok(report) => {
                notes.finished(&src, &report, console);
                print([&src, &dst], &report, pairs.common.json, console);
            }
            Err(error) => report::failed(&error, console),
        }
        Folder::release(folder, console);
    });
    notes.sum_up(&console.borrow());
}

/// Keeps an output from replacing a source that the walk has not reached yet. Besides those that are
/// named, only the files of a tree that lies in some other tree's mirror, or in its own, are at risk.
fn protect_sources(pairs: &Pairs, options: &mut Options) {
    pairs.files.iter().for_each(|src| options.protect(src));
    let Some(target) = pairs.target.as_ref().filter(|_| pairs.recursive) else {
        return;
    };
    let trees = || pairs.files.iter().filter(|src| src.is_dir());
    let real = |name: &Path| fs::canonicalize(name).ok();
    let places = trees().filter_map(|src| real(&target.join(mirror::leaf(src))));
    let places: HashSet<_> = places.collect();
    let is_at_risk = |tree: PathBuf| {
        Some(&tree) == real(target).as_ref() || tree.ancestors().any(|it| places.contains(it))
    };
    for tree in trees().filter(|src| real(src).is_some_and(is_at_risk)) {
        let files = Walk::new(tree).files().flatten();
        files.for_each(|src| options.protect(src));
    }
}

fn print([src, dst]: [&Path; 2], report: &Report, json: bool, console: &mut Console) {
    crate::decompress::report_lost(src, &report.lost, console);
    if json && report.action != Action::Skipped {
        let mut object = report::to_json(src, report);
        report::set_name(&mut object, "dst", dst);
        if report.action == Action::Linked {
            object["linked"] = true.into();
        }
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

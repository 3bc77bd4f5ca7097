// SPDX-License-Identifier: MIT OR Apache-2.0
//! `csdctl doctor`. The verdict comes from a new proof of each route and a rehearsal of the job;
//! what sysfs says serves only to explain it.

mod advice;
mod candidate;
mod machine;
mod pci;
mod subject;

use std::os::fd::AsFd;
use std::path::PathBuf;

use clap::Args;
use nvme_csd::job::{self, DataPath, Reason};
use serde_json::{Value, json};

use crate::args::Require;
use crate::console::Console;
use crate::list::size;
use crate::sysfs::Controller;
use advice::Change;
use candidate::Candidate;
use machine::Machine;
use subject::Subject;

#[derive(Args)]
pub struct Arguments {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Exit with 1 if a job would take a lesser path
    #[arg(long, value_name = "PATH", requires = "src")]
    require: Option<Require>,
    /// A source: a file, a folder or a block device [default: every NVMe drive]
    #[arg(requires = "dst")]
    src: Option<PathBuf>,
    /// Its destination, which need not exist and is not touched
    dst: Option<PathBuf>,
}

pub fn run(arguments: &Arguments, console: &mut Console) {
    let pair = arguments.src.as_deref().zip(arguments.dst.as_deref());
    let subjects = match pair.map(Subject::pair) {
        Some(Ok(subjects)) => subjects,
        Some(Err(message)) => return console.fail(message),
        None => Subject::all_drives(),
    };
    // First, so that the rehearsal goes by the new proofs.
    let mut candidates = Candidate::all(&subjects);
    let files = subjects.iter();
    let files = files.filter_map(|it| Some((&*it.name, it.file.as_ref()?.as_fd())));
    let (reason, failure) = match (pair, &*files.collect::<Vec<_>>()) {
        (Some(_), &[src, dst]) => match job::rehearse(src, dst) {
            Ok(reason) => (reason, None),
            Err(failure) => match job::forecast([src, dst]) {
                Ok(reason) => (reason, Some(failure)),
                Err(error) => return console.fail(error),
            },
        },
        _ => (None, None),
    };
    if let Some(Reason::Staged { file, why, .. }) = &reason {
        let named = subjects
            .iter()
            .enumerate()
            .filter(|(_, it)| it.name == *file);
        let named: Vec<_> = named.map(|(index, _)| index).collect();
        candidates
            .iter_mut()
            .for_each(|it| it.overrule(&named, *why));
    }

    let machine = Machine::examine();
    let mut changes = advice::changes(&machine, &candidates, &subjects, reason.as_ref());
    changes.extend(failure.as_ref().map(advice::for_failure));
    let path = reason.as_ref().map_or(DataPath::P2p, Reason::path);
    let verdict = pair.map(|_| (path, reason));
    if arguments.json {
        console.print(to_json(verdict, &changes));
    } else {
        console.print(findings(&machine, &candidates, &subjects));
        console.print(conclusion(verdict, &changes));
    }
    match (arguments.require.map(DataPath::from), failure) {
        (Some(_), Some(failure)) => console.fail(failure),
        (Some(required), None) if path < required => {
            console.fail(format_args!("a job would take only the {path} path"));
        }
        _ => {}
    }
}

/// The path of a job on the pair, and its reason. There is none without a pair.
type Verdict = Option<(DataPath, Option<Reason>)>;

fn row(label: &str, value: impl AsRef<str>) -> String {
    format!("{label:<13}{}\n", value.as_ref())
}

fn findings(machine: &Machine, candidates: &[Candidate], subjects: &[Subject]) -> String {
    let mut text = row("kernel", machine.describe_kernel());
    text += &row("module", machine.describe_module());
    let mut leaves = Vec::new();
    for candidate in candidates {
        text += &row("device", candidate.describe());
        leaves.push((&candidate.chain, candidate.label()));
        let label = format!("lends its CMB to {}", candidate.controller.name());
        leaves.extend(candidate.lender().map(|chain| (chain, label)));
    }
    if candidates.is_empty() || !machine.module_loaded {
        for drive in Controller::all().iter().filter(|it| it.cmb_bytes() > 0) {
            let (name, size) = (drive.name(), size(drive.cmb_bytes()));
            let offer = format!("{name}: {size}, which 'csdctl copy' uses if both drives reach it");
            text += &row("CMB", offer);
        }
    }
    for (index, subject) in subjects.iter().enumerate() {
        text += &row(subject.role, subject.describe());
        for route in candidates.iter().filter_map(|it| it.describe_route(index)) {
            text += &row("", route);
        }
        let drives = subject.drives.iter();
        leaves.extend(drives.map(|(name, chain)| (chain, format!("{name}, {}", subject.role))));
    }
    let tree = pci::draw(&leaves);
    if !tree.is_empty() {
        text += &format!("\n{tree}");
    }
    text
}

fn conclusion(verdict: Verdict, changes: &[Change]) -> String {
    let mut text = String::new();
    if let Some((path, reason)) = verdict {
        text += &row("path", path.to_string());
        text.extend(reason.map(|reason| row("reason", reason.to_string())));
        text.push('\n');
    }
    if changes.is_empty() {
        return text + "Nothing needs to change.";
    }
    text += "What to change:";
    for Change { topic, advice } in changes {
        text += &format!("\n  {topic}: {advice}");
    }
    text
}

fn to_json(verdict: Verdict, changes: &[Change]) -> Value {
    let (path, reason) = verdict.unzip();
    let changes = changes.iter();
    let changes = changes.map(|it| json!({"topic": it.topic, "advice": it.advice}));
    json!({
        "path": path.map(|path| path.to_string()),
        "reason": reason.flatten().map(|reason| reason.to_string()),
        "changes": changes.collect::<Value>(),
    })
}

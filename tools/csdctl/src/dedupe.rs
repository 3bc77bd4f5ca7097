// SPDX-License-Identifier: MIT OR Apache-2.0
//! `csdctl dedupe`.

use std::path::PathBuf;

use clap::Args;
use indicatif::HumanBytes;
use nvme_csd::job::{self, Deduplicated, Deduplication, Name};

use crate::args::Common;
use crate::console::Console;
use crate::report;

#[derive(Args)]
pub struct Arguments {
    /// Only say what could be shared
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// The length of a block: a power of two from 4K to 4M
    #[arg(short, long, value_name = "N", default_value = "64K", value_parser = block_size)]
    block_size: u64,
    #[command(flatten)]
    common: Common,
    /// Files, and directories with all that is in them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
}

fn block_size(text: &str) -> Result<u64, &'static str> {
    let is_possible = |it: &u64| it.is_power_of_two() && Deduplication::BLOCK_BYTES.contains(it);
    let bytes = crate::args::size(text).filter(is_possible);
    bytes.ok_or("choose a power of two from 4K to 4M")
}

pub fn run(arguments: &Arguments, console: &mut Console) {
    let mut how = Deduplication::default();
    (how.block_bytes, how.dry_run) = (arguments.block_size, arguments.dry_run);
    let outcome = match job::dedupe(&arguments.paths, &how, &arguments.common.options(false)) {
        Ok(outcome) => outcome,
        Err(error) => return report::failed(&error, console),
    };
    outcome.errors.iter().for_each(|error| console.fail(error));
    if outcome.files == 0 && !outcome.errors.is_empty() {
        return console.jobs.failed();
    }
    let src = &arguments.paths[0];
    report::finished(src, &outcome.report, console);
    if let Some(first) = outcome.changed.first() {
        let others = match outcome.changed.len() - 1 {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        console.note(format_args!(
            "{}{others} changed or vanished meanwhile; another run may share more",
            Name(first)
        ));
    }
    if arguments.common.json {
        let mut object = report::to_json(src, &outcome.report);
        object["dry_run"] = how.dry_run.into();
        object["block_size"] = how.block_bytes.into();
        object["files"] = outcome.files.into();
        object["files_changed"] = outcome.changed.len().into();
        object["bytes_scanned"] = outcome.report.bytes_in.into();
        object["bytes_shared"] = outcome.bytes_shared.into();
        object["bytes_already_shared"] = outcome.bytes_already_shared.into();
        console.print(object);
    } else {
        console.print(summary(&outcome, how.dry_run));
    }
}

fn summary(outcome: &Deduplicated, dry_run: bool) -> String {
    let verb = if dry_run { "would share" } else { "shared" };
    let plural = if outcome.files == 1 { "" } else { "s" };
    format!(
        "scanned {} in {} file{plural}, {verb} {}; {} was shared already",
        HumanBytes(outcome.report.bytes_in),
        outcome.files,
        HumanBytes(outcome.bytes_shared),
        HumanBytes(outcome.bytes_already_shared),
    )
}

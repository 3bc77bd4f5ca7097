// SPDX-License-Identifier: MIT OR Apache-2.0
//! `csdctl ec`: its subcommands, and what they all say.

mod check;
mod code;

use std::path::{Path, PathBuf};

use clap::Subcommand;
use nvme_csd::job::Error;
use nvme_csd::job::ec::{Outcome, Set};
use serde_json::{Value, json};

use crate::args::Common;
use crate::console::Console;
use crate::report;

const ENCODE_EXAMPLES: &str = "\
Examples:
  csdctl ec encode -k 4 -m 2 disk.img /mnt/d[0-5]
  csdctl ec encode -k 4 -m 2 --compress lz4 /dev/nvme1n1 /mnt/d[0-5]
  tar -c data | csdctl ec encode -k 4 -m 2 --compress zstd --name night1 - /mnt/d[0-5]";

const DECODE_EXAMPLES: &str = "\
Examples:
  csdctl ec decode -o disk.img /mnt/d*/disk.img.*.shard
  csdctl ec decode -o - /mnt/d*/night1.*.shard | tar -x";

#[derive(Subcommand)]
pub enum Command {
    /// Write FILE as K + M shards, FILE.NN.shard, dealt over the DIRs in turn
    #[command(after_help = ENCODE_EXAMPLES)]
    Encode(code::Encode),
    /// Get the file back from its shards, and decompress it if encode compressed it
    #[command(after_help = DECODE_EXAMPLES)]
    Decode(code::Decode),
    /// Name each bad shard; exit with 3 if they can be repaired, and with 1 if not
    Verify(Given),
    /// Rebuild each damaged or missing shard
    Repair(check::Repair),
    /// Verify every set under the DIRs, and exit as verify would for the worst
    Scrub(check::Scrub),
}

#[derive(clap::Args)]
pub struct Given {
    #[command(flatten)]
    common: Common,
    /// The shards, in any order and under any names
    #[arg(required = true, value_name = "SHARD")]
    shards: Vec<PathBuf>,
}

pub fn run(command: &Command, console: &mut Console) {
    let done = match command {
        Command::Encode(arguments) => code::encode(arguments, console),
        Command::Decode(arguments) => code::decode(arguments, console),
        Command::Verify(given) => check::verify(given, console),
        Command::Repair(arguments) => check::repair(arguments, console),
        Command::Scrub(arguments) => return check::scrub(arguments, console),
    };
    if let Err(error) = done {
        report::failed(&error, console);
    }
}

impl Given {
    /// Runs a job on the shards. If it fails, the files that were of no use may be why.
    fn run(
        &self,
        console: &mut Console,
        job: impl FnOnce(&Set) -> Result<Outcome, Error>,
    ) -> Result<(Set, Outcome), Error> {
        let set = Set::open(&self.shards)?;
        let outcome = job(&set).inspect_err(|_| {
            let named = set.findings().iter();
            let named = named.filter(|finding| self.shards.contains(&finding.file));
            named.for_each(|finding| console.note(finding));
        })?;
        report::finished(set.name(), &outcome.report, console);
        Ok((set, outcome))
    }
}

fn warn_of_crowding(outcome: &Outcome, console: &Console) {
    for crowding in &outcome.crowding {
        console.note(format_args!("warning: {crowding}"));
    }
}

/// The fields that all the subcommands have.
fn to_json(src: &Path, outcome: &Outcome) -> Value {
    let findings = outcome.findings.iter().map(|finding| {
        let condition = finding.condition.to_string();
        let object =
            json!({"index": finding.index, "condition": condition, "detail": finding.detail});
        with_file(object, &finding.file)
    });
    let mut object = report::to_json(src, &outcome.report);
    object["findings"] = findings.collect();
    object["written"] = files_to_json(&outcome.written);
    object
}

fn files_to_json(files: &[PathBuf]) -> Value {
    files.iter().map(|it| with_file(json!({}), it)).collect()
}

fn with_file(mut object: Value, file: &Path) -> Value {
    report::set_name(&mut object, "file", file);
    object
}

// SPDX-License-Identifier: MIT OR Apache-2.0
//! `csdctl ec`.

use std::path::{Path, PathBuf};

use clap::error::ErrorKind;
use clap::{Subcommand, value_parser};
use nvme_csd::job::ec::{self, Finding, MAX_SHARDS, Outcome, Set};
use nvme_csd::job::{Error, Options};
use serde_json::{Value, json};

use crate::args::{Common, Writing};
use crate::console::Console;
use crate::report;

#[derive(Subcommand)]
pub enum Command {
    /// Write FILE as K + M shards, FILE.NN.shard, dealt over the DIRs in turn
    Encode {
        /// Data shards: any K shards give the file back
        #[arg(short, value_parser = value_parser!(u8).range(1..MAX_SHARDS as i64))]
        k: u8,
        /// Parity shards: any M shards may be lost
        #[arg(short, value_parser = value_parser!(u8).range(1..MAX_SHARDS as i64))]
        m: u8,
        /// Replace shards that exist
        #[arg(short, long)]
        force: bool,
        #[command(flatten)]
        writing: Writing,
        #[command(flatten)]
        common: Common,
        /// The file to encode
        file: PathBuf,
        /// Folders, best each on a drive of its own
        #[arg(required = true, value_name = "DIR")]
        folders: Vec<PathBuf>,
    },
    /// Get the file back from its shards
    Decode {
        /// Where the file goes
        #[arg(short, long, value_name = "OUT")]
        output: PathBuf,
        /// Replace an OUT that exists, unless it is a shard
        #[arg(short, long)]
        force: bool,
        #[command(flatten)]
        writing: Writing,
        #[command(flatten)]
        given: Given,
    },
    /// Name each bad shard; exit with 3 if they can be repaired, and with 1 if not
    Verify {
        #[command(flatten)]
        given: Given,
    },
    /// Rebuild each damaged or missing shard
    Repair {
        /// Write them to this folder, instead of in place
        #[arg(long, value_name = "DIR")]
        into: Option<PathBuf>,
        /// Replace another file that has the name of a rebuilt shard
        #[arg(short, long)]
        force: bool,
        #[command(flatten)]
        writing: Writing,
        #[command(flatten)]
        given: Given,
    },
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
        Command::Encode {
            k,
            m,
            force,
            writing,
            common,
            file,
            folders,
        } => {
            if usize::from(k + m) > MAX_SHARDS {
                let message = format!("-k and -m add up to {}; the most is {MAX_SHARDS}\n", k + m);
                clap::Error::raw(ErrorKind::ValueValidation, message).exit();
            }
            ec::encode(file, *k, *m, folders, &writing.options(common, *force)).map(|outcome| {
                let object = conclude(file, &outcome, console);
                common.json.then_some(object)
            })
        }
        Command::Decode {
            output,
            force,
            writing,
            given,
        } => decode(
            given,
            output,
            writing.options(&given.common, *force),
            console,
        ),
        Command::Verify { given } => verify(given, console),
        Command::Repair {
            into,
            force,
            writing,
            given,
        } => {
            let options = writing.options(&given.common, *force);
            repair(given, into.as_deref(), &options, console)
        }
    };
    match done {
        Ok(Some(object)) => console.print(object),
        Ok(None) => {}
        Err(error) => report::failed(&error, console),
    }
}

/// The object for `--json`, if that was asked for.
type Done = Result<Option<Value>, Error>;

fn decode(given: &Given, output: &Path, mut options: Options, console: &mut Console) -> Done {
    given.shards.iter().for_each(|shard| options.protect(shard));
    let (set, outcome) = on_set(given, console, |set| set.decode(output, &options))?;
    outcome
        .findings
        .iter()
        .for_each(|finding| console.note(finding));
    let mut object = conclude(set.name(), &outcome, console);
    report::set_name(&mut object, "dst", output);
    Ok(given.common.json.then_some(object))
}

fn verify(given: &Given, console: &mut Console) -> Done {
    let (set, outcome) = on_set(given, console, |set| {
        set.verify(&given.common.options(false))
    })?;
    let mut object = conclude(set.name(), &outcome, console);
    let name = set.name();
    let state = if let Some(shortage) = &outcome.shortage {
        console.fail(format_args!("{name:?}: {shortage}"));
        "lost"
    } else if outcome.findings.iter().any(Finding::needs_repair) {
        console.found_repairable_damage();
        "repairable"
    } else {
        "intact"
    };
    object["state"] = state.into();
    if !given.common.json {
        outcome
            .findings
            .iter()
            .for_each(|finding| console.print(finding));
        console.print(format_args!("{name:?} is {state}"));
    }
    Ok(given.common.json.then_some(object))
}

fn repair(given: &Given, into: Option<&Path>, options: &Options, console: &mut Console) -> Done {
    let (set, outcome) = on_set(given, console, |set| set.repair(into, options))?;
    let object = conclude(set.name(), &outcome, console);
    if !given.common.json {
        outcome
            .findings
            .iter()
            .for_each(|finding| console.print(finding));
        for name in &outcome.written {
            console.print(format_args!("rebuilt {name:?}"));
        }
    }
    Ok(given.common.json.then_some(object))
}

/// Runs a job on the given shards. If it fails, the files that were of no use may be why.
fn on_set(
    given: &Given,
    console: &Console,
    job: impl FnOnce(&Set) -> Result<Outcome, Error>,
) -> Result<(Set, Outcome), Error> {
    let set = Set::open(&given.shards)?;
    let outcome = job(&set).inspect_err(|_| {
        let named = set
            .findings()
            .iter()
            .filter(|f| given.shards.contains(&f.file));
        named.for_each(|finding| console.note(finding));
    })?;
    Ok((set, outcome))
}

/// Gives the notes and warnings that all four commands share, and their JSON.
fn conclude(src: &Path, outcome: &Outcome, console: &mut Console) -> Value {
    report::finished(src, &outcome.report, console);
    for crowding in &outcome.crowding {
        console.note(format_args!("warning: {crowding}"));
    }
    let with_file = |mut object: Value, file: &Path| {
        report::set_name(&mut object, "file", file);
        object
    };
    let findings = outcome.findings.iter().map(|finding| {
        let condition = finding.condition.to_string();
        let object =
            json!({"index": finding.index, "condition": condition, "detail": finding.detail});
        with_file(object, &finding.file)
    });
    let mut object = report::to_json(src, &outcome.report);
    object["findings"] = findings.collect();
    object["written"] = outcome
        .written
        .iter()
        .map(|file| with_file(json!({}), file))
        .collect();
    object
}

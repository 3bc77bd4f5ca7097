// SPDX-License-Identifier: MIT OR Apache-2.0
//! `csdctl ec verify`, `repair` and `scrub`.

use std::path::PathBuf;

use clap::Args;
use nvme_csd::job::ec::{self, Finding, Located, Outcome, Placement, Set};
use nvme_csd::job::{Error, ErrorKind, Name};
use serde_json::json;

use super::{Given, files_to_json, to_json, warn_of_crowding, with_file};
use crate::args::{Common, Writing};
use crate::console::Console;
use crate::report::{self, Notes};

#[derive(Args)]
pub struct Repair {
    /// Write them to this folder, instead of in place; if repeated, each goes to the drive that holds the fewest
    #[arg(long, value_name = "DIR")]
    into: Vec<PathBuf>,
    /// Replace another file that has the name of a rebuilt shard
    #[arg(short, long)]
    force: bool,
    #[command(flatten)]
    writing: Writing,
    #[command(flatten)]
    given: Given,
}

#[derive(Args)]
pub struct Scrub {
    /// Also rebuild each damaged or missing shard
    #[arg(long)]
    repair: bool,
    #[command(flatten)]
    writing: Writing,
    #[command(flatten)]
    common: Common,
    /// Folders to search, with all that is under them
    #[arg(required = true, value_name = "DIR")]
    folders: Vec<PathBuf>,
}

pub fn verify(given: &Given, console: &mut Console) -> Result<(), Error> {
    let (set, outcome) = given.run(console, |set| set.verify(&given.common.options(false)))?;
    let state = judge(&set, &outcome, console);
    if given.common.json {
        let others = set.others().iter().map(|other| {
            let mut object = json!({"given": other.given, "needed": other.needed});
            report::set_name(&mut object, "src", &other.name);
            with_file(object, &other.file)
        });
        let mut object = to_json(set.name(), &outcome);
        (object["state"], object["other_sets"]) = (state.into(), others.collect());
        console.print(object);
    } else {
        print_lines(&outcome, console);
        console.print(format_args!("{:?} is {state}", set.name()));
    }
    warn_of_others(&set, console);
    Ok(())
}

pub fn repair(arguments: &Repair, console: &mut Console) -> Result<(), Error> {
    let given = &arguments.given;
    let options = arguments.writing.options(&given.common, arguments.force);
    let placement = match &arguments.into[..] {
        [] => Placement::InPlace(Vec::new()),
        folders => Placement::Into(folders.to_vec()),
    };
    let job = |set: &Set| set.repair_after(set.verify(&options)?, &placement, &options);
    let (set, outcome) = match given.run(console, job) {
        Ok(done) => done,
        Err(error) => {
            report::failed(&error, console);
            if matches!(error.kind, ErrorKind::Exists) {
                console.note(
                    "if it is a shard of this set, name it with the others; to keep it, give \
                     another folder with --into",
                );
            }
            return Ok(());
        }
    };
    warn_of_crowding(&outcome, console);
    match given.common.json {
        true => console.print(to_json(set.name(), &outcome)),
        false => print_lines(&outcome, console),
    }
    warn_of_others(&set, console);
    Ok(())
}

pub fn scrub(arguments: &Scrub, console: &mut Console) {
    let found = ec::find(&arguments.folders);
    found.errors.iter().for_each(|error| console.fail(error));
    if found.sets.is_empty() {
        console.fail("no set was found; are the drives mounted?");
    }
    let mut notes = Notes::default();
    for located in &found.sets {
        if let Err(error) = scrub_set(arguments, located, &mut notes, console) {
            report::failed(&error, console);
            let first = &located.files[0];
            console.note(format_args!("the set of {} was not checked", Name(first)));
        }
    }
    notes.sum_up(console);
}

fn scrub_set(
    arguments: &Scrub,
    located: &Located,
    notes: &mut Notes,
    console: &mut Console,
) -> Result<(), Error> {
    let options = arguments.writing.options(&arguments.common, false);
    let set = Set::open(&located.files)?;
    let mut outcome = set.verify(&options)?;
    if arguments.repair && outcome.shortage.is_none() {
        let placement = Placement::InPlace(located.spare.clone());
        match set.repair_after(outcome.clone(), &placement, &options) {
            Ok(repaired) => outcome = repaired,
            Err(error) => {
                console.fail(error);
                let name = set.name();
                console.note(format_args!(
                    "{name:?} was not repaired; use csdctl ec repair"
                ));
            }
        }
    }
    notes.finished(set.name(), &outcome.report, console);
    warn_of_crowding(&outcome, console);
    let state = judge(&set, &outcome, console);
    if arguments.common.json {
        let mut object = to_json(set.name(), &outcome);
        (object["state"], object["shards"]) = (state.into(), files_to_json(&located.files));
        console.print(object);
    } else {
        print_lines(&outcome, console);
        // Several sets may have one name.
        let (name, first, more) = (set.name(), Name(&located.files[0]), located.files.len() - 1);
        console.print(format_args!(
            "{name:?} is {state} ({first} and {more} more)"
        ));
    }
    Ok(())
}

/// Gives the set's state, and makes that count for the exit status.
fn judge(set: &Set, outcome: &Outcome, console: &mut Console) -> &'static str {
    if let Some(shortage) = &outcome.shortage {
        console.fail(format_args!("{:?}: {shortage}", set.name()));
        "lost"
    } else if !outcome.written.is_empty() {
        "repaired"
    } else if outcome.findings.iter().any(Finding::needs_repair) {
        console.found_repairable_damage();
        "repairable"
    } else {
        "intact"
    }
}

fn print_lines(outcome: &Outcome, console: &mut Console) {
    outcome.findings.iter().for_each(|it| console.print(it));
    for name in &outcome.written {
        console.print(format_args!("rebuilt {name:?}"));
    }
}

fn warn_of_others(set: &Set, console: &Console) {
    for other in set.others() {
        let (name, file, given, needed) =
            (&other.name, Name(&other.file), other.given, other.needed);
        let too_few = match given < needed {
            true => format!(", and may be lost: it needs {needed} shards, and {given} were given"),
            false => String::new(),
        };
        console.note(format_args!(
            "warning: another set, {name:?} in {file}, was not checked{too_few}; csdctl ec scrub \
             checks every set"
        ));
    }
}

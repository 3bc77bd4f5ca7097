// SPDX-License-Identifier: MIT OR Apache-2.0
//! Checking a device against what this project relies on. `Documentation/vendors.md` lists the checks.
//!
//! There are three groups. `claims` only reads, through passthrough, so it also works on a device
//! that the module drives or has refused. `commands` changes state that a driver keeps track of, so
//! it needs the device to itself. The rest go through a backend, as a job does. None of them sends
//! any I/O command to a block namespace.

mod cases;
mod claims;
mod cmb;
mod commands;
mod contracts;
mod raw;
mod sample;
mod transfers;

use std::fmt;
use std::path::{Path, PathBuf};

use nvme_csd_programs::PROGRAMS;
use raw::Raw;

use super::{Options, Reason};
use crate::backend::{self, Backend, Needs, Profiles};
use crate::device::passthrough::{Found, is_module_loaded};
use crate::device::{self, Info, ProgramEntry};

/// One finished check.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Check {
    /// Its name in the manual, or the name of the program that it is about.
    pub name: String,
    /// How it ended.
    pub verdict: Verdict,
    /// What it found. After a failure, that is what it expected and what it got.
    pub detail: String,
}

/// How a check ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The device did all that was asked.
    Pass,
    /// It did not.
    Fail,
    /// It does not offer this, and need not.
    Absent,
    /// The check could not be run here.
    Skipped,
}

/// The detail of a check that passed, or why it did not.
type Outcome = Result<String, Miss>;

#[derive(Clone, Debug)]
enum Miss {
    Fail(String),
    Absent(String),
    Skipped(String),
}

/// Checks a device from [`discover`](crate::device::passthrough::discover), and calls `each` as each
/// check ends. Of `options` it uses only the profiles.
pub fn run(device: &Found, options: &Options, mut each: impl FnMut(Check)) {
    let mut report = |name: &str, outcome: Outcome| {
        let (verdict, detail) = match outcome {
            Ok(detail) => (Verdict::Pass, detail),
            Err(Miss::Fail(detail)) => (Verdict::Fail, detail),
            Err(Miss::Absent(detail)) => (Verdict::Absent, detail),
            Err(Miss::Skipped(detail)) => (Verdict::Skipped, detail),
        };
        let name = name.into();
        each(Check {
            name,
            verdict,
            detail,
        });
    };
    let driver = Driver::of(device);
    let raw = Raw::open(device, driver.as_ref().ok().map(|it| it.info.memory_nsid));
    for (name, check) in claims::CHECKS {
        report(name, raw.as_ref().map_err(Miss::clone).and_then(check));
    }
    commands::run(device, raw.as_ref(), &mut report);

    let driver = match driver {
        Ok(driver) => driver,
        Err(why) => {
            report("driver", Err(Miss::Fail(why)));
            let why = "transfers and programs need a driver".into();
            return report("programs", Err(Miss::Skipped(why)));
        }
    };
    report("driver", Ok(driver.describe()));
    report("transfers", driver.check(transfers::read_and_write));
    let fill = match raw.is_ok_and(|raw| claims::lacks_fill(&raw)) {
        true => Err(Miss::Absent("the host writes zeros instead".into())),
        false => driver.check(transfers::fill),
    };
    report("fill", fill);
    #[cfg(feature = "ebpf")]
    report("ebpf", driver.check(contracts::ebpf));
    driver.check_programs(&mut report);
    driver.check_profile(options, &mut report);
}

/// The way in which jobs reach the device.
struct Driver {
    node: PathBuf,
    info: Info,
    programs: Vec<ProgramEntry>,
}

impl Driver {
    fn of(device: &Found) -> Result<Self, String> {
        let named_after = |controller: &PathBuf| {
            let name = controller.file_name()?.to_str()?;
            Some(Path::new("/dev").join(name.replace("nvme", "nvme-csd")))
        };
        let bound = device::nodes().unwrap_or_default();
        let mut nodes = device.controllers.iter().filter_map(named_after);
        let node = match nodes.find(|node| bound.contains(node)) {
            Some(node) => node,
            None if is_module_loaded() => {
                return Err(
                    "expected the module to take the device, got no node; `dmesg` says why".into(),
                );
            }
            None => device.node().into(),
        };
        let backend = open(&node)?;
        Ok(Self {
            info: backend.info().cloned().ok_or("it is no device")?,
            programs: backend.programs().to_vec(),
            node,
        })
    }

    fn describe(&self) -> String {
        let kind = match device::passthrough::is_node(&self.node) {
            true => "passthrough",
            false => "the module",
        };
        format!("{kind}, on {}", self.node.display())
    }

    /// Each check gets new buffers, so that a reset during one does not fail all that follow.
    fn check(&self, check: impl FnOnce(&mut dyn Backend) -> Outcome) -> Outcome {
        check(&mut *open(&self.node)?)
    }

    fn check_programs(&self, report: &mut impl FnMut(&str, Outcome)) {
        let cases = std::cell::LazyCell::new(cases::all);
        for program in PROGRAMS {
            let outcome = match self.programs.iter().any(|it| it.id == Some(program.id)) {
                true => self.check(|backend| contracts::check(backend, program, &cases)),
                false => Err(Miss::Absent(format!("no program {:#018x}", program.id))),
            };
            report(program.name, outcome);
        }
    }

    fn check_profile(&self, options: &Options, report: &mut impl FnMut(&str, Outcome)) {
        let mut probes = Vec::new();
        let outcome = self.check(|backend| {
            let profiles = Profiles::load(&options.profiles);
            let profiles = profiles.map_err(|problem| super::Error::from(problem).to_string())?;
            let Some(profile) = profiles.matching(&self.info) else {
                let why = profiles.mismatch(&self.info);
                return Err(match options.profiles[..] {
                    [] => Miss::Absent(why),
                    _ => Miss::Fail(why),
                });
            };
            probes = profile.probe(backend);
            Ok(profile.file().to_string())
        });
        report("profile", outcome);
        for (role, outcome) in probes {
            let outcome = outcome.map(|()| "gives the CPU's answers".into());
            let outcome = outcome.map_err(|error| Miss::Fail(error.to_string()));
            report(&format!("profile:{role}"), outcome);
        }
    }
}

fn open(node: &Path) -> Result<Box<dyn Backend>, String> {
    backend::open(node, &Needs::default()).map_err(|reason| reason.to_string())
}

impl From<String> for Miss {
    fn from(why: String) -> Self {
        Self::Fail(why)
    }
}

/// For a refused allocation. What other jobs hold is no fault of the device.
impl From<Reason> for Miss {
    fn from(reason: Reason) -> Self {
        match reason {
            Reason::MemoryFull { .. } | Reason::UserLimit { .. } => {
                Self::Skipped("other jobs hold the local memory that it needs".into())
            }
            _ => Self::Fail(reason.to_string()),
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Pass => "pass",
            Self::Fail => "fail",
            Self::Absent => "absent",
            Self::Skipped => "skipped",
        })
    }
}

// SPDX-License-Identifier: MIT OR Apache-2.0
//! `csdctl selftest`.

use std::fs;
use std::path::{Path, PathBuf};

use clap::Args;
use nvme_csd::device::passthrough::{Found, discover};
use nvme_csd::job::Options;
use nvme_csd::job::selftest::{self, Verdict};
use serde_json::json;

use crate::args;
use crate::console::Console;
use crate::sysfs::{self, Controller};

#[derive(Args)]
pub struct Arguments {
    /// Print one JSON object a line for each check
    #[arg(long)]
    json: bool,
    /// Check the programs that this profile maps, in place of an installed one; repeatable
    #[arg(long, value_name = "FILE")]
    profile: Vec<PathBuf>,
    /// A node such as /dev/nvme2 or /dev/nvme-csd2, a link to one, or a serial number [default: all]
    device: Option<String>,
}

pub fn run(arguments: &Arguments, console: &mut Console) {
    let mut devices = discover();
    if let Some(name) = &arguments.device {
        devices.retain(|device| answers_to(device, name));
        if devices.is_empty() {
            let why = format!("no computational device has the node or serial number {name:?}");
            args::refuse("selftest", why);
        }
    } else if devices.is_empty() {
        console.fail("no NVMe controller has both a compute and a memory namespace");
    }
    let mut options = Options::default();
    options.profiles.clone_from(&arguments.profile);
    for device in &devices {
        test(device, &options, arguments.json, console);
    }
}

fn test(device: &Found, options: &Options, json: bool, console: &mut Console) {
    let controller = Controller::numbered(device.number);
    let (name, serial) = (controller.name(), controller.serial());
    if !json {
        let [model, firmware] =
            ["model", "firmware_rev"].map(|it| sysfs::read(controller.0.join(it)));
        // The device chose these words, and they go to a terminal.
        let words = format!("{model}, {serial}, firmware {firmware}");
        console.print(format_args!("{name}: {}", words.escape_debug()));
    }
    let mut verdicts = Vec::new();
    selftest::run(device, options, |check| {
        verdicts.push(check.verdict);
        if json {
            console.print(json!({
                "controller": name,
                "serial": serial,
                "check": check.name,
                "verdict": check.verdict.to_string(),
                "detail": check.detail,
            }));
        } else {
            let (verdict, name, detail) = (check.verdict, check.name, check.detail);
            console.print(format_args!("  {verdict:<8} {name:<16} {detail}"));
        }
    });
    let kinds = [
        Verdict::Pass,
        Verdict::Fail,
        Verdict::Absent,
        Verdict::Skipped,
    ];
    let counts = kinds.map(|kind| verdicts.iter().filter(|&&it| it == kind).count());
    let [passed, failed, absent, skipped] = counts;
    if !json {
        console.print(format_args!(
            "{name}: {passed} passed, {failed} failed, {absent} absent, {skipped} skipped"
        ));
    }
    if failed > 0 {
        console.fail_silently();
    }
}

/// Unlike `--device`, this also finds a device that no driver has taken.
fn answers_to(device: &Found, name: &str) -> bool {
    let controllers = Vec::from_iter(device.controllers.iter().cloned().map(Controller));
    let folder = Path::new(if name.contains('/') { "" } else { "/dev" });
    let path = folder.join(name);
    let path = fs::canonicalize(&path).unwrap_or(path);
    let mut namespaces = device.memory.iter().chain([&device.compute]);
    let is_named = |it: &Controller| {
        let is_serial = !name.is_empty() && it.serial() == name;
        is_serial || path == it.node() || path == Path::new("/dev").join(it.name())
    };
    namespaces.any(|it| it.node() == path) || controllers.iter().any(is_named)
}

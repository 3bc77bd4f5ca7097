// SPDX-License-Identifier: MIT OR Apache-2.0
//! `csdctl programs`.

use std::path::PathBuf;

use clap::Args;
use nvme_csd::device::ProgramEntry;
use nvme_csd::job::{self, Options, ProgramList, Reason};
use nvme_csd_programs::Program;
use serde_json::json;

use crate::args::device;
use crate::console::Console;

#[derive(Args)]
pub struct Arguments {
    /// Print one JSON object a line for each program
    #[arg(long)]
    json: bool,
    /// List only this device, by node, link or serial number; repeatable [default: all]
    #[arg(long, value_name = "DEVICE", value_parser = device::node)]
    device: Vec<PathBuf>,
}

pub fn run(arguments: &Arguments, console: &mut Console) {
    let mut options = Options::default();
    options.devices.clone_from(&arguments.device);
    let devices = job::programs(&options);
    if devices.is_empty() {
        console.note(Reason::NoDevice);
    }
    for device in devices {
        match device {
            Ok(device) if arguments.json => print_json(&device, console),
            Ok(device) => print_table(&device, console),
            Err(reason) => console.fail(reason),
        }
    }
}

fn print_json(device: &ProgramList, console: &mut Console) {
    for program in &device.programs {
        console.print(json!({
            "node": device.node.to_string_lossy(),
            "serial": device.info.serial,
            "index": program.index,
            "id": identifier(program),
            "type": program.kind,
            "name": name(program),
        }));
    }
}

fn print_table(device: &ProgramList, console: &mut Console) {
    let (node, info) = (device.node.display(), &device.info);
    console.print(format_args!("{node}: {}, {}", info.model, info.serial));
    console.print("  index  identifier          type  name");
    for program in &device.programs {
        let id = identifier(program).unwrap_or("-".into());
        let (index, kind, name) = (program.index, program.kind, name(program).unwrap_or("-"));
        console.print(format_args!("  {index:>5}  {id:<18}  {kind:#04x}  {name}"));
    }
}

/// As text, since many readers of JSON round a number of 64 bits.
fn identifier(program: &ProgramEntry) -> Option<String> {
    program.id.map(|id| format!("{id:#018x}"))
}

fn name(program: &ProgramEntry) -> Option<&'static str> {
    Program::find(program.id?).map(|ours| ours.name)
}

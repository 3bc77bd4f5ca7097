// SPDX-License-Identifier: MIT OR Apache-2.0
//! `csdctl list`.

use std::io;
use std::path::Path;

use nvme_csd::device::{self, Device, Info, ProgramType, passthrough};
use nvme_csd::job::{BackendKind, Reason};
use nvme_csd_programs::Program;
use serde_json::{Value, json};

use crate::console::Console;
use crate::sysfs::{Controller, Namespace};

pub fn run(json: bool, console: &mut Console) {
    let nodes = match device::all_nodes() {
        Ok(nodes) => nodes,
        Err(cause) => return console.fail(format_args!("/dev: cannot read: {cause}")),
    };
    if nodes.is_empty() {
        console.note(Reason::NoDevice);
    }
    for node in &nodes {
        match examine(node) {
            Ok(found) if json => console.print(to_json(node, &found)),
            Ok(found) => console.print(to_text(node, &found)),
            Err(cause) => console.fail(format_args!("{}: cannot open: {cause}", node.display())),
        }
    }
}

struct Found {
    info: Info,
    /// By name, where they have a known one.
    programs: Vec<String>,
    /// The kinds of program that it can be given.
    loadable: Vec<String>,
}

/// What a device says of itself through either backend, with its programs' identifiers and the
/// kinds of program that it can be given.
pub fn describe(node: &Path) -> io::Result<(Info, Vec<u64>, Vec<ProgramType>)> {
    if passthrough::is_node(node) {
        let device = passthrough::Device::open(node)?;
        let programs = device.programs().iter().filter_map(|program| program.id);
        return Ok((device.info()?, programs.collect(), device.program_types()?));
    }
    let device = Device::open(node)?;
    Ok((device.info()?, device.programs()?, device.program_types()?))
}

fn examine(node: &Path) -> io::Result<Found> {
    let (info, programs, types) = describe(node)?;
    let name = |id| Program::find(id).map_or_else(|| format!("{id:#018x}"), |p| p.name.into());
    Ok(Found {
        info,
        programs: programs.into_iter().map(name).collect(),
        loadable: types.iter().map(ToString::to_string).collect(),
    })
}

fn to_json(node: &Path, found: &Found) -> Value {
    let info = &found.info;
    let controller = Controller::numbered(info.controller);
    let namespaces = controller.namespaces().into_iter();
    let namespaces =
        namespaces.map(|it| json!({"nsid": it.nsid, "csi": it.csi, "kind": it.kind()}));
    json!({
        "node": node.to_string_lossy(),
        "backend": BackendKind::of(node).to_string(),
        "controller": format!("nvme{}", info.controller),
        "model": info.model,
        "serial": info.serial,
        "firmware": info.firmware,
        "transport": info.transport.to_string(),
        "address": Some(&info.address).filter(|address| !address.is_empty()),
        "target": controller.target(),
        "state": controller.state(),
        "namespaces": namespaces.collect::<Value>(),
        "compute_nsid": info.compute_nsid,
        "memory_nsid": info.memory_nsid,
        "memory_bytes": info.memory_bytes,
        "memory_free": info.memory_free,
        "cmb_bytes": info.cmb_bytes,
        "cmb_lender": info.lender,
        "cmb_total_bytes": controller.cmb_bytes(),
        "programs": found.programs,
        "program_types": found.loadable,
    })
}

fn to_text(node: &Path, found: &Found) -> String {
    let info = &found.info;
    let sysfs = Controller::numbered(info.controller);
    let describe = |it: &Namespace| match it.bytes {
        0 => format!("{} {}", it.nsid, it.kind()),
        bytes => format!("{} {} ({})", it.nsid, it.kind(), size(bytes)),
    };
    let namespaces: Vec<_> = sysfs.namespaces().iter().map(describe).collect();
    let (compute, memory) = (info.compute_nsid, info.memory_nsid);
    let cmb = match (&info.lender, sysfs.cmb_bytes(), info.cmb_bytes) {
        (Some(lender), ..) => format!("none of its own, so it borrows that of {lender}"),
        (None, 0, used) => size(used),
        (None, all, used) => format!("{}, {} of it used for staging", size(all), size(used)),
    };
    let (total, free) = (size(info.memory_bytes), size(info.memory_free));
    let place = sysfs.target();
    let place = place.unwrap_or_else(|| format!("{} {}", info.transport, info.address));
    let mut controller = format!("nvme{}, {}", info.controller, place.trim_end());
    if sysfs.state() != "live" {
        controller += &format!(", {}", sysfs.state());
    }
    let loadable = match found.loadable.as_slice() {
        [] => "nothing".into(),
        types => types.join(", "),
    };
    let rows = [
        ("backend", BackendKind::of(node).to_string()),
        ("controller", controller),
        ("model", info.model.clone()),
        ("serial", info.serial.clone()),
        ("firmware", info.firmware.clone()),
        ("namespaces", namespaces.join(", ")),
        ("in use", format!("compute {compute}, memory {memory}")),
        ("memory", format!("{total}, {free} free")),
        ("CMB", cmb),
        ("programs", found.programs.join(", ")),
        ("can load", loadable),
    ];
    let rows = rows.map(|(label, value)| format!("  {label:<12}{}", value.trim_end()));
    format!("{}\n{}", node.display(), rows.join("\n"))
}

pub fn size(bytes: u64) -> String {
    match bytes {
        0 => "none".into(),
        1..0x10_0000 => format!("{} KiB", bytes >> 10),
        _ => format!("{} MiB", bytes >> 20),
    }
}

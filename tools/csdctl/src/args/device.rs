// SPDX-License-Identifier: MIT OR Apache-2.0
//! The names that `--device` takes.

use std::fs;
use std::path::{Path, PathBuf};

use nvme_csd::device::{self, passthrough};

use crate::sysfs::Controller;

/// The node that `name` leads to, with or without `/dev`, or else the one with that serial number.
pub fn node(name: &str) -> Result<PathBuf, String> {
    let nodes = device::all_nodes().unwrap_or_default();
    let folder = Path::new(if name.contains('/') { "" } else { "/dev" });
    match fs::canonicalize(folder.join(name)) {
        Ok(node) if nodes.contains(&node) => Ok(node),
        _ => {
            let all = Controller::all().into_iter();
            let all = all.map(|controller| (controller.node(), controller.serial()));
            let generic = passthrough::discover().into_iter();
            let generic = generic.map(|it| {
                (
                    it.node().to_owned(),
                    Controller::numbered(it.number).serial(),
                )
            });
            by_serial(
                name,
                all.chain(generic).filter(|(node, _)| nodes.contains(node)),
            )
        }
    }
}

/// Two vendors can use one serial number, and the two ports of a drive do.
fn by_serial(
    serial: &str,
    devices: impl IntoIterator<Item = (PathBuf, String)>,
) -> Result<PathBuf, String> {
    let devices = devices.into_iter();
    let found = devices.filter(|(_, other)| !serial.is_empty() && other == serial);
    let nodes: Vec<_> = found.map(|(node, _)| node).collect();
    match &nodes[..] {
        [] => {
            Err("no computational device has this node or serial number: see `csdctl list`".into())
        }
        [node] => Ok(node.clone()),
        _ => {
            let names: Vec<_> = nodes.iter().map(|it| it.display().to_string()).collect();
            let names = names.join(" and ");
            Err(format!(
                "{names} have this serial number: name a node instead"
            ))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::by_serial;

    #[test]
    fn a_serial_number_must_be_whole_and_belong_to_one_device() {
        let devices = [("a", "S1"), ("b", "S10"), ("c", "S10"), ("d", "")];
        let find = |serial| by_serial(serial, devices.map(|(a, b)| (a.into(), b.into())));
        assert_eq!(find("S1"), Ok("a".into()));
        assert!(find("S10").unwrap_err().starts_with("b and c have"));
        for unknown in ["S", ""] {
            assert!(find(unknown).unwrap_err().starts_with("no computational"));
        }
    }
}

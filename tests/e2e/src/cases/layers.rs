// SPDX-License-Identifier: MIT OR Apache-2.0
//! The client's imports go down its layers, as `Documentation/architecture.md` lists them.

use anyhow::Result;
use nvme_csd_harness::command::Run;
use nvme_csd_harness::{checkout, cmd};

use crate::registry::tests;

tests! {
    no_layer_of_the_client_imports_from_one_above_it: [HOST],
}

const LAYERS: [&str; 12] = [
    "job", "pipeline", "backend", "io", "error", "options", "report", "peer", "reflink",
    "blkzoned", "device", "lib",
];

fn no_layer_of_the_client_imports_from_one_above_it() -> Result<()> {
    // Code only, and not its tests, which may borrow a scratch directory from `io`.
    let mut grep = cmd!("grep", "-rP", "--exclude=tests.rs", r"^[^/]*\bcrate::");
    let lines = grep
        .current_dir(checkout::path("tools/client/src"))
        .text()?;
    let level = |path: &str| {
        let name = path.split(|c: char| !c.is_alphabetic()).next();
        let level = LAYERS.iter().position(|&layer| Some(layer) == name);
        level.unwrap_or_else(|| panic!("no layer is known for {path}"))
    };
    for line in lines.lines() {
        let is_upward = |import: &str| level(import) < level(line);
        assert!(!line.split("crate::").skip(1).any(is_upward), "{line}");
    }
    Ok(())
}

// SPDX-License-Identifier: MIT OR Apache-2.0
//! `csdctl stats` and the tracepoints.

use std::fs;

use anyhow::Result;
use nvme_csd_harness::cmd;
use nvme_csd_harness::command::Run;
use serde_json::Value;

use crate::registry::tests;
use crate::support::csdctl::{PACKED, PLAIN, best_path, compress};
use crate::support::data::text;
use crate::support::machine::{self, Controller};
use crate::support::trace;

tests! {
    stats_count_each_job_by_its_path_and_reason: [STANDARD],
    prometheus_lines_agree_with_json_and_stand_in_families: [QEMU_SSD],
    each_operation_is_traced_when_submitted_and_when_complete: [STANDARD, DEBUG],
}

const BYTES: usize = 100_000;

fn stats_count_each_job_by_its_path_and_reason() -> Result<()> {
    machine::unload_module()?;
    assert_eq!(cmd!("csdctl", "stats").attempt()?.status.code(), Some(1));
    machine::load_module()?;

    fs::write(PLAIN, text(BYTES)?)?;
    compress(PLAIN, PACKED)?;
    cmd!("nvme", "reset", Controller::csd()?.nvme_node()).bytes()?;
    cmd!("csdctl", "compress", PLAIN, "/tmp/staged.gz").succeed()?;
    assert!(
        !cmd!("csdctl", "compress", "/tmp/missing", "/tmp/x")
            .attempt()?
            .status
            .success()
    );

    let stats: Value = cmd!("csdctl", "stats", "--json").json()?;
    let packed = fs::metadata(PACKED)?.len() as usize;
    let device = Controller::csd()?.csd_node().replace("/dev/", "/devices/");
    for (pointer, expected) in [
        ("/jobs/p2p".into(), 1),
        ("/jobs/host-memory".into(), 1),
        ("/jobs/cpu".into(), 0),
        ("/job_bytes/p2p".into(), BYTES),
        ("/job_fallbacks/filesystem".into(), 1),
        ("/job_errors".into(), 1),
        (format!("{device}/file_bytes/p2p"), 2 * BYTES + packed),
        (format!("{device}/file_bytes/host-memory"), packed),
        (format!("{device}/staged/filesystem"), 1),
        (format!("{device}/operations/device-error"), 0),
        (format!("{device}/resets"), 1),
    ] {
        assert_eq!(
            stats.pointer(&pointer),
            Some(&expected.into()),
            "{pointer} in {stats}"
        );
    }
    let table = cmd!("csdctl", "stats").text()?;
    assert!(
        table.contains("1 p2p, 1 host-memory") && table.contains("1 filesystem"),
        "{table}"
    );
    Ok(())
}

fn prometheus_lines_agree_with_json_and_stand_in_families() -> Result<()> {
    fs::write(PLAIN, text(BYTES)?)?;
    compress(PLAIN, PACKED)?;
    let stats: Value = cmd!("csdctl", "stats", "--json").json()?;
    let (mut families, mut total) = (Vec::new(), 0);
    for line in cmd!("csdctl", "stats", "--prometheus").text()?.lines() {
        if let Some(family) = line.strip_prefix("# TYPE ") {
            let family = family.strip_suffix(" counter").unwrap().to_owned();
            assert!(!families.contains(&family), "{family} is declared twice");
            families.push(family);
        } else if !line.starts_with("# HELP ") {
            let family = families.last().unwrap();
            let (labels, count) = line.strip_prefix(family).unwrap().rsplit_once(' ').unwrap();
            let name = family
                .strip_prefix("nvme_csd_")
                .unwrap()
                .strip_suffix("_total")
                .unwrap();
            let mut values = labels.split('"').skip(1).step_by(2);
            let scope = match labels.starts_with("{device=") {
                true => &stats["devices"][values.next().unwrap()],
                false => &stats,
            };
            let count: u64 = count.parse()?;
            assert_eq!(
                *values.fold(&scope[name], |json, value| &json[value]),
                count,
                "{line}"
            );
            total += count;
        }
    }
    assert_eq!(families.len(), 12);
    assert!(total > BYTES as u64);
    Ok(())
}

fn each_operation_is_traced_when_submitted_and_when_complete() -> Result<()> {
    fs::write(PLAIN, text(BYTES)?)?;
    let trace = trace::during("nvme_csd", || compress(PLAIN, PACKED))?;

    // The controller, the operation's address and its kind.
    let events = |event: &str| -> Vec<Vec<&str>> {
        let lines = trace.lines().filter_map(|line| line.split_once(event));
        lines
            .map(|(_, fields)| fields.split(' ').take(3).collect())
            .collect()
    };
    let submitted = events("nvme_csd_submit: ");
    assert!(
        submitted.iter().map(|fields| fields[2]).eq([
            "load_file",
            "execute",
            "execute",
            "store_file"
        ]),
        "{trace}"
    );
    assert_eq!(events("nvme_csd_complete: "), submitted);
    assert!(
        trace.contains(&format!(
            "load_file outcome=done result={BYTES} path={}",
            best_path()
        )),
        "{trace}"
    );
    Ok(())
}

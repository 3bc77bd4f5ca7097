// SPDX-License-Identifier: MIT OR Apache-2.0
//! `csdctl selftest` passes an honest device, and fails one that lies or misbehaves.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result, ensure};
use nvme_csd_harness::cmd;
use nvme_csd_harness::command::{Run, stderr};
use nvme_csd_programs::PROGRAMS;
use serde_json::Value;

use crate::registry::tests;
use crate::support::csdctl::round_trip;
use crate::support::data::random;
use crate::support::faults::{arm, clear, unload_when_idle};
use crate::support::machine::{Controller, csd_nodes, load_module};

tests! {
    an_honest_device_passes_and_no_block_is_written: [ODD_LIMITS],
    the_plain_device_passes_without_our_programs: [PLAIN],
    each_lie_is_caught: [STANDARD],
    wrong_outputs_and_lost_transfers_are_caught: [ODD_LIMITS],
}

const SHIPPED: &str = include_str!("../../../../tools/profiles/plain.toml");
/// The checks that cannot run beside the module.
const EXCLUSIVE: [&str; 3] = ["activation", "addressing", "range-sets"];

/// Each check's verdict and detail.
#[derive(Debug)]
struct Checks(BTreeMap<String, (String, String)>);

impl Checks {
    fn run(arguments: &[&str]) -> Result<Self> {
        let output = cmd!("csdctl", "selftest", "--json")
            .args(arguments)
            .attempt()?;
        let mut checks = Self(BTreeMap::new());
        for line in str::from_utf8(&output.stdout)?.lines() {
            let object: Value = serde_json::from_str(line)?;
            let field = |name| object[name].as_str().map(String::from).context(name);
            checks
                .0
                .insert(field("check")?, (field("verdict")?, field("detail")?));
        }
        let status = i32::from(!checks.that("fail").is_empty());
        ensure!(
            output.status.code() == Some(status),
            "{checks:?} {}",
            stderr(&output)
        );
        Ok(checks)
    }

    fn that(&self, verdict: &str) -> Vec<&str> {
        let all = self.0.iter().filter(|(_, (it, _))| it == verdict);
        all.map(|(name, _)| name.as_str()).collect()
    }

    /// Every other check must pass.
    fn expect(&self, absent: &[&str], skipped: &[&str]) {
        let mut absent = absent.to_vec();
        absent.sort();
        let found = ["fail", "absent", "skipped"].map(|verdict| self.that(verdict));
        assert_eq!(found, [&[], &absent[..], skipped], "{self:?}");
    }

    fn expect_failure(&self, check: &str, words: &str) -> Result<()> {
        let (verdict, detail) = self.0.get(check).context("no such check")?;
        ensure!(
            verdict == "fail" && detail.contains(words),
            "{check}: {self:?}"
        );
        Ok(())
    }
}

/// After another test's bus reset, only a job of the module enables the CMB again.
fn enable_the_cmb() -> Result<()> {
    round_trip(&random(8192)).map(drop)
}

fn an_honest_device_passes_and_no_block_is_written() -> Result<()> {
    enable_the_cmb()?;
    let controller = Controller::csd()?;
    let absent: &[_] = match controller.is_remote() {
        true => &["cmb", "profile"],
        false => &["profile"],
    };
    cmd!("sync").succeed()?;
    let armed = arm("fail --at write --on CSD0 --every 1")?;
    let checks = Checks::run(&[&controller.csd_node()])?;
    checks.expect(absent, &EXCLUSIVE);
    assert!(
        PROGRAMS
            .iter()
            .all(|it| checks.that("pass").contains(&it.name))
    );
    unload_when_idle()?;
    Checks::run(&["CSD0"])?.expect(absent, &[]);

    assert!(!armed.has_struck()?);
    let disk = "of=/dev/disk/CSD0-1";
    cmd!(
        "dd",
        "if=/dev/zero",
        disk,
        "bs=4096",
        "count=1",
        "oflag=direct"
    )
    .attempt()?;
    assert!(armed.has_struck()?, "a write would have gone unnoticed");
    clear()
}

fn the_plain_device_passes_without_our_programs() -> Result<()> {
    let mut absent = Vec::from_iter(PROGRAMS.iter().map(|program| program.name));
    absent.extend(["ebpf", "fill"]);
    absent.extend(Controller::csd()?.is_remote().then_some("cmb"));
    fs::write("/tmp/plain.toml", SHIPPED)?;
    let shipped = ["--profile", "/tmp/plain.toml"];
    let checks = Checks::run(&shipped)?;
    checks.expect(&absent, &EXCLUSIVE);
    for role in ["profile:deflate", "profile:inflate", "profile:crc32"] {
        assert!(checks.that("pass").contains(&role), "{checks:?}");
    }
    unload_when_idle()?;
    Checks::run(&shipped)?.expect(&absent, &[]);

    // Index 1 is FNV-1a.
    let profile = "[drive]\nmodel = \"Plain CSD\"\n[crc32]\nindex = 1\nranges = [\"input\"]\n\
                   cparam1 = \"input-bytes\"\nresult = \"crc\"\n";
    fs::write("/tmp/wrong.toml", profile)?;
    Checks::run(&["--profile", "/tmp/wrong.toml"])?.expect_failure("profile:crc32", "wrong.toml")
}

fn each_lie_is_caught() -> Result<()> {
    let node = Controller::csd()?.nvme_node();
    unload_when_idle()?;
    for (lie, check, words) in [
        ("huge-unit", "limits", "got 2^65535"),
        ("no-memory", "memory-size", "got 0 bytes"),
        ("more-memory", "memory-size", "got Invalid Field"),
        (
            "huge-memory",
            "memory-size",
            "got 18446744073709551615 bytes",
        ),
        ("no-programs", "program-list", "got 0"),
        ("more-programs", "program-list", "got Invalid Field"),
        ("huge-programs", "program-list", "got 4294967295"),
        ("all-reachable", "reachability", "as in log 1Ah"),
    ] {
        arm(&format!("lie {lie}"))?;
        let checks = Checks::run(&[&node]);
        clear()?;
        checks?.expect_failure(check, words).context(lie)?;
    }

    // The module refuses this one, so that it has no node.
    arm("lie more-memory")?;
    load_module()?;
    let (checks, nodes) = (Checks::run(&[]), csd_nodes()?);
    clear()?;
    unload_when_idle()?;
    assert!(nodes.is_empty());
    let checks = checks?;
    checks.expect_failure("memory-size", "NSZE")?;
    checks.expect_failure("driver", "dmesg")
}

fn wrong_outputs_and_lost_transfers_are_caught() -> Result<()> {
    enable_the_cmb()?;
    arm("corrupt --every 1")?;
    arm("drop --at command --every 1")?;
    let checks = Checks::run(&[]);
    clear()?;
    let checks = checks?;
    let names = PROGRAMS.iter().map(|program| program.name);
    let mut names = names.chain(["ebpf", "cmb"]);
    names.try_for_each(|name| checks.expect_failure(name, "expected"))
}

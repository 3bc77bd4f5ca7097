// SPDX-License-Identifier: MIT OR Apache-2.0
//! A device across the network works with the kernel's nvme-tcp and nvme-cli as they are.

use std::fs;

use anyhow::{Context, Result, ensure};
use nvme_csd_harness::command::{Run, stderr};
use nvme_csd_harness::{cmd, counters};
use serde_json::Value;

use crate::registry::tests;
use crate::support::csdctl::round_trip;
use crate::support::data::{MIB, random};
use crate::support::fabric::{self, nqn, nvme};
use crate::support::faults::Bench;
use crate::support::machine::{Controller, csd_nodes, wait_until};
use crate::support::workload::Kind::{Compress, Copy, Decode, Decompress, Encode, Hash};
use crate::support::workload::{Input, SEVERAL_UNITS};

tests! {
    the_module_follows_a_plain_connect_and_disconnect: [TCP],
    a_host_that_is_not_listed_gets_nothing: [TCP],
    fio_verifies_a_block_namespace_with_and_without_digests: [TCP],
    every_job_crosses_the_network_and_says_why: [TCP],
    list_and_doctor_say_where_the_device_is: [TCP],
}

const SERIAL: &str = "CSD0";

fn the_module_follows_a_plain_connect_and_disconnect() -> Result<()> {
    let bench = Bench::new()?;
    bench.slot.remove()?;
    wait_until("the node is gone", || Ok(csd_nodes()?.is_empty()))?;

    let log: Value = nvme("discover").args(["-o", "json"]).json()?;
    let [record] = log["records"].as_array().context("no records")?.as_slice() else {
        anyhow::bail!("expected one record in {log}");
    };
    let found = ["trtype", "traddr", "trsvcid", "subnqn"].map(|name| &record[name]);
    assert_eq!(found, ["tcp", "10.0.2.2", "4420", &nqn(SERIAL)]);

    nvme("connect").args(["-n", &nqn(SERIAL)]).succeed()?;
    bench.slot.wait_for_node(true)?;
    assert_eq!(csd_nodes()?, [Controller::csd()?.csd_node()]);
    wait_until("nvme list shows the three block namespaces", || {
        let list = cmd!("nvme", "list").succeed()?.stdout;
        Ok(String::from_utf8(list)?.matches(SERIAL).count() == 3)
    })?;
    round_trip(&random(4097))?;
    bench.slot.replug()
}

fn a_host_that_is_not_listed_gets_nothing() -> Result<()> {
    let stranger = [
        "--hostnqn=nqn.2026-01.invalid.nvme-csd:stranger",
        "--hostid=c5d0c5d0-0000-4000-8000-000000000002",
    ];
    let mut connect = nvme("connect");
    connect.args(["-n", &nqn(SERIAL)]);
    for mut command in [nvme("discover"), connect] {
        cmd!("dmesg", "--clear").succeed()?;
        let output = command.args(stranger).attempt()?;
        let log = cmd!("dmesg").text()?;
        assert!(
            !output.status.success() && log.contains("is not allowed"),
            "{}{log}",
            stderr(&output)
        );
    }
    Ok(())
}

fn fio_verifies_a_block_namespace_with_and_without_digests() -> Result<()> {
    let bench = Bench::new()?;
    for (seed, digests) in [(1, &["--hdr-digest", "--data-digest"][..]), (2, &[])] {
        bench.slot.remove()?;
        fabric::connect(SERIAL, digests)?;
        // On two queues, in sizes that fit a capsule and sizes that take several PDUs.
        let mut fio = cmd!("fio", "--name=verify", "--filename=/dev/disk/CSD0-1");
        fio.args(["--thread", "--numjobs=2", "--cpus_allowed=0,1"])
            .args(["--cpus_allowed_policy=split", "--offset_increment=16M"])
            .args(["--ioengine=libaio", "--direct=1", "--iodepth=16"])
            .args(["--rw=write", "--size=16M", &format!("--randseed={seed}")])
            .arg("--bssplit=512/20:4k/25:16k/20:20k/15:256k/15:2560k/5")
            .args([
                "--verify=crc32c",
                "--verify_fatal=1",
                "--verify_state_save=0",
            ]);
        let (_, moved) = counters::during(|| fio.succeed())?;
        ensure!(moved.net_bytes > 48 * MIB as u64, "{moved:?}");
        bench.slot.wait_for_node(true)?;
        round_trip(&random(MIB + 1))?;
    }
    Ok(())
}

fn every_job_crosses_the_network_and_says_why() -> Result<()> {
    let input = Input::new(SEVERAL_UNITS)?;
    for kind in [Compress, Decompress, Encode, Decode, Hash, Copy] {
        let before = counters::read()?;
        let report = input.run(kind, "/mnt/dst", &[])?.expect_done()?;
        let crossed = counters::read()?.net_bytes - before.net_bytes;
        let reason = report.reason.as_deref().unwrap_or_default();
        ensure!(
            report.path == "host-memory" && reason.contains("on a fabric"),
            "{kind:?}: {report:?}"
        );
        ensure!(crossed >= SEVERAL_UNITS as u64, "{kind:?} moved {crossed}");
    }
    let stats: Value = cmd!("csdctl", "stats", "--json").json()?;
    ensure!(
        stats["job_fallbacks"]["fabrics"].as_u64() >= Some(6),
        "{stats}"
    );
    Ok(())
}

fn list_and_doctor_say_where_the_device_is() -> Result<()> {
    let device: Value = cmd!("csdctl", "list", "--json").json()?;
    let found = ["transport", "target", "state"].map(|name| &device[name]);
    assert_eq!(found, ["fabrics", "tcp 10.0.2.2:4420", "live"], "{device}");
    let table = cmd!("csdctl", "list").text()?;
    assert!(table.contains("tcp 10.0.2.2:4420"), "{table}");

    fs::write("/mnt/src/file", "data")?;
    let report = cmd!("csdctl", "doctor", "/mnt/src/file", "/mnt/dst").attempt()?;
    let report = String::from_utf8(report.stdout)?;
    for words in ["tcp 10.0.2.2:4420", "host-memory", "on a fabric"] {
        assert!(report.contains(words), "{report}");
    }
    let own = ["/dev/disk/CSD0-1", "/dev/disk/CSD0-4"];
    let report: Value = cmd!("csdctl", "doctor", "--json").args(own).json()?;
    assert_eq!(report["path"], "p2p", "{report}");
    assert!(!report.to_string().contains("fabric"), "{report}");
    Ok(())
}

// SPDX-License-Identifier: MIT OR Apache-2.0
//! `csdctl doctor` gives the path and the reason that `compress` then gives, and says what to change.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, chown};

use anyhow::{Context, Result};
use nvme_csd_harness::cmd;
use nvme_csd_harness::command::Run;
use serde_json::{Value, json};

use crate::registry::tests;
use crate::support::csdctl::{PACKED, PLAIN, expect_gunzip, expect_refusal};
use crate::support::data::{MIB, names, text};
use crate::support::doctor::expect_true_verdict;
use crate::support::faults::{arm, clear};
use crate::support::machine::{self, Controller};

tests! {
    the_verdict_is_the_path_of_the_job: [
        STANDARD, DEBUG, LEAKS, QEMU_SSD, ODD_LIMITS, NO_CMB, LENDER, NO_ROUTE, CASCADE, SIX_SSDS,
        TCP, NEAR_AND_FAR, SERVER, IOMMU_BRIDGE, FALSE_ROUTE
    ],
    a_route_that_loses_data_is_named: [STANDARD],
    each_file_is_judged_in_its_own_direction: [SERVER],
    a_job_that_would_fail_still_gets_an_answer: [STANDARD],
    a_good_pair_needs_no_change_and_is_not_touched: [STANDARD, QEMU_SSD],
    the_tree_is_the_one_that_lspci_shows: [STANDARD, NO_ROUTE],
    tmpfs_is_named: [STANDARD],
    device_mapper_is_named: [STANDARD],
    a_missing_cmb_is_named: [NO_CMB],
    a_missing_route_calls_for_a_switch: [NO_ROUTE],
    acs_is_shown_where_it_redirects: [NO_ROUTE],
    a_missing_module_is_named: [STANDARD],
    a_user_who_may_not_open_the_node_is_told_how_to: [STANDARD],
    what_cannot_be_examined_is_refused: [STANDARD],
    list_shows_the_namespaces_and_the_cmb: [STANDARD],
}

/// Runs a shell command at the end of a test, however that ends.
struct Afterwards(String);

impl Drop for Afterwards {
    fn drop(&mut self) {
        let _ = cmd!("sh", "-c", &self.0).status();
    }
}

/// The verdict has one piece of advice, on `topic` and with `word` in it.
#[track_caller]
fn expect_advice(verdict: &Value, topic: &str, word: &str) {
    let changes = verdict["changes"].as_array().map(Vec::as_slice);
    let found = matches!(changes, Some([change])
        if change["topic"] == topic && change["advice"].to_string().contains(word));
    assert!(found, "expected {topic} advice with '{word}': {verdict}");
}

/// Asks the doctor, and then does the job. Both must give `path`, for the same reason.
fn agree(src: &str, dst: &str, path: &str) -> Result<Value> {
    let data = text(100_000)?;
    fs::write(src, &data)?;
    let words = cmd!("csdctl", "doctor", src, dst).text()?;
    let verdict = expect_true_verdict(src, dst)?;
    expect_gunzip(dst, &data)?;
    assert_eq!(verdict["path"], path);
    let reason = verdict["reason"].as_str().unwrap_or_default();
    assert!(words.contains(reason), "{words}");

    let required = cmd!("csdctl", "doctor", "--require", "p2p", src, dst).attempt()?;
    assert_eq!(required.status.code(), Some((path != "p2p").into()));
    Ok(verdict)
}

/// Makes the source two chunks long, so that the second member starts where the first one ends.
fn write_two_chunks() -> Result<()> {
    Ok(fs::write(
        PLAIN,
        text(65_000)?.repeat(4 * MIB / 65_000 + 3),
    )?)
}

fn the_verdict_is_the_path_of_the_job() -> Result<()> {
    write_two_chunks()?;
    expect_true_verdict(PLAIN, PACKED).map(drop)
}

fn a_route_that_loses_data_is_named() -> Result<()> {
    for fault in ["drop --on src", "drop --at write --on dst", "dead-cmb"] {
        agree(PLAIN, PACKED, "p2p")?;
        fs::remove_file(PACKED)?;
        let every = if fault == "dead-cmb" {
            ""
        } else {
            " --every 1"
        };
        arm(&format!("{fault}{every}"))?;
        agree(PLAIN, PACKED, "host-memory")?;
        fs::remove_file(PACKED)?;
        clear()?;
    }
    Ok(())
}

fn each_file_is_judged_in_its_own_direction() -> Result<()> {
    let path = |dst| -> Result<Value> {
        let verdict: Value = cmd!("csdctl", "doctor", "--json", "/mnt/src", dst).json()?;
        Ok(verdict["path"].clone())
    };
    arm("drop --at write --on src --every 1")?;
    assert_eq!([path("/mnt/dst")?, path("/dev/disk/m0")?], ["p2p"; 2]);
    arm("drop --at write --on m0 --every 1")?;
    assert_eq!(path("/dev/disk/m0")?, "host-memory");
    Ok(())
}

fn a_job_that_would_fail_still_gets_an_answer() -> Result<()> {
    fs::write(PLAIN, text(100_000)?)?;
    // A large write can fail while blocks are still free.
    let mut filler = fs::File::create("/mnt/small/filler")?;
    while filler.write_all(&[1; 4096]).is_ok() {}
    let mut doctor = cmd!("csdctl", "doctor", "--json", PLAIN, "/mnt/small");
    expect_advice(&doctor.json()?, "filesystem", "No space left");
    assert_eq!(
        doctor.arg("--require=p2p").attempt()?.status.code(),
        Some(1)
    );
    Ok(())
}

fn a_good_pair_needs_no_change_and_is_not_touched() -> Result<()> {
    assert_eq!(agree(PLAIN, PACKED, "p2p")?["changes"], json!([]));
    let before = fs::read(PACKED)?;
    for [src, dst] in [
        [PLAIN, PACKED],
        ["/mnt/src", "/mnt/dst/"],
        ["/dev/disk/src", "/dev/disk/dst"],
        [PLAIN, "relative.gz"],
    ] {
        let mut doctor = cmd!("csdctl", "doctor", "--require", "p2p", src, dst);
        doctor.current_dir("/mnt/dst").bytes()?;
    }
    assert_eq!(names("/mnt/src")?, ["plain"]);
    assert_eq!(names("/mnt/dst")?, ["packed.gz"]);
    assert!(fs::read(PACKED)? == before);

    let all = cmd!("csdctl", "doctor").text()?;
    assert!(all.ends_with("Nothing needs to change.\n"), "{all}");
    for disk in names("/dev/disk")? {
        let node = fs::read_link(format!("/dev/disk/{disk}"))?;
        assert!(all.contains(&format!("{node:?}")), "{all}");
    }
    Ok(())
}

/// The addresses from the root bus down to the controller with this serial number.
fn lspci_chain(serial: &str) -> Result<Vec<String>> {
    let controller = Controller::all()?
        .into_iter()
        .find(|it| it.serial == serial);
    let address = fs::read_to_string(controller.context("no such drive")?.sysfs().join("address"))?;
    let line = cmd!("lspci", "-PP", "-n", "-s", address.trim()).text()?;
    let chain = line.split(' ').next().unwrap_or_default().split('/');
    Ok(chain.map(|address| format!("0000:{address}")).collect())
}

fn the_tree_is_the_one_that_lspci_shows() -> Result<()> {
    let words = cmd!("csdctl", "doctor", "/mnt/src", "/mnt/dst").text()?;
    let (mut above, mut drawn) = (Vec::new(), Vec::new());
    for (indent, rest) in words.lines().filter_map(|line| line.split_once("─ ")) {
        above.truncate(indent.chars().count() / 3);
        above.extend(rest.split(' ').next().map(str::to_owned));
        drawn.extend(rest.split_once(", ").map(|(_, role)| (role, above.clone())));
    }
    let expected = [
        ("device", lspci_chain("CSD0")?),
        ("source", lspci_chain("src")?),
        ("destination", lspci_chain("dst")?),
    ];
    assert_eq!(drawn, expected, "{words}");
    assert!(words.contains("root port"), "{words}");
    Ok(())
}

fn tmpfs_is_named() -> Result<()> {
    for (src, dst) in [("/tmp/plain", PACKED), (PLAIN, "/tmp/packed.gz")] {
        expect_advice(&agree(src, dst, "host-memory")?, "filesystem", "tmpfs");
    }
    Ok(())
}

fn device_mapper_is_named() -> Result<()> {
    let _restore = Afterwards(
        "umount /mnt/small; dmsetup remove --noudevsync mapped; mount /dev/disk/small /mnt/small"
            .into(),
    );
    let script = "modprobe dm-mod
        umount /mnt/small
        dmsetup create --noudevsync mapped \
            --table \"0 $(blockdev --getsz /dev/disk/small) linear /dev/disk/small 0\"
        dmsetup mknodes
        mount /dev/mapper/mapped /mnt/small";
    cmd!("sh", "-ec", script).succeed()?;
    let verdict = agree(PLAIN, "/mnt/small/packed.gz", "host-memory")?;
    expect_advice(&verdict, "drive", "device-mapper");
    let words = cmd!("csdctl", "doctor", PLAIN, "/mnt/small").text()?;
    let drive = lspci_chain("small")?.pop().unwrap_or_default();
    assert!(words.contains(&drive), "{words}");
    Ok(())
}

fn a_missing_cmb_is_named() -> Result<()> {
    let word = "no controller memory buffer";
    expect_advice(&agree(PLAIN, PACKED, "host-memory")?, "device", word);
    expect_advice(&cmd!("csdctl", "doctor", "--json").json()?, "device", word);
    Ok(())
}

fn a_missing_route_calls_for_a_switch() -> Result<()> {
    let verdict = agree(PLAIN, "/mnt/src/packed.gz", "host-memory")?;
    let drive = lspci_chain("src")?.pop().unwrap_or_default();
    expect_advice(&verdict, "switch", &drive);
    Ok(())
}

fn acs_is_shown_where_it_redirects() -> Result<()> {
    let port = lspci_chain("src")?.remove(0);
    let _restore = Afterwards(format!("setpci -s {port} ECAP_ACS+6.w=0"));
    // Source validation redirects nothing, and request redirect does.
    for (control, marks) in [("1", 0), ("4", 1)] {
        cmd!("setpci", "-s", &port, format!("ECAP_ACS+6.w={control}")).bytes()?;
        let words = cmd!("csdctl", "doctor").text()?;
        let marked: Vec<_> = words.lines().filter(|it| it.contains("[ACS")).collect();
        assert_eq!(marked.len(), marks, "{words}");
        assert!(marked.iter().all(|line| line.contains(&port)), "{words}");
    }
    Ok(())
}

fn a_missing_module_is_named() -> Result<()> {
    machine::hide_devices()?;
    expect_advice(&agree(PLAIN, PACKED, "cpu")?, "module", "modprobe nvme_csd");
    Ok(())
}

fn a_user_who_may_not_open_the_node_is_told_how_to() -> Result<()> {
    let node = Controller::csd()?.csd_node();
    let _restore = Afterwards(format!("chown 0:0 {node}; chmod 600 {node}"));
    fs::write("/tmp/plain", "data")?;
    let as_user = |command: &str, dst: &str| -> Result<Value> {
        let mut user = cmd!("setpriv", "--reuid=4242", "--regid=4242", "--clear-groups");
        user.args(["csdctl", command, "--json", "/tmp/plain", dst]);
        Ok(serde_json::from_slice(&user.succeed()?.stdout)?)
    };
    for (group, mode, word) in [(0, 0o600, "udev rule"), (999, 0o660, "usermod")] {
        chown(&node, None, Some(group))?;
        fs::set_permissions(&node, Permissions::from_mode(mode))?;
        let dst = format!("/tmp/{group}.gz");
        let verdict = as_user("doctor", &dst)?;
        expect_advice(&verdict, "permission", word);
        assert_eq!(verdict["reason"], as_user("compress", &dst)?["reason"]);
    }
    Ok(())
}

fn what_cannot_be_examined_is_refused() -> Result<()> {
    cmd!("mkfifo", "/tmp/pipe").bytes()?;
    for (src, dst, culprit, cause) in [
        ("/mnt/src/absent", PACKED, "absent", "No such file"),
        ("/mnt/src", "/mnt/dst/absent/a", "absent/a", "No such file"),
        ("/mnt/src", "/mnt/dst/absent/", "absent/", "No such file"),
        ("/tmp/pipe", PACKED, "pipe", "no file, folder or block"),
    ] {
        expect_refusal(cmd!("csdctl", "doctor", src, dst), &[culprit, cause])?;
    }
    let alone = cmd!("csdctl", "doctor", "/mnt/src").attempt()?;
    assert_eq!(alone.status.code(), Some(2));
    Ok(())
}

/// The expected values are those in `Documentation/emulator.md`.
fn list_shows_the_namespaces_and_the_cmb() -> Result<()> {
    let device: Value = cmd!("csdctl", "list", "--json").json()?;
    let namespaces = json!([
        {"nsid": 2, "csi": 4, "kind": "compute"},
        {"nsid": 3, "csi": 3, "kind": "memory"},
    ]);
    assert_eq!(device["namespaces"], namespaces);
    assert_eq!(device["cmb_total_bytes"], 64 << 20);
    let words = cmd!("csdctl", "list").text()?;
    assert!(
        words.contains("2 compute, 3 memory") && words.contains("64 MiB"),
        "{words}"
    );
    Ok(())
}

// SPDX-License-Identifier: MIT OR Apache-2.0
//! The network, and the devices at its other end.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nvme_csd_runner::plan::{GUEST_ADDRESS, Plan, TARGET};

use crate::devices::wait_for;

const FABRICS: &str = "/dev/nvme-fabrics";
const HOST_ID: &str = "c5d0c5d0-0000-4000-8000-000000000001";

/// A guest on a busy host can stand still for a long time, and no test wants to wait for a retry.
const TIMING: &str = "keep_alive_tmo=300,reconnect_delay=1";

/// Connects to the remote devices, and leaves nvme-cli set up to do the same.
pub fn connect(plan: &Plan) -> Result<()> {
    if plan.remote_devices.is_empty() {
        return Ok(());
    }
    // The debug kernel has its drivers built in.
    if !Path::new(FABRICS).exists() {
        run("/usr/sbin/modprobe -a virtio_net nvme_tcp")?;
    }
    let card = Path::new("/sys/class/net/eth0");
    wait_for("the network card", || card.exists().then_some(()))?;
    run(&format!(
        "/usr/bin/busybox ip address add {GUEST_ADDRESS}/24 dev eth0"
    ))?;
    run("/usr/bin/busybox ip link set eth0 up")?;

    let name = &plan.host_nqn;
    fs::create_dir_all("/etc/nvme")?;
    fs::write("/etc/nvme/hostnqn", format!("{name}\n"))?;
    fs::write("/etc/nvme/hostid", format!("{HOST_ID}\n"))?;
    for serial in &plan.remote_devices {
        let (address, port) = (TARGET.ip(), TARGET.port());
        let request = format!(
            "transport=tcp,traddr={address},trsvcid={port},nqn=nqn.2026-01.invalid.nvme-csd:{serial},\
             hostnqn={name},hostid={HOST_ID},{TIMING}"
        );
        File::options()
            .write(true)
            .open(FABRICS)
            .and_then(|mut fabrics| fabrics.write_all(request.as_bytes()))
            .with_context(|| format!("connecting to {serial} over TCP"))?;
    }
    Ok(())
}

fn run(line: &str) -> Result<()> {
    let mut words = line.split(' ');
    let status = Command::new(words.next().unwrap_or_default())
        .args(words)
        .status()
        .with_context(|| format!("starting {line}"))?;
    ensure!(status.success(), "{line} failed ({status})");
    Ok(())
}

// SPDX-License-Identifier: MIT OR Apache-2.0
//! The emulator's process.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use nvme_csd_runner::plan::TARGET;

use crate::artifacts::Artifacts;
use crate::options::{Options, Ssd};
use crate::process::Group;
use crate::scratch::Scratch;

/// A guest on a busy host can stand still for a long time.
const HOST_TIMEOUT: &str = "--host-timeout=300";

pub struct Emulator {
    group: Group,
    /// Where it offers devices over TCP, if it does.
    pub address: Option<SocketAddr>,
}

impl Emulator {
    /// Starts the emulator, if any function needs it, and waits until it listens.
    pub fn start(
        options: &Options,
        artifacts: &Artifacts,
        scratch: &Scratch,
    ) -> Result<Option<Self>> {
        let mut disks = options.disks();
        disks.retain(|disk| options.ssd_of(disk) == Ssd::Emulated);
        if options.own_devices().is_empty() && disks.is_empty() {
            return Ok(None);
        }
        let mut command = Command::new(artifacts.programs.join("nvme-csd-emulator"));
        command
            .arg("--exit-with-stdin")
            .arg("--control")
            .arg(scratch.control());
        if options.iommu {
            command.arg("--iommu").arg(scratch.monitor());
        }
        if options.host_bridge_blocks() {
            command.arg("--host-bridge=blocks");
        }
        let port = |below_switch| if below_switch { "switch" } else { "root" };
        let function = |serial: &str, below_switch| {
            format!(
                "socket={},serial={serial},port={}",
                scratch.socket(serial).display(),
                port(below_switch)
            )
        };
        let remote = options.remote_devices();
        if !remote.is_empty() {
            command.args(["--listen=127.0.0.1:0", HOST_TIMEOUT]);
            command.arg(format!("--advertise={TARGET}"));
            command.arg(format!("--allow={}", options.host_nqn));
        }
        for serial in options.own_devices() {
            let mut settings = vec![if remote.contains(&serial) {
                format!("transport=tcp,serial={serial}")
            } else {
                function(&serial, options.topology.has_switch())
            }];
            let disks = options.disks_of(&serial).into_iter();
            let images: Vec<_> = disks
                .map(|disk| scratch.image(&disk.name).display().to_string())
                .collect();
            if !images.is_empty() {
                settings.push(format!("images={}", images.join(":")));
            }
            settings.extend_from_slice(&options.csd);
            command.arg("--csd").arg(settings.join(","));
        }
        for disk in disks {
            let image = scratch.image(&disk.name);
            let mut settings = format!(
                "{},image={},block={},cmb={}{}",
                function(&disk.name, options.is_below_switch(&disk, 1)),
                image.display(),
                disk.block,
                disk.cmb,
                disk.emulator_settings
            );
            if disk.multipath {
                settings += ",multipath=on";
            }
            if disk.paths == 2 {
                let socket = scratch.second_socket(&disk.name);
                let port = port(options.is_below_switch(&disk, 2));
                settings += &format!(",second-port={port},second-socket={}", socket.display());
            }
            command.arg("--ssd").arg(settings);
        }
        command.stdin(Stdio::piped()).stdout(Stdio::piped());

        let mut group = Group::spawn(command)?;
        let mut line = String::new();
        BufReader::new(
            group
                .leader
                .stdout
                .as_mut()
                .context("the emulator has no output")?,
        )
        .read_line(&mut line)?;
        let address = line.strip_prefix("ready");
        let address = address.context("the emulator did not start")?;
        let address = address.trim().parse().ok();
        Ok(Some(Self { group, address }))
    }

    /// Says so if the emulator has crashed.
    pub fn failure(&mut self) -> Option<String> {
        let status = self.group.leader.try_wait().ok()??;
        (!status.success()).then(|| format!("the emulator ended during the run ({status})"))
    }
}

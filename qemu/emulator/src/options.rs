// SPDX-License-Identifier: MIT OR Apache-2.0

//! The command line, and the configuration file that stands for it.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, anyhow, ensure};
use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, value_parser};
use nvme_csd_emulator::config::{Device, HostBridge};
use nvme_csd_emulator::pcie::Iommu;
use nvme_csd_emulator::tcp::{MAX_NQN, Policy, SECRET_PREFIX, Secrets};

/// Emulates NVMe computational devices and SSDs, for QEMU over vfio-user or for any host over
/// NVMe/TCP.
///
/// Prints `ready`, and then its TCP address if it has one, once every socket listens. Sizes take K,
/// M or G.
#[derive(Parser)]
#[command(version, args_override_self = true)]
pub struct Options {
    /// Read options from this file first, as lines of NAME = VALUE
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// The socket for rigctl
    #[arg(long, value_name = "SOCKET")]
    pub control: Option<PathBuf>,

    /// A computational device; repeatable. Keys: block, cmb, compare, ebpf, engine-rate, engines,
    /// fill, fixed-indexes, images, latency, link-rate, lpg, maxact, maxmemr, maxmemrs, maxpb,
    /// mdts, memory, memory-copy, mrsg, nvm-copy, port, profile, programs, serial, sgl,
    /// shared-memory, short-engine, socket, sync, transport, unreachable
    #[arg(long, value_name = "KEY=VALUE[,KEY=VALUE]...", value_parser = Device::csd)]
    csd: Vec<Device>,

    /// A plain SSD; repeatable. Keys: block, cmb, compare, image, latency, link-rate, mdts,
    /// multipath, port, second-port, second-socket, serial, sgl, socket, transport
    #[arg(long, value_name = "KEY=VALUE[,KEY=VALUE]...", value_parser = Device::ssd)]
    ssd: Vec<Device>,

    /// The guest has an intel-iommu, and QEMU listens for QMP on this socket
    #[arg(long, value_name = "SOCKET")]
    iommu: Option<PathBuf>,

    /// Whether the host bridge passes transfers from one function to another
    #[arg(long, value_name = "WHAT", default_value = "forwards", value_parser = ["forwards", "blocks"])]
    host_bridge: String,

    /// Exit when standard input ends
    #[arg(long)]
    pub exit_with_stdin: bool,

    /// Where the devices with transport=tcp are offered; port 0 takes any that is free
    #[arg(long, value_name = "ADDRESS:PORT", default_value = "127.0.0.1:4420")]
    #[arg(help_heading = "NVMe/TCP")]
    pub listen: SocketAddr,

    /// Admit the host with this NQN; repeatable
    #[arg(long, value_name = "NQN", value_parser = nqn, help_heading = "NVMe/TCP")]
    allow: Vec<String>,

    /// Admit the hosts in this file if they authenticate with DH-HMAC-CHAP. Each line is HOST-NQN
    /// HOST-SECRET, and optionally CONTROLLER-SECRET, with secrets from nvme gen-dhchap-key
    #[arg(long = "secrets", value_name = "FILE", help_heading = "NVMe/TCP")]
    secrets_file: Option<PathBuf>,

    /// What that file holds.
    #[arg(skip)]
    pub secrets: Secrets,

    /// Whether those hosts must authenticate for discovery too. nvme discover cannot, and needs open
    #[arg(long, value_name = "HOW", default_value = "authenticated")]
    #[arg(value_parser = ["authenticated", "open"], help_heading = "NVMe/TCP")]
    discovery: String,

    /// The address that discovery gives, if hosts come through a translator
    #[arg(long, value_name = "ADDRESS:PORT", help_heading = "NVMe/TCP")]
    advertise: Option<SocketAddr>,

    /// Hosts that may use one device at once
    #[arg(long, value_name = "N", default_value_t = 8, help_heading = "NVMe/TCP")]
    #[arg(value_parser = value_parser!(u16).range(1..=1024))]
    max_hosts: u16,

    /// Connections in all; a host needs one for each queue
    #[arg(
        long,
        value_name = "N",
        default_value_t = 512,
        help_heading = "NVMe/TCP"
    )]
    #[arg(value_parser = value_parser!(u16).range(2..))]
    max_connections: u16,

    /// The time for a host to connect and authenticate, to send or read one PDU, or to send a command's data
    #[arg(
        long,
        value_name = "SECONDS",
        default_value_t = 30,
        help_heading = "NVMe/TCP"
    )]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    host_timeout: u16,
}

fn nqn(text: &str) -> Result<String> {
    ensure!(
        text.starts_with("nqn.") && text.len() <= MAX_NQN && !text.contains(char::is_whitespace),
        "an NQN starts with 'nqn.', has no space and is at most {MAX_NQN} bytes: see /etc/nvme/hostnqn on the host"
    );
    Ok(text.into())
}

impl Options {
    /// Exits with a message if they are wrong.
    pub fn gather() -> Self {
        let options = Self::parse().with_file().and_then(Self::checked);
        options.unwrap_or_else(|error| {
            let message = format!("{error:#}");
            Self::command()
                .error(ErrorKind::InvalidValue, message)
                .exit()
        })
    }

    fn with_file(self) -> Result<Self> {
        let Some(path) = &self.config else {
            return Ok(self);
        };
        let mut arguments: Vec<_> = env::args_os().collect();
        arguments.splice(1..1, arguments_in(path)?);
        Ok(Self::parse_from(arguments))
    }

    fn checked(mut self) -> Result<Self> {
        let devices = self.devices();
        ensure!(
            !devices.is_empty(),
            "there is nothing to emulate: give csd or ssd"
        );
        let has_hosts = !self.allow.is_empty() || self.secrets_file.is_some();
        ensure!(
            has_hosts || devices.iter().all(|device| device.socket.is_some()),
            "no host could connect: give secrets, or allow with the NQN of each host"
        );
        if let Some(path) = &self.secrets_file {
            self.secrets = Secrets::read(path)?;
            self.secrets.open_discovery = self.discovery == "open";
        }
        Ok(self)
    }

    /// The ways in which a stranger could get into the NVMe/TCP target.
    pub fn warnings(&self) -> Vec<String> {
        let is_exposed = !self.listen.ip().to_canonical().is_loopback();
        let place = if is_exposed { ", beyond loopback," } else { "" };
        // Beside a file of secrets, a host without one is probably a misspelt name.
        let matters = is_exposed || self.secrets_file.is_some();
        let hosts = self.allow.iter();
        let unprotected = hosts.filter(|host| matters && !self.secrets.has(host));
        let mut warnings = Vec::from_iter(unprotected.map(|host| {
            format!(
                "listening on {}{place} without a secret for {host}: anyone who gives that name \
                 can run programs and write to every image. Give it a secret with --secrets",
                self.listen
            )
        }));
        if let Some(path) = &self.secrets_file
            && fs::metadata(path).is_ok_and(|file| file.permissions().mode() & 0o006 != 0)
        {
            let path = path.display();
            warnings.push(format!("{path} is open to every user: run chmod o= on it"));
        }
        warnings
    }

    pub fn devices(&self) -> Vec<Device> {
        [&self.csd[..], &self.ssd].concat()
    }

    pub fn host_bridge(&self) -> Result<HostBridge> {
        let iommu = self.iommu.clone().map(Iommu::new).transpose();
        Ok(HostBridge {
            blocks_peers: self.host_bridge == "blocks",
            iommu: iommu.context("cannot start a thread")?,
        })
    }

    pub fn policy(&self, log: fn(&str)) -> Policy {
        Policy {
            allowed: self.allow.iter().cloned().collect(),
            max_hosts: self.max_hosts.into(),
            max_connections: self.max_connections.into(),
            timeout: Duration::from_secs(self.host_timeout.into()),
            advertised: self.advertise,
            log,
        }
    }
}

fn arguments_in(path: &Path) -> Result<Vec<OsString>> {
    let text = fs::read_to_string(path);
    let text = text.with_context(|| format!("cannot read {}", path.display()))?;
    let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim));
    lines
        .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
        .map(|(number, line)| {
            argument(line).with_context(|| format!("{}:{number}", path.display()))
        })
        .collect()
}

fn argument(line: &str) -> Result<OsString> {
    // First, because the other complaints quote the line.
    ensure!(
        !line.contains(SECRET_PREFIX),
        "a secret belongs in a file of its own: name that with secrets = FILE"
    );
    let (name, value) = line.split_once('=').context("expected NAME = VALUE")?;
    let name = name.trim();
    ensure!(name != "config", "one file cannot name another");
    let argument = format!("--{name}={}", value.trim());
    // Alone, so that a complaint can name its line.
    Options::try_parse_from(["", &argument]).map_err(|error| {
        let message = error.to_string();
        let first = message.lines().next().unwrap_or_default();
        anyhow!("{}", first.trim_start_matches("error: "))
    })?;
    Ok(argument.into())
}

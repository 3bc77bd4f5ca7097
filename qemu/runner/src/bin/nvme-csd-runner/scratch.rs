// SPDX-License-Identifier: MIT OR Apache-2.0
//! The folder that holds one run's images, sockets and log.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use nix::unistd::mkdtemp;

/// Short enough for sockets, and on a disk, which /tmp often is not.
const ON_DISK: &str = "/var/tmp/csd-rig.XXXXXX";
const IN_MEMORY: &str = "/dev/shm/csd-rig.XXXXXX";

pub struct Scratch {
    path: PathBuf,
    /// Removes the folder when its input closes, which even SIGKILL of the runner brings about.
    janitor: Child,
}

impl Scratch {
    pub fn create(in_memory: bool) -> Result<Self> {
        let template = if in_memory { IN_MEMORY } else { ON_DISK };
        let path = mkdtemp(template).with_context(|| format!("creating {template}"))?;
        let janitor = Command::new("sh")
            .args(["-c", r#"read -r _; exec rm -rf "$0""#])
            .arg(&path)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .process_group(0)
            .spawn()
            .context("starting sh")?;
        Ok(Self { path, janitor })
    }

    /// The image of the SSD with that serial number.
    pub fn image(&self, serial: &str) -> PathBuf {
        self.path.join(format!("{serial}.img"))
    }

    /// The vfio-user socket of the function with that serial number.
    pub fn socket(&self, serial: &str) -> PathBuf {
        self.path.join(format!("{serial}.sock"))
    }

    /// That of the second path to the SSD with that serial number.
    pub fn second_socket(&self, serial: &str) -> PathBuf {
        self.path.join(format!("{serial}.2.sock"))
    }

    /// QEMU's QMP socket.
    pub fn monitor(&self) -> PathBuf {
        self.path.join("monitor")
    }

    pub fn control(&self) -> PathBuf {
        self.path.join("control")
    }

    /// The socket that carries the guest's Ethernet frames.
    pub fn network(&self) -> PathBuf {
        self.path.join("network")
    }

    pub fn console(&self) -> PathBuf {
        self.path.join("console")
    }

    pub fn stage(&self) -> PathBuf {
        self.path.join("stage")
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // Waiting closes its input first.
        let _ = self.janitor.wait();
    }
}

// SPDX-License-Identifier: MIT OR Apache-2.0
//! Passthrough commands to a computational device, sent by nvme-cli.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};
use nvme_csd_harness::cmd;
use nvme_csd_harness::command::{Run, stderr};

use super::data::names;
use super::machine::Controller;

pub const CSI_MEMORY: u64 = 3;
pub const CSI_COMPUTE: u64 = 4;
/// Holds the data that was last sent.
pub const DATA_FILE: &str = "/tmp/data";

/// A namespace of the first computational device.
pub struct Namespace {
    pub id: u32,
    node: String,
}

impl Namespace {
    pub fn with_command_set(csi: u64) -> Result<Self> {
        let controller = Controller::csd()?;
        for name in names(controller.sysfs())?
            .iter()
            .filter(|name| name.starts_with("nvme"))
        {
            let attribute = |file| fs::read_to_string(controller.sysfs().join(name).join(file));
            if attribute("csi")?.trim() == csi.to_string() {
                return Ok(Self {
                    id: attribute("nsid")?.trim().parse()?,
                    node: name.replace("nvme", "/dev/ng"),
                });
            }
        }
        anyhow::bail!("the device has no namespace of command set {csi}")
    }

    /// `nvme SUBCOMMAND` on this namespace, with numeric options.
    pub fn nvme(&self, subcommand: &str, options: &[(&str, u32)]) -> Command {
        let mut command = cmd!(
            "nvme",
            subcommand,
            &self.node,
            format!("--namespace-id={}", self.id)
        );
        command.args(
            options
                .iter()
                .map(|(name, value)| format!("--{name}={value}")),
        );
        command
    }
}

/// Makes a passthrough command carry data to the device.
pub fn sending(mut command: Command, data: &[u8]) -> Result<Command> {
    fs::write(DATA_FILE, data)?;
    command
        .args(["--write", "--input-file", DATA_FILE])
        .arg(format!("--data-len={}", data.len()));
    Ok(command)
}

/// Dword 0 of a passthrough command's completion.
pub fn result(mut command: Command) -> Result<u32> {
    let message = stderr(&command.succeed()?);
    let (_, hex) = message
        .trim()
        .rsplit_once("0x")
        .with_context(|| format!("no result in: {message}"))?;
    Ok(u32::from_str_radix(hex, 16)?)
}

pub fn memory_write(memory: &Namespace, start: u32, data: &[u8]) -> Result<()> {
    let write = memory.nvme(
        "io-passthru",
        &[
            ("opcode", 0x05),
            ("cdw10", start),
            ("cdw12", data.len().try_into()?),
        ],
    );
    result(sending(write, data)?).map(drop)
}

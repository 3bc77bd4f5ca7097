// SPDX-License-Identifier: MIT OR Apache-2.0
//! Single commands through passthrough, with a failure put in words.

use std::io;

use super::Miss;
use crate::device::passthrough::{CSI_COMPUTE, CSI_MEMORY, Command, Data, Found, Namespace};
use crate::device::{Failure, Status};

pub(super) const INVALID_FIELD: u16 = 0x002;

/// A device's two namespaces.
pub(super) struct Raw {
    pub(super) compute: Namespace,
    pub(super) memory: Namespace,
}

impl Raw {
    /// It takes the memory namespace that the driver uses, if one does, and otherwise the first.
    pub(super) fn open(device: &Found, memory_nsid: Option<u32>) -> Result<Self, Miss> {
        let mut all = device.memory.iter();
        let memory = all.find(|it| Some(it.nsid()) == memory_nsid);
        let open = |generic| {
            Namespace::open(generic).map_err(|cause| match cause.kind() {
                io::ErrorKind::PermissionDenied => Miss::Skipped("it needs root".into()),
                _ => Miss::Fail(format!(
                    "{}: cannot open: {cause}",
                    generic.node().display()
                )),
            })
        };
        Ok(Self {
            compute: open(&device.compute)?,
            memory: open(memory.unwrap_or(&device.memory[0]))?,
        })
    }

    pub(super) fn identify(&self, cns: u8, nsid: u32, csi: u8) -> Result<Vec<u8>, String> {
        let data = receive(&self.compute, &Command::identify(cns, nsid, csi));
        succeeds(&format!("Identify CNS {cns:02X}h for NSID {nsid}"), data)
    }

    /// The compute namespace's Identify data.
    pub(super) fn limits(&self) -> Result<Vec<u8>, String> {
        self.identify(0x05, self.compute.nsid(), CSI_COMPUTE)
    }

    /// NSZE.
    pub(super) fn memory_bytes(&self) -> Result<u64, String> {
        let data = self.identify(0x05, self.memory.nsid(), CSI_MEMORY)?;
        Ok(number(&data, 0, 8))
    }

    /// Whether other hosts may have data in the memory namespace (NMIC).
    pub(super) fn is_shared(&self) -> Result<bool, String> {
        Ok(self.identify(0x08, self.memory.nsid(), 0)?[1] & 1 != 0)
    }

    pub(super) fn read(&self, address: u64, bytes: u32) -> Result<Vec<u8>, Failure> {
        let command = Command::memory_read(self.memory.nsid(), address, bytes);
        receive(&self.memory, &command)
    }

    pub(super) fn write(&self, address: u64, bytes: &[u8]) -> Result<u64, Failure> {
        let command = Command::memory_write(self.memory.nsid(), address, bytes.len() as u32);
        self.memory.send(&command, Data::Out(bytes))
    }
}

pub(super) fn receive(through: &Namespace, command: &Command) -> Result<Vec<u8>, Failure> {
    let mut data = vec![0; command.data_bytes()];
    through.send(command, Data::In(&mut data)).map(|_| data)
}

/// The little-endian field of so many bytes at `offset`.
pub(super) fn number(data: &[u8], offset: usize, bytes: usize) -> u64 {
    let field = data[offset..][..bytes].iter().rev();
    field.fold(0, |value, &byte| value << 8 | u64::from(byte))
}

pub(super) fn succeeds<T>(what: &str, outcome: Result<T, Failure>) -> Result<T, String> {
    outcome.map_err(|failure| format!("{what}: expected success, got {}", show(failure)))
}

/// Passes if a command ended with one of these statuses. Implementations differ on some.
pub(super) fn refused<T>(
    what: &str,
    statuses: &[u16],
    outcome: Result<T, Failure>,
) -> Result<(), String> {
    let got = match outcome {
        Err(Failure::Device(status)) if statuses.contains(&status) => return Ok(()),
        Err(failure) => show(failure),
        Ok(_) => "success".into(),
    };
    let expected = Vec::from_iter(statuses.iter().map(|&it| Status(it).to_string()));
    Err(format!(
        "{what}: expected {}, got {got}",
        expected.join(" or ")
    ))
}

fn show(failure: Failure) -> String {
    match failure {
        Failure::Device(status) => Status(status).to_string(),
        other => format!("\"{other}\""),
    }
}

// SPDX-License-Identifier: MIT OR Apache-2.0

//! The guest's Intel IOMMU.
//!
//! QEMU announces each I/O virtual address (IOVA) that the guest maps. For RAM it says what is
//! behind the address, but for a BAR it does not. The emulator finds that out as the IOMMU would,
//! from the guest's VT-d tables in their legacy format. Only QEMU's monitor knows where they start.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use vm_memory::Bytes;

use super::regions::Regions;
use crate::log;
use crate::workers::Workers;

/// Reads the Root Table Address Register, which QEMU's q35 machine has at this fixed address.
const QUERY: &str = concat!(
    r#"{"execute":"qmp_capabilities"}"#,
    r#"{"execute":"human-monitor-command","arguments":{"command-line":"xp /1gx 0xfed90020"}}"#,
);

const PATIENCE: Duration = Duration::from_secs(60);

/// The bits of an entry that hold the address of a table or a page.
const ADDRESS: u64 = 0x000f_ffff_ffff_f000;
const PRESENT: u64 = 1;
const TRANSLATION_TYPE: u64 = 0b11 << 2;
const PASS_THROUGH: u64 = 0b10 << 2;
const READ_OR_WRITE: u64 = 0b11;
const LARGE_PAGE: u64 = 1 << 7;

/// Access to a guest's IOMMU, through QEMU's monitor.
#[derive(Clone)]
pub struct Iommu {
    monitor: PathBuf,
    thread: Workers,
}

impl Iommu {
    /// Uses the QEMU that listens, or will listen, for QMP on the socket `monitor`.
    pub fn new(monitor: PathBuf) -> io::Result<Self> {
        let thread = Workers::spawn("qmp", 1)?;
        Ok(Self { monitor, thread })
    }

    /// Calls `then` with the address of the root table, if there is one. That happens on another
    /// thread, because QEMU's monitor does not answer while a guest CPU waits for a register
    /// access.
    pub(super) fn find_root(&self, then: impl FnOnce(Option<u64>) + Send + 'static) {
        let monitor = self.monitor.clone();
        self.thread.run(move || {
            let root = read_root(&monitor).inspect_err(|error| {
                let monitor = monitor.display();
                log(&format!("cannot find the IOMMU through {monitor}: {error}"));
            });
            then(root.ok().filter(|&root| root != 0));
        });
    }
}

fn read_root(monitor: &Path) -> io::Result<u64> {
    let mut stream = UnixStream::connect(monitor)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(QUERY.as_bytes())?;
    let mut answers = BufReader::new(stream).lines().filter(|line| match line {
        Ok(line) => line.starts_with(r#"{"return""#) || line.starts_with(r#"{"error""#),
        Err(_) => true,
    });
    let answer = answers.nth(1).ok_or(io::ErrorKind::UnexpectedEof)??;
    let digits = answer.split_once(": 0x").and_then(|(_, it)| it.get(..16));
    let register = digits.and_then(|digits| u64::from_str_radix(digits, 16).ok());
    let register = register.ok_or_else(|| io::Error::other(format!("QEMU answered {answer}")))?;
    Ok(register & ADDRESS)
}

/// The page tables that translate a function's addresses.
#[derive(Clone, Copy)]
pub(super) struct Domain {
    table: u64,
    levels: u64,
}

impl Domain {
    /// The domains of all functions whose addresses the IOMMU translates.
    pub(super) fn all(physical: &Regions, root: u64) -> impl Iterator<Item = Self> {
        let present_entries = move |table: u64| {
            (0..256).filter_map(move |index| {
                let address = (table & ADDRESS) + 16 * index;
                let low = entry(physical, address).filter(|low| low & PRESENT != 0)?;
                Some((low, entry(physical, address + 8)?))
            })
        };
        present_entries(root)
            .flat_map(move |(bus, _)| present_entries(bus))
            .filter(|(low, _)| low & TRANSLATION_TYPE != PASS_THROUGH)
            .map(|(low, high)| Self {
                table: low & ADDRESS,
                levels: 2 + (high & 0b11),
            })
    }

    /// The physical address behind `iova`.
    pub(super) fn translate(self, physical: &Regions, iova: u64) -> Option<u64> {
        let mut table = self.table;
        for level in (0..self.levels).rev() {
            let shift = 12 + 9 * level;
            let entry = entry(physical, table + 8 * ((iova >> shift) & 0x1ff))?;
            if entry & READ_OR_WRITE == 0 {
                break;
            }
            table = entry & ADDRESS;
            if level == 0 || entry & LARGE_PAGE != 0 {
                return Some(table | (iova & ((1 << shift) - 1)));
            }
        }
        None
    }
}

fn entry(physical: &Regions, address: u64) -> Option<u64> {
    let bytes = physical.ram(address, 8)?;
    bytes.read_obj(0).ok().map(u64::from_le)
}

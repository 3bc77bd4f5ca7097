// SPDX-License-Identifier: MIT OR Apache-2.0
//! Partitions that only the kernel knows of, so that no table lies among a test's data.

use std::fs::{self, File};
use std::ops::Range;
use std::os::fd::AsRawFd;

use anyhow::Result;
use nix::errno::Errno;
use nix::libc;

use super::machine::wait_until;

const BLKPG: libc::Ioctl = 0x1269;
const ADD: i32 = 1;
const DELETE: i32 = 2;

/// `struct blkpg_partition`.
#[repr(C)]
struct Description {
    start: u64,
    length: u64,
    number: i32,
    names: [u8; 128],
}

/// `struct blkpg_ioctl_arg`.
#[repr(C)]
struct Request {
    operation: i32,
    flags: i32,
    length: i32,
    description: *const Description,
}

/// It is deleted on drop, by when nothing may have it open.
pub struct Partition {
    disk: File,
    description: Description,
    pub path: String,
}

impl Partition {
    pub fn add(disk: &str, number: i32, bytes: Range<usize>) -> Result<Self> {
        let partition = Self {
            disk: File::open(disk)?,
            description: Description {
                start: bytes.start as u64,
                length: bytes.len() as u64,
                number,
                names: [0; 128],
            },
            path: format!("{}p{number}", fs::canonicalize(disk)?.display()),
        };
        partition.ask(ADD)?;
        Ok(partition)
    }

    fn ask(&self, operation: i32) -> nix::Result<()> {
        let request = Request {
            operation,
            flags: 0,
            length: size_of::<Description>() as i32,
            description: &self.description,
        };
        // SAFETY: The call only reads `request` and the description, which have its layouts.
        Errno::result(unsafe { libc::ioctl(self.disk.as_raw_fd(), BLKPG, &request) }).map(drop)
    }
}

impl Drop for Partition {
    fn drop(&mut self) {
        // The driver lets go of a file in the background.
        let deleted = wait_until("the partition is idle", || {
            Ok(self.ask(DELETE) != Err(Errno::EBUSY))
        });
        if let Err(error) = deleted {
            eprintln!("while tidying up: {error:#}");
        }
    }
}

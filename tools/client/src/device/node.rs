// SPDX-License-Identifier: MIT OR Apache-2.0
//! The descriptor, and the ioctls that touch no memory once they have returned.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::path::Path;
use std::{fs, io};

use nvme_csd_sys::bindings::{
    nvme_csd_alloc, nvme_csd_counters, nvme_csd_file, nvme_csd_info, nvme_csd_job,
    nvme_csd_program, nvme_csd_programs,
};
use nvme_csd_sys::ioctl;

/// An open node.
///
/// # Invariants
///
/// The descriptor has answered `NVME_CSD_IOC_INFO`, so its ioctls are those of the header.
#[derive(Debug)]
pub(super) struct Node(fs::File);

impl Node {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let node = Self(fs::File::options().read(true).write(true).open(path)?);
        node.info()?;
        Ok(node)
    }

    pub(super) fn fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }

    pub(super) fn info(&self) -> io::Result<nvme_csd_info> {
        let mut info = nvme_csd_info::default();
        // SAFETY: The request number encodes a write of `info`'s size, and `info` has no addresses.
        unsafe { ioctl::info(self.fd(), &mut info) }?;
        Ok(info)
    }

    pub(super) fn programs(&self) -> io::Result<Vec<u64>> {
        let mut capacity = 64;
        loop {
            let mut programs = vec![nvme_csd_program::default(); capacity as usize];
            let mut request = nvme_csd_programs {
                programs: programs.as_mut_ptr() as u64,
                capacity,
                count: 0,
            };
            // SAFETY: By the invariant the call writes `request` and at most `capacity` entries.
            unsafe { ioctl::programs(self.fd(), &mut request) }?;
            match programs.get(..request.count as usize) {
                Some(programs) => return Ok(programs.iter().map(|program| program.id).collect()),
                None => capacity = request.count,
            }
        }
    }

    pub(super) fn counters(&self) -> io::Result<nvme_csd_counters> {
        let mut counters = nvme_csd_counters::default();
        // SAFETY: By the invariant the call writes only `counters`.
        unsafe { ioctl::counters(self.fd(), &mut counters) }?;
        Ok(counters)
    }

    pub(super) fn count_job(&self, mut job: nvme_csd_job) -> io::Result<()> {
        // SAFETY: By the invariant the call only reads `job`.
        unsafe { ioctl::count_job(self.fd(), &mut job) }?;
        Ok(())
    }

    pub(super) fn alloc(&self, size: u64) -> io::Result<u32> {
        let mut request = nvme_csd_alloc {
            size,
            ..Default::default()
        };
        // SAFETY: By the invariant the call touches only `request`.
        unsafe { ioctl::alloc(self.fd(), &mut request) }?;
        Ok(request.buffer)
    }

    pub(super) fn free(&self, mut buffer: u32) -> io::Result<()> {
        // SAFETY: By the invariant the call only reads `buffer`.
        unsafe { ioctl::free(self.fd(), &mut buffer) }?;
        Ok(())
    }

    pub(super) fn add_file(&self, file: BorrowedFd<'_>) -> io::Result<nvme_csd_file> {
        let mut request = nvme_csd_file {
            fd: file.as_raw_fd(),
            ..Default::default()
        };
        // SAFETY: By the invariant the call touches only `request`.
        unsafe { ioctl::add_file(self.fd(), &mut request) }?;
        Ok(request)
    }

    pub(super) fn remove_file(&self, mut file: u32) -> io::Result<()> {
        // SAFETY: By the invariant the call only reads `file`.
        unsafe { ioctl::remove_file(self.fd(), &mut file) }?;
        Ok(())
    }
}

impl AsFd for Node {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

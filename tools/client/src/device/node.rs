// SPDX-License-Identifier: MIT OR Apache-2.0
//! The descriptor, and the ioctls that touch no memory once they have returned.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::path::Path;
use std::{fs, io};

use nix::errno::Errno;
use nvme_csd_sys::bindings::{
    NVME_CSD_FEATURE_LOAD_PROGRAM, NVME_CSD_FEATURE_PROGRAM_INDEX, nvme_csd_alloc,
    nvme_csd_counters, nvme_csd_file, nvme_csd_info, nvme_csd_job, nvme_csd_load_program,
    nvme_csd_program, nvme_csd_program_entry, nvme_csd_program_type, nvme_csd_programs,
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
        // SAFETY: That is the type of this call's entries.
        let programs = unsafe { self.list::<nvme_csd_program>(ioctl::programs) }?;
        Ok(programs.iter().map(|program| program.id).collect())
    }

    pub(super) fn program_list(&self) -> io::Result<Vec<nvme_csd_program_entry>> {
        if self.info()?.features & u64::from(NVME_CSD_FEATURE_PROGRAM_INDEX) == 0 {
            let why = "the loaded nvme_csd module is too old to list programs by index";
            return Err(io::Error::new(io::ErrorKind::Unsupported, why));
        }
        // SAFETY: That is the type of this call's entries.
        unsafe { self.list(ioctl::program_list) }
    }

    pub(super) fn program_types(&self) -> io::Result<Vec<nvme_csd_program_type>> {
        if self.info()?.features & u64::from(NVME_CSD_FEATURE_LOAD_PROGRAM) == 0 {
            return Ok(Vec::new());
        }
        // SAFETY: That is the type of this call's entries.
        unsafe { self.list(ioctl::program_types) }
    }

    /// # Safety
    ///
    /// `call` is one of the header's, and its entries are of type `T`.
    unsafe fn list<T: Clone + Default>(
        &self,
        call: unsafe fn(RawFd, *mut nvme_csd_programs) -> nix::Result<i32>,
    ) -> io::Result<Vec<T>> {
        let mut capacity = 64;
        loop {
            let mut entries = vec![T::default(); capacity as usize];
            let mut request = nvme_csd_programs {
                programs: entries.as_mut_ptr() as u64,
                capacity,
                count: 0,
            };
            // SAFETY: By the invariant and the requirement, the call writes `request` and at most
            // `capacity` entries.
            unsafe { call(self.fd(), &mut request) }?;
            if request.count <= capacity {
                entries.truncate(request.count as usize);
                return Ok(entries);
            }
            capacity = request.count;
        }
    }

    pub(super) fn load_program(&self, code: u8, image: &[u8]) -> io::Result<u32> {
        let mut request = nvme_csd_load_program {
            image: image.as_ptr() as u64,
            size: image.len().try_into().or(Err(Errno::E2BIG))?,
            code: code.into(),
            ..Default::default()
        };
        // SAFETY: By the invariant the call touches only `request`, and reads `image`.
        unsafe { ioctl::load_program(self.fd(), &mut request) }?;
        Ok(request.program)
    }

    pub(super) fn unload_program(&self, mut program: u32) -> io::Result<()> {
        // SAFETY: By the invariant the call only reads `program`.
        unsafe { ioctl::unload_program(self.fd(), &mut program) }?;
        Ok(())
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

    pub(super) fn prove_file(&self, file: BorrowedFd<'_>) -> io::Result<nvme_csd_file> {
        let mut request = nvme_csd_file {
            fd: file.as_raw_fd(),
            ..Default::default()
        };
        // SAFETY: By the invariant the call touches only `request`.
        unsafe { ioctl::prove_file(self.fd(), &mut request) }?;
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

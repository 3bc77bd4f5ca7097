// SPDX-License-Identifier: MIT OR Apache-2.0
//! A generic character device, and the two ioctls that send a command through it.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::ptr::null_mut;

use nix::errno::Errno;

use super::command::Command;
use super::discovery::Generic;
use super::status;
use crate::device::Failure;

/// `struct nvme_passthru_cmd64`. The older structure has only half of the result.
#[repr(C)]
#[derive(Default)]
struct Request {
    opcode: u8,
    flags: u8,
    reserved: u16,
    nsid: u32,
    cdw2: u32,
    cdw3: u32,
    metadata: u64,
    address: u64,
    metadata_bytes: u32,
    data_bytes: u32,
    dwords: [u32; 6],
    timeout_ms: u32,
    reserved2: u32,
    result: u64,
}

nix::ioctl_none!(namespace_id, b'N', 0x40);
nix::ioctl_readwrite!(admin_command, b'N', 0x47, Request);
nix::ioctl_readwrite!(io_command, b'N', 0x48, Request);

/// The buffer of a command.
#[derive(Debug)]
pub enum Data<'a> {
    /// It moves no data.
    None,
    /// It receives into this.
    In(&'a mut [u8]),
    /// It sends this.
    Out(&'a [u8]),
}

/// An open compute or memory namespace.
///
/// # Invariants
///
/// The descriptor has answered `NVME_IOCTL_ID` with the NSID of `generic`, and the namespace has said
/// that its command set is that of `generic`.
#[derive(Debug)]
pub struct Namespace {
    file: File,
    generic: Generic,
}

impl Namespace {
    /// Opens one that [`discover`](super::discover) found. The module does not bind to a device
    /// while its memory namespace is open.
    pub fn open(generic: &Generic) -> io::Result<Self> {
        let file = File::options()
            .read(true)
            .write(true)
            .open(generic.node())?;
        // SAFETY: The request has no argument.
        let nsid = unsafe { namespace_id(file.as_raw_fd()) }?;
        if nsid as u32 != generic.nsid() {
            return Err(Errno::ENODEV.into());
        }
        let generic = generic.clone();
        let namespace = Self { file, generic };
        // The name may have passed to a block namespace, where Memory Fill's opcode destroys data.
        // Identify means the same in every command set.
        match namespace.identify(0x03, 0) {
            Ok(list) if command_set(&list) == namespace.generic.csi() => Ok(namespace),
            Err(Failure::Host(errno)) => Err(io::Error::from_raw_os_error(errno)),
            Ok(_) | Err(_) => Err(Errno::ENODEV.into()),
        }
    }

    /// Its identifier.
    pub fn nsid(&self) -> u32 {
        self.generic.nsid()
    }

    /// The most that one command moves, with a buffer that starts on a page.
    pub fn max_transfer_bytes(&self) -> usize {
        self.generic.max_transfer_bytes()
    }

    /// Sends an admin command to its controller or an I/O command to it, waits, and gives the
    /// 64-bit result. `data` has the command's length and direction, or the failure is `EINVAL`.
    pub fn send(&self, command: &Command, data: Data<'_>) -> Result<u64, Failure> {
        let (address, bytes, fits) = match data {
            Data::None => (null_mut(), 0, true),
            Data::In(to) => (to.as_mut_ptr(), to.len(), !command.sends_data()),
            Data::Out(from) => (from.as_ptr().cast_mut(), from.len(), command.sends_data()),
        };
        if !fits || bytes != command.data_bytes {
            return Err(Failure::Host(Errno::EINVAL as i32));
        }
        // SAFETY: The buffer has the command's length, and is writable if the command receives.
        unsafe { self.send_at(command, address) }
    }

    /// # Safety
    ///
    /// `address` is valid for the command's length and direction.
    pub(crate) unsafe fn send_at(
        &self,
        command: &Command,
        address: *mut u8,
    ) -> Result<u64, Failure> {
        let invalid = Failure::Host(Errno::EINVAL as i32);
        // An opcode means something else in another command set, which might move other data.
        let is_compute = self.generic.csi() == super::CSI_COMPUTE;
        if !command.is_admin && is_compute != (command.opcode == 0x01) {
            return Err(invalid);
        }
        let mut request = Request {
            opcode: command.opcode,
            nsid: command.nsid,
            cdw2: command.cdw2,
            address: address as u64,
            data_bytes: command.data_bytes.try_into().or(Err(invalid))?,
            dwords: command.dwords,
            ..Request::default()
        };
        let call = match command.is_admin {
            true => admin_command,
            false => io_command,
        };
        // SAFETY: `request` has the kernel's layout. By the invariants of both types the device
        // moves just the bytes that the caller vouches for, and no signal ends the call before that.
        match unsafe { call(self.file.as_raw_fd(), &mut request) } {
            Ok(0) => Ok(request.result),
            Ok(field) => match field as u16 & 0x7ff {
                status if status::shows_reset(status) => Err(Failure::Reset),
                status => Err(Failure::Device(status)),
            },
            // The driver cancelled the command, or a multipath head has no live path.
            Err(Errno::EINTR | Errno::EWOULDBLOCK) => Err(Failure::Reset),
            Err(Errno::ENODEV) => Err(Failure::Gone),
            Err(errno) => Err(Failure::Host(errno as i32)),
        }
    }

    pub(super) fn file(&self) -> &File {
        &self.file
    }

    pub(super) fn generic(&self) -> &Generic {
        &self.generic
    }
}

/// The CSI in a list of namespace identifiers, each of which has a type, a length and two reserved
/// bytes. A namespace that gives none is an ordinary one.
fn command_set(mut list: &[u8]) -> u8 {
    const CSI: u8 = 4;
    while let [kind, length @ 1..=u8::MAX, _, _, rest @ ..] = list {
        if let (CSI, [csi, ..]) = (*kind, rest) {
            return *csi;
        }
        list = rest.get(usize::from(*length)..).unwrap_or_default();
    }
    0
}

#[cfg(test)]
mod tests {
    use super::command_set;

    #[test]
    fn the_command_set_is_found_after_other_identifiers_and_is_otherwise_nvm() {
        let eui64 = [1, 8, 0, 0, 4, 1, 0, 0, 9, 9, 9, 9];
        assert_eq!(command_set(&[&eui64[..], &[4, 1, 0, 0, 3]].concat()), 3);
        assert_eq!(command_set(&[&eui64[..], &[0; 8]].concat()), 0);
        assert_eq!(command_set(&eui64[..9]), 0);
    }
}

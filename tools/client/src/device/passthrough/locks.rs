// SPDX-License-Identifier: MIT OR Apache-2.0
//! How processes share a device: with locks on byte ranges of its memory namespace's node.
//!
//! A lock on the bytes from A to B is a lease on those addresses of local memory. Single bytes far
//! beyond any memory stand for range sets and program indexes. The locks belong to an open file
//! description, so they separate the threads of one process too, and Linux drops them when a
//! process dies. It dies only after its last command has completed.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;

use nix::fcntl::{FcntlArg, fcntl};
use nix::libc::{self, c_int, c_short, off_t};

/// No memory namespace that we use is larger.
pub(super) const MAX_MEMORY_BYTES: u64 = 1 << 48;

/// Something other than memory that only one holder may change.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Lock {
    /// Shared from before a range set is created until it has its lock. Deleting a set, or searching
    /// for leaked ones, takes it exclusively.
    Sets,
    /// The right to deactivate programs.
    Activation,
    /// The range set with this RSID.
    Set(u16),
    /// Shared while the program at this index waits for the run that it was activated for.
    Active(u16),
    /// An index that holds a downloaded program.
    Download(u16),
}

/// One holder of locks. It does not see its own, and dropping it releases them.
#[derive(Debug)]
pub(crate) struct Locks(File);

/// Local memory that nobody else uses, until this is dropped. It holds what its last user left.
#[derive(Debug)]
pub struct Lease {
    locks: Locks,
    range: Range<u64>,
}

impl Lock {
    fn bytes(self) -> Range<u64> {
        let (table, index) = match self {
            Self::Sets => (0, 0),
            Self::Activation => (0, 1),
            Self::Set(set) => (1, set),
            Self::Active(index) => (2, index),
            Self::Download(index) => (3, index),
        };
        let start = 2 * MAX_MEMORY_BYTES + (table << 16) + u64::from(index);
        start..start + 1
    }
}

impl Locks {
    pub(super) fn open(node: &Path) -> io::Result<Self> {
        File::options().read(true).write(true).open(node).map(Self)
    }

    /// Says whether it got the lock. It never waits.
    pub(crate) fn take(&self, lock: Lock) -> bool {
        self.set(libc::F_WRLCK, lock.bytes()).is_ok()
    }

    /// The same for a lock that others may share.
    pub(crate) fn share(&self, lock: Lock) -> bool {
        self.set(libc::F_RDLCK, lock.bytes()).is_ok()
    }

    pub(crate) fn release(&self, lock: Lock) {
        // If the kernel has no memory to split a lock, that lasts until the descriptor is closed.
        let _ = self.set(libc::F_UNLCK, lock.bytes());
    }

    /// Whether another holder has it.
    pub(crate) fn is_held(&self, lock: Lock) -> bool {
        self.held_in(lock.bytes()).is_some()
    }

    /// Whether another holder has any local memory.
    pub(crate) fn sees_lease(&self) -> bool {
        self.held_in(0..MAX_MEMORY_BYTES).is_some()
    }

    /// How much of `memory` other holders have.
    pub(super) fn leased_bytes(&self, memory: Range<u64>) -> u64 {
        let (mut unsearched, mut sum) = (vec![memory], 0);
        while let Some(range) = unsearched.pop() {
            if let Some(held) = self.held_in(range.clone()) {
                let (start, end) = (held.start.max(range.start), held.end.min(range.end));
                sum += end - start;
                unsearched.extend([range.start..start, end..range.end]);
            }
        }
        sum
    }

    /// Takes the first `bytes` of `memory` that are free and start on a `unit`, if there are any.
    pub(super) fn lease(
        self,
        memory: Range<u64>,
        bytes: u64,
        unit: u64,
    ) -> io::Result<Option<Lease>> {
        let (mut start, bytes) = (memory.start, bytes.max(1));
        while bytes <= memory.end.saturating_sub(start) {
            let range = start..start + bytes;
            match self.set(libc::F_WRLCK, range.clone()) {
                Ok(()) => return Ok(Some(Lease { locks: self, range })),
                Err(nix::Error::EAGAIN | nix::Error::EACCES) => {}
                Err(cause) => return Err(cause.into()),
            }
            // If the other holder has just left, the same place is tried again.
            if let Some(held) = self.held_in(range) {
                start = held.end.next_multiple_of(unit);
            }
        }
        Ok(None)
    }

    fn set(&self, kind: c_int, bytes: Range<u64>) -> nix::Result<()> {
        fcntl(&self.0, FcntlArg::F_OFD_SETLK(&describe(kind, &bytes))).map(drop)
    }

    /// One of the locks that others have on some of `bytes`.
    fn held_in(&self, bytes: Range<u64>) -> Option<Range<u64>> {
        let mut lock = describe(libc::F_WRLCK, &bytes);
        // A length of 0 means all the rest, both here and in the answer.
        if bytes.is_empty()
            || fcntl(&self.0, FcntlArg::F_OFD_GETLK(&mut lock)).is_err()
            || c_int::from(lock.l_type) == libc::F_UNLCK
        {
            return None;
        }
        let (start, length) = (lock.l_start as u64, lock.l_len as u64);
        Some(
            start..if length == 0 {
                off_t::MAX as u64
            } else {
                start + length
            },
        )
    }
}

impl Lease {
    /// Its addresses in the memory namespace.
    pub fn range(&self) -> Range<u64> {
        self.range.clone()
    }

    /// The holder, which may take other locks too.
    pub(crate) fn locks(&self) -> &Locks {
        &self.locks
    }
}

fn describe(kind: c_int, bytes: &Range<u64>) -> libc::flock {
    libc::flock {
        l_type: kind as c_short,
        l_whence: libc::SEEK_SET as c_short,
        l_start: bytes.start as off_t,
        l_len: (bytes.end - bytes.start) as off_t,
        l_pid: 0,
    }
}

#[cfg(test)]
mod tests;

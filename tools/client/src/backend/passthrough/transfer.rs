// SPDX-License-Identifier: MIT OR Apache-2.0
//! Moves bytes between a file and local memory: through a CMB if it can, else through host memory.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use nix::errno::Errno;
use nix::libc::EIO;

use super::memory::Memory;
use crate::device::passthrough::{Command, Data};
use crate::device::{Failure, Staging};
use crate::peer::{CmbPool, Extent, Route, TransferError, Window, random};

/// How often a part is stored while its drives keep changing, before it turns to host memory.
const STORE_TRIES: usize = 3;
/// Nothing else limits a Memory Fill, and a slow command resets the controller.
const MAX_FILL_BYTES: u64 = 256 << 20;
const PROOF_BYTES: usize = 8;
/// Data Transfer Error, and Invalid Use of Controller Memory Buffer.
const TRANSFER_ERRORS: [u16; 2] = [0x004, 0x012];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Load,
    Store,
}

/// One load or store. `address` is on a dword, and a load zeroes the rest of its last dword.
#[derive(Clone, Copy)]
pub(super) struct Transfer<'a> {
    pub(super) file: &'a File,
    pub(super) position: u64,
    pub(super) address: u64,
    pub(super) length: u64,
}

impl Transfer<'_> {
    /// Loads or stores, and says why the data went through host memory if it did.
    pub(super) fn run(
        self,
        memory: &mut Memory,
        route: &mut Result<Route, Staging>,
        direction: Direction,
        require_p2p: bool,
    ) -> Result<Option<Staging>, Failure> {
        let why = match route {
            Err(why) => *why,
            Ok(route) => match self.through_cmb(memory, route, direction) {
                Err(Failure::NotP2p(Staging::Unaligned)) => Staging::Unaligned,
                Err(Failure::NotP2p(why)) => {
                    // A reset of the device takes its CMB too, and is no reason to leave the route.
                    memory.check()?;
                    route.doubt();
                    why
                }
                moved => return moved.map(|()| None),
            },
        };
        // Only trying host memory shows whether the file or the route is to blame for an I/O error.
        let is_in_doubt = why == Staging::IoError;
        match direction {
            _ if require_p2p && !is_in_doubt => {}
            Direction::Load => self.load_through_host(memory)?,
            Direction::Store => {
                self.store_through_host(memory)?;
                if is_in_doubt {
                    self.file.sync_data().map_err(of_file)?;
                }
            }
        }
        match require_p2p {
            true => Err(Failure::NotP2p(why)),
            false => Ok(Some(why)),
        }
    }

    fn through_cmb(
        self,
        memory: &mut Memory,
        route: &mut Route,
        direction: Direction,
    ) -> Result<(), Failure> {
        match direction {
            // The device takes any dword of a block that was read whole.
            Direction::Load if self.position.is_multiple_of(4) => {
                self.load_through_cmb(memory, route)
            }
            Direction::Store if self.position.is_multiple_of(route.unit()) => {
                self.store_through_cmb(memory, route)
            }
            _ => Err(Failure::NotP2p(Staging::Unaligned)),
        }
    }

    fn load_through_cmb(self, memory: &mut Memory, route: &mut Route) -> Result<(), Failure> {
        let end = self.position + self.length;
        for extent in route.extents(self.position..end)? {
            let (Extent::Data(range) | Extent::Hole(range)) = &extent;
            let mut rest = self.part(range.start.max(self.position), range.end.min(end));
            if let Extent::Hole(_) = extent {
                zero(
                    memory,
                    Some(&route.pool),
                    rest.address,
                    rest.length.next_multiple_of(4),
                )?;
                continue;
            }
            while rest.length > 0 {
                let moved = route
                    .pool
                    .with_window(|window| rest.load_window(memory, route, window))?;
                rest = rest.skip(moved);
            }
        }
        Ok(())
    }

    /// Loads a first part, and gives its length.
    fn load_window(
        self,
        memory: &mut Memory,
        route: &Route,
        window: &Window,
    ) -> Result<u64, Failure> {
        prove(memory, &route.pool, window)?;
        let lead = self.position % route.unit();
        let end = (lead + self.length).min(window.len() as u64) as usize;
        route.read(window, self.position - lead, end)?;
        let padded = end.next_multiple_of(4);
        if padded > end {
            window.set(end, &[0; 4][..padded - end])?;
        }
        copy(
            memory,
            window,
            Command::memory_write,
            self.address,
            lead as usize,
            padded,
        )?;
        Ok(end as u64 - lead)
    }

    fn store_through_cmb(self, memory: &mut Memory, route: &mut Route) -> Result<(), Failure> {
        let (pool, end) = (Arc::clone(&route.pool), self.position + self.length);
        let tail = end - end % route.unit();
        let (mut rest, mut tries) = (self.part(self.position, tail), 0);
        while rest.length > 0 {
            match pool.with_window(|window| rest.store_window(memory, route, window))? {
                Some(moved) => (rest, tries) = (rest.skip(moved), 0),
                None if tries + 1 < STORE_TRIES => tries += 1,
                None => return Err(Failure::NotP2p(Staging::Unproven)),
            }
        }
        self.part(tail, end).store_through_host(memory)
    }

    /// Stores a first part, and gives its length unless it has to be stored again.
    fn store_window(
        self,
        memory: &mut Memory,
        route: &mut Route,
        window: &Window,
    ) -> Result<Option<u64>, Failure> {
        prove(memory, &route.pool, window)?;
        let length = self.length.min(window.len() as u64);
        let is_stored = route.write(window, self.position..self.position + length, || {
            let bytes = length as usize;
            let fetch = || copy(memory, window, Command::memory_read, self.address, 0, bytes);
            window.receive(bytes, memory.max_transfer, fetch)?;
            // What a device holds after a reset must not reach the file, even until the retry.
            memory.check_after_command()?;
            window
                .is_intact()
                .then_some(())
                .ok_or(Failure::NotP2p(Staging::CmbLost))
        })?;
        Ok(is_stored.then_some(length))
    }

    fn load_through_host(self, memory: &mut Memory) -> Result<(), Failure> {
        memory.write_with(self.address, self.length as usize, |offset, to| {
            let read = self.file.read_exact_at(to, self.position + offset as u64);
            read.map_err(|cause| match cause.kind() {
                io::ErrorKind::UnexpectedEof => Failure::EndOfFile(offset as u64),
                _ => of_file(cause),
            })
        })
    }

    fn store_through_host(self, memory: &mut Memory) -> Result<(), Failure> {
        let mut rest = self;
        while rest.length > 0 {
            let bytes = memory.read(rest.address, memory.max_transfer.min(rest.length as usize))?;
            memory.check_after_command()?;
            self.file
                .write_all_at(&bytes, rest.position)
                .map_err(of_file)?;
            rest = rest.skip(bytes.len() as u64);
        }
        Ok(())
    }

    /// The part between two positions of the file.
    fn part(self, start: u64, end: u64) -> Self {
        Self {
            file: self.file,
            position: start,
            address: self.address + (start - self.position),
            length: end - start,
        }
    }

    fn skip(self, bytes: u64) -> Self {
        self.part(self.position + bytes, self.position + self.length)
    }
}

/// Zeroes whole dwords. A device without Memory Fill gets its zeros from a CMB if there is one, so
/// that a peer-to-peer job does not send more of them from host memory than it has data.
pub(super) fn zero(
    memory: &mut Memory,
    pool: Option<&Arc<CmbPool>>,
    address: u64,
    length: u64,
) -> Result<(), Failure> {
    let parts = |most: u64| {
        (0..length)
            .step_by(most as usize)
            .map(move |at| (address + at, most.min(length - at)))
    };
    if memory.device.has_fill() {
        let namespace = memory.device.memory();
        return parts(MAX_FILL_BYTES).try_for_each(|(address, bytes)| {
            let command = Command::memory_fill(namespace.nsid(), address, bytes as u32);
            namespace.send(&command, Data::None).map(drop)
        });
    }
    let through = |pool: &Arc<CmbPool>| {
        pool.with_window(|window| {
            prove(memory, pool, window)?;
            let most = memory
                .max_transfer
                .min(window.len())
                .min(length.max(4) as usize);
            window.set(0, &vec![0; most])?;
            parts(most as u64).try_for_each(|(address, bytes)| {
                copy(
                    memory,
                    window,
                    Command::memory_write,
                    address,
                    0,
                    bytes as usize,
                )
            })
        })
    };
    match pool.map(through) {
        None | Some(Err(Failure::NotP2p(_))) => {
            memory.write_with(address, length as usize, |_, to| {
                to.fill(0);
                Ok(())
            })
        }
        Some(zeroed) => zeroed,
    }
}

/// Has the device copy a random number from a CMB and back, once for each lease. Nothing else would
/// show that its reads of that CMB give wrong data.
fn prove(memory: &mut Memory, pool: &Arc<CmbPool>, window: &Window) -> Result<(), Failure> {
    let is_this = |(other, resets): &(Arc<CmbPool>, _)| {
        Arc::ptr_eq(other, pool) && *resets == window.resets()
    };
    if memory.proofs.iter().any(is_this) {
        return Ok(());
    }
    let (address, number) = (memory.scratch(), random(PROOF_BYTES));
    let send = |command: fn(u32, u64, u32) -> Command| {
        copy(memory, window, command, address, 0, PROOF_BYTES)
    };
    window.set(0, &number)?;
    send(Command::memory_write)?;
    window.receive(PROOF_BYTES, PROOF_BYTES, || send(Command::memory_read))?;
    if !window.starts_with(&number) {
        return Err(Failure::NotP2p(Staging::CmbDead));
    }
    memory.proofs.push((Arc::clone(pool), window.resets()));
    Ok(())
}

/// Sends Memory Read or Memory Write for the bytes of `window` from `start` to `end`. Commands end
/// at multiples of the limit, so that none touches more pages than that has.
fn copy(
    memory: &Memory,
    window: &Window,
    command: fn(u32, u64, u32) -> Command,
    address: u64,
    start: usize,
    end: usize,
) -> Result<(), Failure> {
    let (namespace, mut at) = (memory.device.memory(), start);
    while at < end {
        let next = (at + 1).next_multiple_of(memory.max_transfer).min(end);
        let command = command(
            namespace.nsid(),
            address + (at - start) as u64,
            (next - at) as u32,
        );
        window
            .send(namespace, &command, at)
            .map_err(|failure| match failure {
                Failure::Device(status) if TRANSFER_ERRORS.contains(&status) => {
                    Failure::NotP2p(Staging::CmbDead)
                }
                Failure::Host(errno) => TransferError::Io(Errno::from_raw(errno)).into(),
                _ => failure,
            })?;
        at = next;
    }
    Ok(())
}

fn of_file(cause: io::Error) -> Failure {
    Failure::File(cause.raw_os_error().unwrap_or(EIO))
}

// SPDX-License-Identifier: GPL-2.0

//! Operations. Whatever can be checked is checked when one is made.

use super::{buffer::Operand, program::Code, Step};
use crate::{
    align::Align,
    controller::{epoch::Epoch, programs::Selector, Controller},
    failure::{Failure, Outcome},
    file::{transfer::Transfer, Target},
    nvme::command::{range_descriptor, DESCRIPTOR_BYTES},
    route::Route,
    sys::file::Access,
};
use kernel::{alloc::Flags, prelude::*, sync::Arc};

pub(crate) const MAX_PARAMS_BYTES: u32 = 4096;

/// Where in a file a load or store starts. Its operand gives the length.
pub(crate) struct FileRange {
    target: Arc<Target>,
    position: u64,
    require_p2p: bool,
    /// Set once the transfer starts, or once [`share_window`] has found that its route fails.
    route: Option<Route>,
    /// The leading bytes that [`share_window`] has moved.
    done: u64,
    /// Whether those came from a file, and never were in local memory.
    is_copied: bool,
    /// For a store: nothing will use its operand's contents again.
    pub(crate) discards: bool,
}

/// How much of its operand a store takes.
#[derive(Clone, Copy)]
pub(crate) enum Length {
    Whole,
    /// The low 32 bits of the result before it.
    FromResult,
}

/// A run of a program.
pub(crate) struct Execute {
    pub(super) program: Code,
    pub(super) cparam: [u64; 2],
    pub(super) operands: KVec<Operand>,
    /// The range descriptors, and then the parameter block.
    data: KVec<u8>,
    /// Whether the first dword of the parameter block is taken from the result before.
    pub(super) first_param_from_result: bool,
}

/// An operation. A load or store of memory owns a copy of the data, padded to a dword.
pub(crate) enum Op {
    LoadFile(Operand, FileRange),
    LoadMemory(Operand, KVVec<u8>),
    StoreFile(Operand, FileRange, Length),
    StoreMemory(Operand, KVVec<u8>, Length),
    Execute(Execute),
    /// Zeroes all but this many leading bytes, which are under 4.
    Fill(Operand, u64),
    Copy([Operand; 2]),
}

impl FileRange {
    pub(crate) fn new(target: Arc<Target>, position: u64, require_p2p: bool) -> Self {
        Self {
            target,
            position,
            require_p2p,
            route: None,
            done: 0,
            is_copied: false,
            discards: false,
        }
    }

    fn check(&self, access: Access, operand: &Operand) -> Result {
        i64::try_from(self.position.saturating_add(operand.length())).map_err(|_| ERANGE)?;
        self.target.file.may(access)
    }

    /// Moves the first `length` bytes of `operand`, and gives that length.
    fn transfer(
        &mut self,
        (controller, epoch): (&Controller, &Epoch),
        access: Access,
        operand: &Operand,
        length: u64,
    ) -> Outcome<u64> {
        let route = match access {
            Access::Read => self.target.route().for_load(self.position),
            Access::Write => self.target.route().for_store(self.position),
        };
        let transfer = Transfer {
            target: &self.target,
            epoch,
            position: self.position,
            address: operand.address(),
            length,
        };
        let route = self.route.get_or_insert(route);
        transfer.run(controller, access, self.done, route, self.require_p2p)?;
        Ok(length)
    }

    fn whole<'a>(&'a self, epoch: &'a Epoch, operand: &Operand) -> Transfer<'a> {
        Transfer {
            target: &self.target,
            epoch,
            position: self.position,
            address: operand.address(),
            length: operand.length(),
        }
    }
}

/// If the first few steps can share a window of the CMB, moves their data that way, and leaves
/// them only the rest to do.
pub(super) fn share_window<T>(controller: &Controller, epoch: &Epoch, steps: &mut [Step<T>]) {
    let [first, second, ..] = steps else {
        return;
    };
    match (&mut first.op, &mut second.op) {
        (Op::LoadFile(to, load), Op::StoreFile(from, store, Length::Whole))
            if store.discards && (to.address(), to.length()) == (from.address(), from.length()) =>
        {
            let (done, lost) = load
                .whole(epoch, to)
                .copy(store.whole(epoch, from), controller);
            (load.done, store.done, store.is_copied) = (done, done, done > 0);
            match lost {
                Some((Access::Read, reason)) => load.route = Some(Route::Host(reason)),
                Some((Access::Write, reason)) => store.route = Some(Route::Host(reason)),
                None => {}
            }
        }
        (
            Op::StoreFile(
                _,
                FileRange {
                    done: 0,
                    route: None,
                    ..
                },
                _,
            ),
            Op::StoreFile(..),
        ) => {
            let stores = steps.iter().map_while(|step| match &step.op {
                Op::StoreFile(from, range, Length::Whole) => Some(range.whole(epoch, from)),
                _ => None,
            });
            let (count, lost) = Transfer::store_adjacent(stores, controller);
            for (n, step) in steps.iter_mut().enumerate().take(count + 1) {
                match &mut step.op {
                    Op::StoreFile(from, range, _) if n < count => range.done = from.length(),
                    Op::StoreFile(_, range, _) => range.route = lost.map(Route::Host),
                    _ => {}
                }
            }
        }
        _ => {}
    }
}

impl Length {
    fn of(self, operand: &Operand, result: u64) -> Outcome<u64> {
        match (self, result & u64::from(u32::MAX)) {
            (Self::Whole, _) => Ok(operand.length()),
            (Self::FromResult, length) if length <= operand.length() => Ok(length),
            (Self::FromResult, _) => Err(Failure::TooLong),
        }
    }
}

impl Execute {
    pub(crate) fn new(
        controller: &Controller,
        program: Code,
        cparam: [u64; 2],
        operands: KVec<Operand>,
        params: &[u8],
    ) -> Result<Self> {
        let namespaces = &controller.namespaces;
        let limits = namespaces.compute_limits;
        if operands.len() > limits.max_ranges as usize || params.len() > MAX_PARAMS_BYTES as usize {
            return Err(E2BIG);
        }
        if !Align::DWORD.divides(params.len() as u64) {
            return Err(EINVAL);
        }

        let mut data = KVec::with_capacity(
            operands.len() * DESCRIPTOR_BYTES + params.len(),
            GFP_KERNEL_ACCOUNT,
        )?;
        for (n, operand) in operands.iter().enumerate() {
            if operand.length() == 0
                || !limits.range_unit.divides(operand.address())
                || operands
                    .iter()
                    .take(n)
                    .any(|earlier| earlier.overlaps(operand))
            {
                return Err(EINVAL);
            }
            let length = limits
                .range_unit
                .up(operand.length())
                .try_into()
                .map_err(|_| ERANGE)?;
            let range = range_descriptor(namespaces.memory.nsid(), operand.address(), length);
            data.extend_from_slice(&range, GFP_KERNEL)?;
        }
        data.extend_from_slice(params, GFP_KERNEL)?;
        Ok(Self {
            program,
            cparam,
            operands,
            data,
            first_param_from_result: false,
        })
    }

    pub(super) fn params(&self) -> &[u8] {
        let descriptors = self.operands.len() * DESCRIPTOR_BYTES;
        self.data.get(descriptors..).unwrap_or_default()
    }

    fn run(&mut self, controller: &Controller, epoch: &Epoch, previous: u64) -> Outcome<u64> {
        let ranges = self.operands.len();
        if self.first_param_from_result {
            let params = self.data.get_mut(ranges * DESCRIPTOR_BYTES..);
            *params.and_then(<[u8]>::first_chunk_mut).ok_or(EINVAL)? =
                (previous as u32).to_le_bytes();
        }
        let program = match &self.program {
            Code::BuiltIn(id) => Selector::Id(*id),
            Code::Indexed(index) => Selector::Index(*index),
            Code::Loaded(program, _) => Selector::Image(&program.image),
        };
        controller.execute(epoch, program, self.cparam, ranges as u32, &self.data)
    }
}

impl Op {
    pub(crate) fn load_file(to: Operand, from: FileRange) -> Result<Self> {
        from.check(Access::Read, &to)?;
        Ok(Self::LoadFile(to, from))
    }

    pub(crate) fn store_file(from: Operand, to: FileRange, length: Length) -> Result<Self> {
        to.check(Access::Write, &from)?;
        Ok(Self::StoreFile(from, to, length))
    }

    /// Allocates host memory with `flags`, and has `read` copy the caller's data into it.
    pub(crate) fn load_memory(
        to: Operand,
        flags: Flags,
        read: impl FnOnce(&mut [u8]) -> Result,
    ) -> Result<Self> {
        let mut data = host_buffer(&to, flags)?;
        read(data.get_mut(..to.length() as usize).ok_or(ERANGE)?)?;
        Ok(Self::LoadMemory(to, data))
    }

    pub(crate) fn store_memory(from: Operand, flags: Flags, length: Length) -> Result<Self> {
        let data = host_buffer(&from, flags)?;
        Ok(Self::StoreMemory(from, data, length))
    }

    pub(crate) fn fill(to: Operand) -> Result<Self> {
        if !Align::DWORD.divides(to.length()) {
            return Err(EINVAL);
        }
        Ok(Self::Fill(to, 0))
    }

    pub(crate) fn copy(from: Operand, to: Operand) -> Result<Self> {
        if from.length() != to.length() || !Align::DWORD.divides(to.length()) || from.overlaps(&to)
        {
            return Err(EINVAL);
        }
        Ok(Self::Copy([from, to]))
    }

    pub(crate) fn operands(&self) -> &[Operand] {
        match self {
            Self::LoadFile(operand, _)
            | Self::LoadMemory(operand, _)
            | Self::StoreFile(operand, ..)
            | Self::StoreMemory(operand, ..)
            | Self::Fill(operand, _) => core::slice::from_ref(operand),
            Self::Execute(execute) => &execute.operands,
            Self::Copy(operands) => operands,
        }
    }

    /// The identifier, the index or the handle of the program that it runs.
    pub(crate) fn program(&self) -> Option<u64> {
        match self {
            Self::Execute(execute) => Some(match execute.program {
                Code::BuiltIn(id) => id,
                Code::Indexed(index) => index.into(),
                Code::Loaded(_, handle) => handle.into(),
            }),
            _ => None,
        }
    }

    /// The route that a file's data took, or would have taken had the operation allowed it.
    pub(crate) fn route(&self) -> Option<Route> {
        match self {
            Self::LoadFile(_, range) | Self::StoreFile(_, range, _) => range.route,
            _ => None,
        }
    }

    /// Whether a success with this result counts only if the canary is alive afterwards. That is so
    /// when data from local memory was last handled by a drive, and not by a command of the device.
    pub(super) fn needs_canary(&self, result: u64) -> bool {
        match (self, self.route()) {
            (Self::StoreFile(_, range, _), Some(Route::Peer(peer))) => {
                // A tail goes through host memory, and a copy's window has a canary of its own.
                peer.write_unit.divides(result) && !(range.is_copied && range.done == result)
            }
            _ => false,
        }
    }

    /// Gives the program's result, or the bytes moved. `previous` is that of the operation before.
    pub(crate) fn run(
        &mut self,
        controller: &Controller,
        epoch: &Epoch,
        previous: u64,
    ) -> Outcome<u64> {
        let namespaces = &controller.namespaces;
        match self {
            Self::LoadFile(to, range) => {
                range.transfer((controller, epoch), Access::Read, to, to.length())
            }
            Self::LoadMemory(to, data) => {
                namespaces.write(to.address(), dwords(data, to.length())?)?;
                Ok(to.length())
            }
            Self::StoreFile(from, range, length) => {
                let length = length.of(from, previous)?;
                // Check first, so that the garbage a reset leaves does not reach the file.
                if range.done < length {
                    controller.check_reset_count(epoch)?;
                }
                range.transfer((controller, epoch), Access::Write, from, length)
            }
            Self::StoreMemory(from, data, length) => {
                let length = length.of(from, previous)?;
                namespaces.read(from.address(), dwords(data, length)?)?;
                Ok(length)
            }
            Self::Execute(execute) => execute.run(controller, epoch, previous),
            Self::Fill(to, keep) => {
                controller.zero(to.address() + *keep..to.address() + to.length())?;
                Ok(to.length())
            }
            Self::Copy([from, to]) => {
                if epoch.has_memory_copy {
                    namespaces.copy(from.address(), to.address(), to.length())?;
                } else {
                    namespaces.copy_through_host(from.address(), to.address(), to.length())?;
                }
                Ok(to.length())
            }
        }
    }
}

/// Zeroed host memory for `operand`, rounded up to a dword.
fn host_buffer(operand: &Operand, flags: Flags) -> Result<KVVec<u8>> {
    let bytes = Align::DWORD.up(operand.length()).try_into()?;
    Ok(KVVec::zeroed(bytes, flags | __GFP_NOWARN)?)
}

/// The dwords that hold the first `length` bytes.
fn dwords(data: &mut [u8], length: u64) -> Result<&mut [u8]> {
    data.get_mut(..Align::DWORD.up(length) as usize)
        .ok_or(ERANGE)
}

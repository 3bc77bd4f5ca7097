// SPDX-License-Identifier: MIT OR Apache-2.0

//! The Load Program command, and the types that it takes.

use std::sync::Arc;

use nvme_csd_ebpf::{MAX_IMAGE_BYTES, PROGRAM_TYPE};

use super::ComputeNamespace;
use super::programs::Label;
use super::resident::Resident;
use crate::nvme::fields::put;
use crate::nvme::{Status, require};
use crate::request::Request;
use crate::sync::lock;

/// A vendor-specific type's number means nothing by itself, so its descriptor names it.
const EBPF_NAME: &str = "nvme-csd eBPF";
const EBPF_VERSION: u8 = 1;

impl ComputeNamespace {
    pub(crate) fn program_type_log(&self) -> Vec<u8> {
        let mut log = vec![0; 32];
        if self.limits.ebpf.is_some() {
            log.resize(64, 0);
            log[0] = 1;
            put(&mut log, 32, [PROGRAM_TYPE, EBPF_VERSION]);
            put(&mut log, 40, EBPF_NAME);
        }
        log
    }

    /// The last piece completes once the program is compiled.
    pub(crate) fn load_program(self: &Arc<Self>, request: Request) {
        let index = request.command.bits(10, 15, 0) as u16;
        let image = if request.command.bit(10, 24) {
            lock(&self.programs).unload(index).map(|()| None)
        } else {
            self.take_piece(index, &request)
        };
        let (image, mode) = match (image, self.limits.ebpf) {
            (Ok(Some(image)), Some(mode)) => (image, mode),
            (outcome, _) => return request.complete(outcome.map(|_| 0)),
        };
        let namespace = Arc::clone(self);
        // If the command is abandoned, the index stays in the compiling state. That is harmless:
        // only a reset abandons an admin command, and a reset discards the table.
        self.compiler.thread.run(move || {
            request.finish(|_| {
                let program = namespace.compiler.compile(&image, mode);
                let outcome = program.as_ref().map(|_| 0).map_err(|&status| status);
                lock(&namespace.programs).install(index, program.ok().map(Resident::Ebpf));
                outcome
            });
        });
    }

    /// Gives the image if this piece completes it.
    fn take_piece(&self, index: u16, request: &Request) -> Result<Option<Vec<u8>>, Status> {
        let command = &request.command;
        let (len, offset) = (command.dword(14), command.dword(15));
        let is_whole = |bytes: u32| bytes.is_multiple_of(1 << self.limits.load_granularity);
        let sound = len > 0 && is_whole(len) && is_whole(offset);
        require(sound, Status::INVALID_FIELD)?;
        let piece = request.receive(len.into())?;
        let mut programs = lock(&self.programs);
        if offset == 0 {
            let label = Label {
                type_code: command.bits(10, 23, 16) as u8,
                id: match command.bits(10, 27, 25) {
                    0 => None,
                    1 => Some(command.qword(12)),
                    _ => return Err(Status::INVALID_FIELD),
                },
                len: command.dword(11) as usize,
            };
            let offered = label.type_code == PROGRAM_TYPE && self.limits.ebpf.is_some();
            require(offered, Status::INVALID_PROGRAM_TYPE)?;
            let sound = is_whole(command.dword(11)) && piece.len() <= label.len;
            require(sound, Status::INVALID_FIELD)?;
            require(label.len <= MAX_IMAGE_BYTES, Status::PROGRAM_TOO_BIG)?;
            let room = usize::from(self.limits.program_mebibytes) << 20;
            programs.reserve(index, label, room)?;
        }
        programs.append(index, offset as usize, &piece)
    }
}

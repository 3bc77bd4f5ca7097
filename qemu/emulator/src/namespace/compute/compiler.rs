// SPDX-License-Identifier: MIT OR Apache-2.0

//! Checks and compiles downloaded programs, on a thread of its own.
//!
//! Compiling can take seconds, and a host resets the controller when an admin command is late. So
//! it neither runs on a queue's thread nor waits behind programs for an engine.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use nvme_csd_ebpf::{Image, Mode, Program, Refusal};

use crate::nvme::Status;
use crate::sync::lock;
use crate::workers::Workers;

/// How many compiled programs are cached. A job loads the same program once for each chunk in
/// flight.
const REMEMBERED: usize = 16;

/// Each controller has its own, so that no host can detect another's programs.
pub(super) struct Compiler {
    pub(super) thread: Workers,
    /// The latest comes first.
    recent: Mutex<VecDeque<(Image, Arc<Program>)>>,
}

impl Compiler {
    pub(super) fn new(thread: Workers) -> Self {
        Self {
            thread,
            recent: Mutex::default(),
        }
    }

    /// Compiles an image, or finds it in the cache. Call it on `thread`, and always with the same
    /// mode.
    pub(super) fn compile(&self, bytes: &[u8], mode: Mode) -> Result<Arc<Program>, Status> {
        let refused = |refusal: Refusal| Status(refusal.status());
        let image = Image::parse(bytes).map_err(refused)?;
        let mut recent = lock(&self.recent);
        let position = recent.iter().position(|(known, _)| *known == image);
        let program = match position.and_then(|position| recent.remove(position)) {
            Some((_, program)) => program,
            None => Arc::new(Program::load(&image, mode).map_err(refused)?),
        };
        recent.push_front((image, Arc::clone(&program)));
        recent.truncate(REMEMBERED);
        Ok(program)
    }
}

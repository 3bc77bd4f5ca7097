// SPDX-License-Identifier: MIT OR Apache-2.0
//! Loading and unloading programs on the shared open file.

use anyhow::{Result, ensure};
use fastrand::Rng;
use nix::errno::Errno::{E2BIG, EDQUOT, EIO, ENOENT, ENOEXEC, EOPNOTSUPP};
use nvme_csd_sys::ioctl;

use super::{Shared, judge, mostly, take_oldest};
use crate::fuzzer::tally::Tally;
use crate::support::loaded::{answering, request};

impl Shared {
    pub(super) fn load_program(&self, rng: &mut Rng, tally: &Tally) -> Result<()> {
        let mut image = answering(rng.u64(..), 8 * rng.usize(..1000));
        if rng.u8(..8) == 0 {
            // The header, or the four instructions. One changed byte cannot make them loop for long.
            image[rng.usize(..64)] = rng.u8(..0x80);
        }
        let mut request = request(&image);
        request.image = mostly(rng, request.image);
        request.size = mostly(rng, request.size.into()) as u32;
        request.code = mostly(rng, request.code.into()) as u32;
        request.flags = mostly(rng, 0) as u32;
        let loaded = self.node.call(ioctl::load_program, &mut request);
        let errors = [E2BIG, EDQUOT, EIO, ENOEXEC, EOPNOTSUPP];
        if judge(tally, "LOAD_PROGRAM", &errors, loaded)?.is_some() {
            ensure!(request.program != 0 && request.flags == 0, "{request:?}");
            self.handles.lock().unwrap().programs.push(request.program);
        }
        Ok(())
    }

    pub(super) fn unload_program(&self, rng: &mut Rng, tally: &Tally) -> Result<()> {
        let oldest = take_oldest(&mut self.handles.lock().unwrap().programs);
        let unloaded = self.node.unload_program(mostly(rng, oldest.into()) as u32);
        judge(tally, "UNLOAD_PROGRAM", &[ENOENT], unloaded).map(drop)
    }
}

// SPDX-License-Identifier: MIT OR Apache-2.0
//! Loads and stores on one file, which check their bytes and tell the path that they took.

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::Result;
use nvme_csd_sys::bindings as sys;

use super::data::expect_same;
use super::machine::wait_until;
use super::raw::{Node, Op, part};

/// The length of each load and store.
pub const BYTES: usize = 256 << 10;

pub struct Route {
    pub node: Node,
    pub added: sys::nvme_csd_file,
    file: File,
}

/// New every time, so that nothing left in the CMB can pass for it.
fn fresh() -> Vec<u8> {
    let mut data = vec![0; BYTES];
    fastrand::fill(&mut data);
    data
}

impl Route {
    /// Creates the file if it has to.
    pub fn to(path: &str) -> Result<Self> {
        let mut options = File::options();
        let options = options.read(true).write(true).create(true).truncate(false);
        let (file, node) = (options.open(path)?, Node::open()?);
        let added = node.add_file(&file)?;
        Ok(Self { node, added, file })
    }

    /// Gives the reason in the completion.
    pub fn load(&self) -> Result<u32> {
        let (data, buffer) = (fresh(), self.node.alloc(BYTES)?);
        self.file.write_all_at(&data, 0)?;
        self.file.sync_data()?;
        let load = Op::load_file(part(buffer, 0, BYTES), self.added.file, 0);
        let done = self.node.done(load)?;
        expect_same("a load", &self.node.read(buffer, BYTES)?, &data)?;
        self.node.free(buffer)?;
        Ok(done.reason)
    }

    /// The same.
    pub fn store(&self) -> Result<u32> {
        let (data, mut found) = (fresh(), vec![0; BYTES]);
        let buffer = self.node.buffer_of(&data)?;
        let store = Op::store_file(part(buffer, 0, BYTES), self.added.file, 0);
        let done = self.node.done(store)?;
        self.file.read_exact_at(&mut found, 0)?;
        expect_same("a store", &found, &data)?;
        self.node.free(buffer)?;
        Ok(done.reason)
    }

    /// The first call after a reset of the device fails of it.
    pub fn meet_reset(&self) {
        let _ = self.node.buffer_of(&[0; 4]);
    }

    /// A proof that failed stands for a moment.
    pub fn wait_for_p2p(&self) -> Result<()> {
        wait_until("a store goes peer-to-peer", || {
            Ok(self.store()? == sys::NVME_CSD_REASON_NONE)
        })
    }
}

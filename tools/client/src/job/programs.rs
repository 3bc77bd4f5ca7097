// SPDX-License-Identifier: MIT OR Apache-2.0
//! Listing the programs that devices come with.

use std::path::PathBuf;

use super::{Options, Reason};
use crate::backend::{self, Needs};
use crate::device::{Info, ProgramEntry};

/// A device, and the programs that it comes with.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ProgramList {
    /// The device's node.
    pub node: PathBuf,
    /// The device.
    pub info: Info,
    /// In the order of their indexes. Those that users have downloaded are private, and left out.
    pub programs: Vec<ProgramEntry>,
}

/// For each device that `options` allow, its programs or the reason why it cannot be opened.
pub fn programs(options: &Options) -> Vec<Result<ProgramList, Reason>> {
    let list = |node: PathBuf| {
        let backend = backend::open(&node, &Needs::default())?;
        Ok(ProgramList {
            info: backend.info().cloned().ok_or(Reason::NoDevice)?,
            programs: backend.programs().to_vec(),
            node,
        })
    };
    options.nodes().into_iter().map(list).collect()
}

// SPDX-License-Identifier: MIT OR Apache-2.0
//! Asking a mount for its state, and to flush. Each request is the read of an extended attribute
//! that no listing shows, and each answer is JSON.

use std::ffi::OsStr;
use std::io;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use nix::errno::Errno;
use nix::unistd::geteuid;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Shared;
use crate::label::Form;
use crate::node::Node;

/// The filesystem's type is `fuse.` and this.
pub(crate) const SUBTYPE: &str = "csdctl";
/// All attributes that start so are the mount's own.
pub(crate) const PREFIX: &str = "user.csd.";
pub(crate) const FLUSH: &str = "user.csd.flush";
const STATUS: &str = "user.csd.status";
const STATE: &str = "user.csd.state";
/// Linux's limit for a value.
pub(crate) const MAX_VALUE_BYTES: usize = 64 << 10;
const MAX_FAILURES: usize = 10;

/// How a flush went.
#[derive(Serialize, Deserialize)]
pub struct Flushed {
    /// The count of files that could not be compressed.
    pub failed: usize,
    /// Each of the first few, with the cause.
    pub failures: Vec<String>,
}

/// What a mount knows of itself.
#[derive(Serialize, Deserialize)]
pub struct Status {
    /// The content that it has decoded for readers on the `cpu`, `host-memory` and `p2p` paths.
    pub decoded_bytes: [u64; 3],
    /// Why the latest compression to take a lesser path did.
    pub fallback: Option<String>,
}

/// How one file is stored.
#[derive(Serialize, Deserialize)]
pub struct State {
    /// `gzip`, `zstd`, `lz4`, `plain`, `incompressible`, `waiting` or `unknown`.
    pub form: String,
    /// The path that compressing it took.
    pub path: Option<String>,
    /// The length of its content.
    pub logical_bytes: u64,
    /// The length of its backing file.
    pub stored_bytes: u64,
    /// What last went wrong with it.
    pub error: Option<String>,
}

/// Returns once every file of the mount that is closed has been compressed, or has failed to be.
pub fn flush(mountpoint: &Path) -> io::Result<Flushed> {
    ask(mountpoint, FLUSH)
}

/// The status of the mount that `mountpoint` is in.
pub fn status(mountpoint: &Path) -> io::Result<Status> {
    ask(mountpoint, STATUS)
}

/// The state of a regular file in a mount.
pub fn state(file: &Path) -> io::Result<State> {
    ask(file, STATE)
}

fn ask<T: DeserializeOwned>(file: &Path, name: &str) -> io::Result<T> {
    let mut answer = Vec::with_capacity(MAX_VALUE_BYTES);
    match rustix::fs::getxattr(file, name, rustix::buffer::spare_capacity(&mut answer)) {
        Err(rustix::io::Errno::NODATA | rustix::io::Errno::OPNOTSUPP) => {
            Err(io::Error::other("is not in a mount of csdctl"))
        }
        Err(cause) => Err(cause.into()),
        Ok(_) => Ok(serde_json::from_slice(&answer)?),
    }
}

impl Shared {
    /// `None` if `name` is no request.
    pub(crate) fn answer(
        &self,
        node: &Node,
        name: &OsStr,
        uid: Option<u32>,
    ) -> io::Result<Option<Vec<u8>>> {
        let answer = if name == FLUSH {
            if self.is_read_only() {
                return Err(Errno::EROFS.into());
            } else if ![Some(0), Some(geteuid().as_raw())].contains(&uid) {
                return Err(Errno::EPERM.into());
            }
            let mut failures = self.flush();
            let failed = failures.len();
            failures.truncate(MAX_FAILURES);
            serde_json::to_vec(&Flushed { failed, failures })
        } else if name == STATUS {
            serde_json::to_vec(&Status {
                decoded_bytes: self
                    .cache
                    .decoded_bytes
                    .each_ref()
                    .map(|it| it.load(Relaxed)),
                fallback: self.fallback.lock().clone(),
            })
        } else if name == STATE {
            serde_json::to_vec(&self.state(node)?)
        } else {
            return Ok(None);
        };
        Ok(Some(answer?))
    }

    fn state(&self, node: &Node) -> io::Result<State> {
        let names = self.tree.names.read();
        let (backing, stored) = (node.backing(&names)?.metadata, node.stored());
        let form = match node.label().map(|label| label.form) {
            Some(Form::Compressed(stored)) => &stored.format.to_string(),
            Some(Form::Unknown) => "unknown",
            _ if node.may_shrink(&backing) => "waiting",
            Some(Form::Incompressible) => "incompressible",
            _ => "plain",
        };
        Ok(State {
            form: form.into(),
            path: stored.map(|it| it.path.to_string()),
            logical_bytes: stored.map_or(backing.len(), |it| it.size),
            stored_bytes: backing.len(),
            error: self.errors.lock().get(&node.number).cloned(),
        })
    }
}

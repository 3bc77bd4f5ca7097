// SPDX-License-Identifier: MIT OR Apache-2.0
//! Reading the program that an attribute's value names.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use fuser::INodeNo;
use nvme_csd::ebpf::Object;
use nvme_csd::job::{self, Endpoint, Memory, Options};
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
use serde::{Deserialize, Serialize};

use crate::content::read_at;
use crate::credentials::Caller;
use crate::label::Form;
use crate::node::Backing;
use crate::{Shared, about};

/// A program as it was when it was attached. Only its runner parses it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Program {
    pub(super) name: String,
    pub(super) object: Vec<u8>,
    pub(super) arguments: Vec<Vec<u8>>,
}

impl Shared {
    /// `value` is a path or an inode number, and then each argument after a NUL.
    pub(super) fn read_program(&self, caller: &Caller, value: &[u8]) -> io::Result<Program> {
        let mut words = value
            .strip_suffix(b"\0")
            .unwrap_or(value)
            .split(|&byte| byte == 0);
        let name = Path::new(OsStr::from_bytes(words.next().unwrap_or_default()));
        let object = self
            .locate(caller, name)
            .and_then(|path| self.read_object(caller, &path));
        Ok(Program {
            name: name.display().to_string(),
            object: object.map_err(|cause| about(name, cause))?,
            arguments: words.map(<[u8]>::to_vec).collect(),
        })
    }

    /// The path from the mount's root. A relative one starts at the caller's folder if that is in the mount.
    fn locate(&self, caller: &Caller, name: &Path) -> io::Result<PathBuf> {
        let unknown = |why| io::Error::new(io::ErrorKind::NotFound, why);
        if let Some(number) = name.to_str().and_then(|it| it.parse().ok()) {
            let node = self.tree.get(INodeNo(number));
            let node = node.map_err(|_| {
                unknown(
                    "no file that is in use has this inode number; stat it again, or give its path",
                )
            })?;
            return Ok(node.path(&self.tree.names.read()));
        }
        let folder = fs::read_link(format!("/proc/{}/cwd", caller.pid)).unwrap_or_default();
        match folder.join(name).strip_prefix(&self.mountpoint) {
            Ok(within) => Ok(within.into()),
            Err(_) if name.is_relative() => Ok(name.into()),
            Err(_) => Err(unknown("is not in the mount")),
        }
    }

    fn read_object(&self, caller: &Caller, path: &Path) -> io::Result<Vec<u8>> {
        let names = self.tree.names.read();
        let root = self.tree.root.backing(&names)?;
        let (backing, file) = caller.act(|| {
            let (flags, within) = (
                OFlags::PATH | OFlags::CLOEXEC,
                ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS,
            );
            let backing = Backing::of(File::from(openat2(
                &root.file,
                path,
                flags,
                Mode::empty(),
                within,
            )?))?;
            if !backing.metadata.is_file() {
                return Err(io::Error::new(
                    io::ErrorKind::InvalidInput,
                    "is not a regular file",
                ));
            }
            backing.open(OFlags::RDONLY).map(|file| (backing, file))
        })?;
        let label = crate::label::Label::of(&backing.path())?;
        drop(names);
        // One byte more is enough to have it refused.
        let most = Object::MAX_BYTES + 1;
        let Some(Form::Compressed(stored)) = label.map(|it| it.form) else {
            return read_at(&file, 0, most.min(backing.metadata.len() as usize));
        };
        let (src, object) = (
            Endpoint::descriptor(file).range(0..stored.bytes),
            Memory::default(),
        );
        let decoded = job::decompress_range(src, &object, 0..most as u64, &Options::default());
        decoded
            .map(|_| object.take())
            .map_err(|error| io::Error::other(error.kind))
    }
}

// SPDX-License-Identifier: MIT OR Apache-2.0
//! A job's output, which appears whole and synced or not at all.

mod folder;
mod replace;

use std::ffi::{OsStr, OsString};
use std::fs::{Metadata, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use folder::Folder;
use nix::errno::Errno;
pub(super) use replace::{Content, Guard};

use super::file::JobFile;
use super::{Error, ErrorKind};

/// A file that is being written, and vanishes if it is dropped before [`Self::publish`].
pub(super) struct Destination<'a> {
    pub(super) file: JobFile,
    folder: Folder,
    leaf: &'a OsStr,
    /// The name that it has meanwhile, if any.
    temporary: Option<OsString>,
    guard: Guard<'a>,
}

impl<'a> Destination<'a> {
    pub(super) fn create(name: &'a Path, guard: Guard<'a>) -> Result<Self, Error> {
        guard.check(name)?;
        let (folder, leaf) = split(name).map_err(|kind| kind.at(name))?;
        let failed = |cause| ErrorKind::io("create", cause).at(name);
        let folder = Folder::open(folder).map_err(failed)?;
        let mode = guard.source.mode() & 0o777;
        let (file, temporary) = folder.create(mode).map_err(failed)?;
        let destination = Self {
            file: JobFile::new(file, name),
            folder,
            leaf,
            temporary,
            guard,
        };
        destination.narrow_group(guard.source)?;
        Ok(destination)
    }

    /// The source's group bits are for the source's group. Another gets only what everyone has.
    fn narrow_group(&self, source: &Metadata) -> Result<(), Error> {
        let created = self.file.metadata()?;
        if created.gid() != source.gid() {
            let mode = created.mode() & (0o707 | (source.mode() & 0o007) << 3);
            // A filesystem that has no modes, such as FAT, refuses.
            let _ = self
                .file
                .inner()
                .set_permissions(Permissions::from_mode(mode));
        }
        Ok(())
    }

    /// Syncs the file, gives it its name, and syncs that.
    pub(super) fn publish(mut self) -> Result<(), Error> {
        let synced = self.file.inner().sync_all();
        synced.map_err(|cause| self.file.io_error("write", cause))?;
        let named = match &self.temporary {
            Some(temporary) => self.folder.rename_to_free(temporary, self.leaf),
            None => self.folder.link(&self.file, self.leaf),
        };
        let replacing = named == Err(Errno::EEXIST);
        if replacing {
            // What is there now need not be what was there when the job began.
            self.guard.check(self.file.name())?;
            if !self.guard.options.force {
                return Err(self.file.error(ErrorKind::Exists));
            }
            self.replace()
                .map_err(|e| self.file.io_error("replace", e))?;
        } else {
            named.map_err(|cause| self.file.io_error("create", cause))?;
        }
        self.temporary = None;
        self.folder.sync(&self.file).map_err(|cause| {
            // Once the old file is gone, the new one is better than nothing.
            if !replacing {
                let _ = self.folder.remove(self.leaf);
            }
            self.file.io_error("sync its folder", cause)
        })
    }

    /// Only a rename replaces in one step, and only a file with a name can be renamed.
    fn replace(&mut self) -> nix::Result<()> {
        let temporary = match self.temporary.take() {
            Some(name) => name,
            None => {
                let link = |name: &OsStr| self.folder.link(&self.file, name);
                self.folder.with_temporary_name(link)?.1
            }
        };
        self.folder
            .rename(self.temporary.insert(temporary), self.leaf)
    }
}

impl Drop for Destination<'_> {
    fn drop(&mut self) {
        if let Some(temporary) = &self.temporary {
            let _ = self.folder.remove(temporary);
        }
    }
}

/// The folder and the name in it. `Path::file_name` alone would take `a/` and `a/.` for `a`.
fn split(name: &Path) -> Result<(&Path, &OsStr), ErrorKind> {
    let whole = name.as_os_str().as_bytes();
    match (name.parent(), name.file_name()) {
        (Some(folder), Some(leaf)) if whole.ends_with(leaf.as_bytes()) => {
            let here = folder.as_os_str().is_empty();
            Ok((if here { Path::new(".") } else { folder }, leaf))
        }
        _ => Err(ErrorKind::io("create", Errno::ENOENT)),
    }
}

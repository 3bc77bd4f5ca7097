// SPDX-License-Identifier: MIT OR Apache-2.0
//! A job's output, which appears whole and synced or not at all.

mod folder;
mod group;
mod replace;

use std::ffi::{OsStr, OsString};
use std::fs::{FileTimes, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use folder::Folder;
pub use folder::abandon_all;
pub(crate) use group::publish_together;
use nix::errno::Errno;
pub(crate) use replace::{Content, Guard};

use super::file::JobFile;
use crate::error::{Error, ErrorKind};
use crate::options::identity;

/// A file that is being written, and vanishes if it is dropped before [`Self::publish`].
pub(crate) struct Destination<'a> {
    pub(crate) file: JobFile,
    folder: Folder,
    leaf: OsString,
    /// The name that it has meanwhile, if any.
    temporary: Option<OsString>,
    guard: Guard<'a>,
}

impl<'a> Destination<'a> {
    /// Nobody can read it who cannot read the guard's source.
    pub(crate) fn create(name: &Path, guard: Guard<'a>) -> Result<Self, Error> {
        guard.check(name)?;
        let source = guard.source.clone();
        let (folder, leaf) = split(name).map_err(|kind| kind.at(name))?;
        let failed = |cause| ErrorKind::io("create", cause).at(name);
        let folder = Folder::open(folder).map_err(failed)?;
        let mode = match source.file_type() {
            kind if kind.is_file() => source.mode() & 0o777,
            kind if kind.is_block_device() => 0o600,
            _ => 0o666,
        };
        let (file, temporary) = folder.create(mode).map_err(failed)?;
        let destination = Self {
            file: JobFile::new(file, name).reading_back(guard.options.read_back),
            folder,
            leaf: leaf.to_owned(),
            temporary,
            guard,
        };
        let created = destination.file.metadata()?;
        if source.is_file() && created.gid() != source.gid() {
            destination.set_mode(created.mode() & destination.mode_for_another_group());
        }
        Ok(destination)
    }

    /// Gives it as much of the source's owner, mode and times as this user and its filesystem
    /// allow. Nothing may be written afterwards.
    pub(crate) fn inherit(&self) {
        let (file, source) = (self.file.inner(), &self.guard.source);
        let group = Some(source.gid());
        let allowed = if fchown(file, Some(source.uid()), group).is_ok() {
            0o7777
        } else if fchown(file, None, group).is_ok() {
            0o3777
        } else {
            self.mode_for_another_group()
        };
        self.set_mode(source.mode() & allowed);
        if let (Ok(accessed), Ok(modified)) = (source.accessed(), source.modified()) {
            let _ = file.set_times(
                FileTimes::new()
                    .set_accessed(accessed)
                    .set_modified(modified),
            );
        }
    }

    /// The source's group bits are for the source's group. Another gets only what everyone has.
    fn mode_for_another_group(&self) -> u32 {
        0o707 | (self.guard.source.mode() & 0o007) << 3
    }

    /// A filesystem that has no modes, such as FAT, refuses.
    fn set_mode(&self, mode: u32) {
        let _ = self
            .file
            .inner()
            .set_permissions(Permissions::from_mode(mode));
    }

    /// Syncs the file, gives it its name, and syncs that.
    pub(crate) fn publish(mut self) -> Result<(), Error> {
        self.file.sync()?;
        let replaced = self.take_name()?;
        self.sync_name(replaced)
    }

    /// Says whether it replaced another file.
    fn take_name(&mut self) -> Result<bool, Error> {
        let named = match &self.temporary {
            Some(temporary) => self.folder.rename_to_free(temporary, &self.leaf),
            None => self.folder.link(&self.file, &self.leaf),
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
        if let Some(mut published) = self.guard.options.published() {
            published.insert(identity(&self.file.metadata()?));
        }
        Ok(replacing)
    }

    fn sync_name(&self, replaced: bool) -> Result<(), Error> {
        self.folder.sync(&self.file).map_err(|cause| {
            // Once the old file is gone, the new one is better than nothing.
            if !replaced {
                let _ = self.folder.remove(&self.leaf);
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
            .rename(self.temporary.insert(temporary), &self.leaf)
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

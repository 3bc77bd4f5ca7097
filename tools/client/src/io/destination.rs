// SPDX-License-Identifier: MIT OR Apache-2.0
//! A job's output, which appears whole and synced or not at all.

mod folder;
mod group;
mod replace;

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use folder::Folder;
pub use folder::abandon_all;
pub(super) use folder::is_temporary;
pub(crate) use group::publish_together;
use nix::errno::Errno;
use nix::sys::statfs::statfs;
pub(crate) use replace::{Content, Guard, is_compressed};

use super::attributes;
use super::file::JobFile;
use super::zones::is_zonefs;
use crate::error::zoned::ZoneProblem;
use crate::error::{Error, ErrorKind};
use crate::options::identity;
use crate::report::Loss;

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
        let (place, leaf) = split(name).map_err(|kind| kind.at(name))?;
        let failed = |cause| ErrorKind::io("create", cause).at(name);
        let folder = Folder::open(place).map_err(failed)?;
        let mode_if = |has_group| match source.file_type() {
            kind if kind.is_file() => guard.attributes.safe_mode(&source, has_group),
            kind if kind.is_block_device() => 0o600,
            _ => 0o666,
        };
        let (mode, mode_for_another_group) = (mode_if(true), mode_if(false));
        // A default ACL could let in more than the source does. A stream has no say in that.
        let has_a_say = source.is_file() || source.file_type().is_block_device();
        let default_acl = has_a_say.then(|| folder.default_acl()).flatten();
        let first_mode = mode & if default_acl.is_some() { 0o700 } else { 0o777 };
        let created = folder.create(first_mode);
        let (file, temporary) = created.map_err(|cause| match is_zonefs(statfs(place)) {
            true => ErrorKind::Zoned(ZoneProblem::NoNewFiles).at(name),
            false => failed(cause),
        })?;
        let destination = Self {
            file: JobFile::new(file, name).reading_back(guard.options.read_back),
            folder,
            leaf: leaf.to_owned(),
            temporary,
            guard,
        };
        let file = &destination.file;
        if has_a_say {
            let removed = attributes::remove_acl(file.inner());
            removed.map_err(|cause| file.io_error("remove its folder's ACL from it", cause))?;
        }
        let created = file.metadata()?;
        // A default ACL takes the place of the umask.
        let mut wanted = default_acl.map_or(created.mode() & 0o777, |acl| mode & acl.as_mode());
        if created.gid() != source.gid() {
            wanted &= mode_for_another_group;
        }
        if wanted != created.mode() & 0o777 {
            attributes::set_mode(file.inner(), wanted);
        }
        Ok(destination)
    }

    /// One more name for a `file` that has been published.
    pub(crate) fn link(file: File, name: &Path, guard: Guard<'a>) -> Result<Self, Error> {
        guard.check(name)?;
        let (folder, leaf) = split(name).map_err(|kind| kind.at(name))?;
        Ok(Self {
            file: JobFile::new(file, name),
            folder: Folder::open(folder).map_err(|e| ErrorKind::io("create", e).at(name))?,
            leaf: leaf.to_owned(),
            temporary: None,
            guard,
        })
    }

    /// Gives it as much of the source's owner, mode, times, ACL and extended attributes as this user
    /// and its filesystem allow, and says what it lacks. Nothing may be written afterwards.
    pub(crate) fn inherit(&self) -> Vec<Loss> {
        let guard = &self.guard;
        guard.attributes.apply(&guard.source, self.file.inner())
    }

    /// Syncs the file, gives it its name, and syncs that.
    pub(crate) fn publish(mut self) -> Result<(), Error> {
        self.file.sync()?;
        let replaced = self.take_name()?;
        self.sync_name(replaced)
    }

    /// Says whether it replaced another file.
    fn take_name(&mut self) -> Result<bool, Error> {
        // Before it has a name under which a walk could find it.
        if let Some(mut outputs) = self.guard.options.outputs() {
            outputs.written.insert(identity(&self.file.metadata()?));
        }
        let named = match &self.temporary {
            Some(temporary) => self.folder.rename_to_free(temporary, &self.leaf),
            None => self.folder.link(&self.file, &self.leaf),
        };
        let replacing = named == Err(Errno::EEXIST);
        if replacing {
            // What is there now need not be what was there when the job began.
            self.guard.check(self.file.name())?;
            if !self.guard.options.force && !self.guard.options.update {
                return Err(self.file.error(ErrorKind::Exists));
            }
            self.replace()
                .map_err(|e| self.file.io_error("replace", e))?;
        } else {
            named.map_err(|cause| self.file.io_error("create", cause))?;
        }
        self.temporary = None;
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

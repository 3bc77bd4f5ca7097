// SPDX-License-Identifier: MIT OR Apache-2.0
//! The system calls that put a new file into a folder.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;
use std::sync::{Arc, Weak};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, RenameFlags, open, openat, renameat, renameat2};
use nix::sys::stat::Mode;
use nix::unistd::{UnlinkatFlags, fsync, linkat, syncfs, unlinkat};
use parking_lot::Mutex;

use crate::io::attributes::{self, Acl};

const PREFIX: &str = ".nvme-csd-";
const SUFFIX: &str = ".tmp";

/// The temporary names of this process's unfinished destinations, so that a signal leaves none.
static NAMES: Mutex<Vec<(Weak<OwnedFd>, OsString)>> = Mutex::new(Vec::new());

/// Removes the temporary files of all jobs in this process, and blocks any job that would make
/// another. Call it from an ordinary thread, just before the process ends on a signal.
///
/// A destination has such a file where the filesystem has no `O_TMPFILE`, and for a moment when it
/// replaces another.
pub fn abandon_all() {
    let names = NAMES.lock();
    for (folder, name) in names.iter() {
        if let Some(folder) = folder.upgrade() {
            let _ = unlinkat(&folder, name.as_os_str(), UnlinkatFlags::NoRemoveDir);
        }
    }
    std::mem::forget(names);
}

/// Whether it is a name that an unfinished destination has.
pub(crate) fn is_temporary(name: &OsStr) -> bool {
    let name = name.to_str().and_then(|name| name.strip_prefix(PREFIX));
    let random = name.and_then(|name| name.strip_suffix(SUFFIX));
    random.is_some_and(|it| it.len() == 16 && u64::from_str_radix(it, 16).is_ok())
}

/// A folder, held open so that it stays the same one if it is renamed during the job.
pub(super) struct Folder(Arc<OwnedFd>);

impl Folder {
    pub(super) fn open(name: &Path) -> nix::Result<Self> {
        let flags = OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
        open(name, flags, Mode::empty()).map(Arc::new).map(Self)
    }

    /// The ACL that new files in it get, if it has one.
    pub(super) fn default_acl(&self) -> Option<Acl> {
        // No call that reads attributes takes an `O_PATH` descriptor.
        attributes::default_acl(format!("/proc/self/fd/{}", self.0.as_raw_fd()).as_ref())
    }

    /// Makes a file with no name or, on a filesystem that cannot, with a temporary one.
    pub(super) fn create(&self, mode: u32) -> nix::Result<(File, Option<OsString>)> {
        let create = |name: &OsStr, flags| {
            let flags = flags | OFlag::O_RDWR | OFlag::O_CLOEXEC;
            openat(&self.0, name, flags, Mode::from_bits_truncate(mode)).map(File::from)
        };
        match create(".".as_ref(), OFlag::O_TMPFILE) {
            Err(Errno::EOPNOTSUPP) => self
                .with_temporary_name(|name| create(name, OFlag::O_CREAT | OFlag::O_EXCL))
                .map(|(file, name)| (file, Some(name))),
            unnamed => Ok((unnamed?, None)),
        }
    }

    /// Calls `create` with random hidden names until one is free. [`abandon_all`] would remove it.
    pub(super) fn with_temporary_name<T>(
        &self,
        create: impl Fn(&OsStr) -> nix::Result<T>,
    ) -> nix::Result<(T, OsString)> {
        let mut names = NAMES.lock();
        names.retain(|(folder, _)| folder.strong_count() > 0);
        for attempt in 0..16 {
            let random = RandomState::new().hash_one(attempt);
            let name = OsString::from(format!("{PREFIX}{random:016x}{SUFFIX}"));
            match create(&name) {
                Err(Errno::EEXIST) => {}
                Err(cause) => return Err(cause),
                Ok(created) => {
                    names.push((Arc::downgrade(&self.0), name.clone()));
                    return Ok((created, name));
                }
            }
        }
        Err(Errno::EEXIST)
    }

    /// Names an open file. Gives `EEXIST` if the name is taken.
    pub(super) fn link(&self, file: impl AsFd, name: &OsStr) -> nix::Result<()> {
        match linkat(&file, "", &self.0, name, AtFlags::AT_EMPTY_PATH) {
            // Before Linux 6.10 that form is for root only. This one needs /proc.
            Err(Errno::ENOENT) => {
                let path = format!("/proc/self/fd/{}", file.as_fd().as_raw_fd());
                linkat(AT_FDCWD, &*path, &self.0, name, AtFlags::AT_SYMLINK_FOLLOW)
            }
            linked => linked,
        }
    }

    /// Renames a file. Gives `EEXIST` if the new name is taken.
    pub(super) fn rename_to_free(&self, old: &OsStr, new: &OsStr) -> nix::Result<()> {
        match renameat2(&self.0, old, &self.0, new, RenameFlags::RENAME_NOREPLACE) {
            // Network filesystems lack the flag, but a link refuses a taken name just as well.
            Err(Errno::EINVAL) => {
                linkat(&self.0, old, &self.0, new, AtFlags::empty())?;
                let _ = self.remove(old);
                Ok(())
            }
            renamed => renamed,
        }
    }

    pub(super) fn rename(&self, old: &OsStr, new: &OsStr) -> nix::Result<()> {
        renameat(&self.0, old, &self.0, new)
    }

    pub(super) fn remove(&self, name: &OsStr) -> nix::Result<()> {
        unlinkat(&self.0, name, UnlinkatFlags::NoRemoveDir)
    }

    /// Makes the name of `file`, which is in this folder, survive a power cut.
    pub(super) fn sync(&self, file: impl AsFd) -> nix::Result<()> {
        let flags = OFlag::O_RDONLY | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
        match openat(&self.0, ".", flags, Mode::empty()).and_then(fsync) {
            // The folder may be written but not read, or its filesystem cannot sync one folder.
            Err(Errno::EACCES | Errno::EINVAL) => syncfs(file),
            synced => synced,
        }
    }
}

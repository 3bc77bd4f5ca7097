// SPDX-License-Identifier: MIT OR Apache-2.0
//! The temporary names of this process's unfinished destinations, so that a signal leaves none.

use std::ffi::OsString;
use std::mem;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use nix::unistd::{UnlinkatFlags, unlinkat};

type Names = Vec<(Weak<OwnedFd>, OsString)>;

static NAMES: Mutex<Names> = Mutex::new(Vec::new());

/// Removes the temporary files of all jobs in this process, and blocks any job that would make
/// another. Call it from an ordinary thread, just before the process ends on a signal.
///
/// A destination has such a file where the filesystem has no `O_TMPFILE`, and for a moment when it
/// replaces another.
pub fn abandon_all() {
    let names = names();
    for (folder, name) in names.iter() {
        if let Some(folder) = folder.upgrade() {
            let _ = unlinkat(&folder, name.as_os_str(), UnlinkatFlags::NoRemoveDir);
        }
    }
    mem::forget(names);
}

/// Calls `create`, which makes a name in `folder`, and remembers that while the folder is open.
pub(super) fn track<T>(
    folder: &Arc<OwnedFd>,
    create: impl FnOnce() -> nix::Result<(T, OsString)>,
) -> nix::Result<(T, OsString)> {
    let mut names = names();
    let (created, name) = create()?;
    names.retain(|(folder, _)| folder.strong_count() > 0);
    names.push((Arc::downgrade(folder), name.clone()));
    Ok((created, name))
}

fn names() -> MutexGuard<'static, Names> {
    NAMES.lock().unwrap_or_else(PoisonError::into_inner)
}

// SPDX-License-Identifier: MIT OR Apache-2.0
//! Acting for a caller, in a daemon that runs as root. Any other daemon acts as itself.
//!
//! The kernel has checked the caller's access before a request arrives, because the mount has
//! `default_permissions`. Only the files that programs read are checked here.

use std::os::fd::OwnedFd;
use std::{fs, io, thread};

use fuser::Owner;
use nix::unistd::{Gid, Uid, geteuid, setfsgid, setfsuid};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use rustix::thread::{CapabilitiesSecureBits, CapabilitySet, CapabilitySets};

/// What a request says of its sender.
#[derive(Clone, Copy)]
pub(crate) struct Sender {
    pub(crate) thread: u32,
    pub(crate) uid: Option<u32>,
    gid: Option<u32>,
}

/// One process, whichever of its threads calls. Its descriptor tells it from a later one with its ID.
pub(crate) struct Process(OwnedFd);

/// Who has made a request.
pub(crate) struct Caller {
    pub(crate) pid: u32,
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    groups: Vec<u32>,
}

/// Lets [`as_owner`] change who owns new files, and nothing else. Later threads inherit this.
pub(crate) fn keep_capabilities() -> io::Result<()> {
    if geteuid().is_root() {
        rustix::thread::set_capabilities_secure_bits(CapabilitiesSecureBits::NO_SETUID_FIXUP)?;
    }
    Ok(())
}

/// What `create` makes belongs to `owner` from its first moment, and the backing filesystem applies
/// its own rules for set-group-ID folders.
pub(crate) fn as_owner<T>(owner: Owner, create: impl FnOnce() -> T) -> T {
    let (uid, gid) = (
        setfsuid(Uid::from_raw(owner.uid)),
        setfsgid(Gid::from_raw(owner.gid)),
    );
    let created = create();
    setfsuid(uid);
    setfsgid(gid);
    created
}

impl From<&fuser::Request> for Sender {
    fn from(request: &fuser::Request) -> Self {
        Self {
            thread: request.pid(),
            uid: request.uid(),
            gid: request.gid(),
        }
    }
}

impl Process {
    pub(crate) fn open(pid: u32) -> io::Result<Self> {
        let pid = Pid::from_raw(pid as i32).ok_or(io::ErrorKind::NotFound)?;
        Ok(Self(pidfd_open(pid, PidfdFlags::empty())?))
    }

    pub(crate) fn has_ended(&self) -> bool {
        let mut polled = [PollFd::new(&self.0, PollFlags::IN)];
        poll(&mut polled, Some(&Timespec::default())) == Ok(1)
    }
}

/// The ID of a thread's process. It does not read `stat`, which waits for an `exec` that may itself
/// be waiting for the daemon to close a file.
pub(crate) fn pid_of(thread: u32) -> io::Result<u32> {
    let pid = field(thread, "Tgid:")?.pop();
    Ok(pid.ok_or(io::ErrorKind::NotFound)?)
}

impl Caller {
    pub(crate) fn of(Sender { thread, uid, gid }: Sender) -> io::Result<Self> {
        let (uid, gid) = uid.zip(gid).ok_or(io::ErrorKind::PermissionDenied)?;
        Ok(Self {
            pid: pid_of(thread)?,
            uid,
            gid,
            groups: field(thread, "Groups:")?,
        })
    }

    pub(crate) fn is_in(&self, group: u32) -> bool {
        self.gid == group || self.groups.contains(&group)
    }

    /// Whether it has less access than the daemon.
    pub(crate) fn is_other_user(&self) -> bool {
        geteuid().is_root() && self.uid != 0
    }

    /// Calls `work` with no more access than it has. That takes a thread, which cannot go back.
    pub(crate) fn act<T: Send>(
        &self,
        work: impl FnOnce() -> io::Result<T> + Send,
    ) -> io::Result<T> {
        if !self.is_other_user() {
            return work();
        }
        let lower = || {
            let groups =
                Vec::from_iter(self.groups.iter().map(|&id| rustix::fs::Gid::from_raw(id)));
            rustix::thread::set_thread_groups(&groups)?;
            let (uid, gid, none) = (self.uid, self.gid, CapabilitySet::empty());
            as_owner(Owner { uid, gid }, || {
                let [effective, permitted, inheritable] = [none; 3];
                rustix::thread::set_capabilities(
                    None,
                    CapabilitySets {
                        effective,
                        permitted,
                        inheritable,
                    },
                )?;
                work()
            })
        };
        thread::scope(|scope| {
            let thread = thread::Builder::new().spawn_scoped(scope, lower)?;
            thread
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }
}

/// The numbers in one line of a thread's status.
fn field(thread: u32, name: &str) -> io::Result<Vec<u32>> {
    let status = fs::read(format!("/proc/{thread}/status"))?;
    let status = String::from_utf8_lossy(&status);
    let line = status.lines().find_map(|line| line.strip_prefix(name));
    Ok(line
        .unwrap_or_default()
        .split_whitespace()
        .flat_map(str::parse)
        .collect())
}

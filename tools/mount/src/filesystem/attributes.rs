// SPDX-License-Identifier: MIT OR Apache-2.0
//! A file's mode, owner, size and times, and its extended attributes.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, chown};
use std::time::SystemTime;

use fuser::{FileAttr, INodeNo, TimeOrNow};
use rustix::buffer::spare_capacity;
use rustix::fs::{AtFlags, CWD, Mode, Timespec, Timestamps, UTIME_NOW, UTIME_OMIT, XattrFlags};
use rustix::io::Errno;

use super::Filesystem;
use crate::control::{MAX_VALUE_BYTES, PREFIX};
use crate::credentials::{Caller, Sender};
use crate::label::{Form, Label, can_read_label};
use crate::node::{Backing, Node};
use crate::programs::{self, Kind};

const ACCESS_ACL: &str = "system.posix_acl_access";
/// Where its value has the owner's permissions: after the version, and the tag of the first entry.
const ACL_OWNER_BYTE: usize = 6;

/// What a request asks to have changed.
pub(super) struct Changes {
    pub(super) mode: Option<u32>,
    pub(super) uid: Option<u32>,
    pub(super) gid: Option<u32>,
    pub(super) size: Option<u64>,
    pub(super) atime: Option<TimeOrNow>,
    pub(super) mtime: Option<TimeOrNow>,
    pub(super) drops_set_ids: bool,
}

impl Filesystem {
    pub(super) fn attributes(&self, number: INodeNo) -> io::Result<FileAttr> {
        let (node, names) = (self.shared.tree.get(number)?, self.shared.tree.names.read());
        node.attributes(&node.backing(&names)?.metadata)
    }

    pub(super) fn change(
        &self,
        sender: Sender,
        number: INodeNo,
        changes: &Changes,
    ) -> io::Result<()> {
        let Changes {
            mode,
            uid,
            gid,
            size,
            atime,
            mtime,
            drops_set_ids,
        } = *changes;
        let (shared, node) = (&self.shared, &self.shared.tree.get(number)?);
        let content = &mut *node.content.lock();
        if mode.is_some_and(|mode| !can_read_label(mode)) {
            shared.restore(node, content)?;
        }
        if let Some(size) = size {
            shared.while_open(node, content, |content| {
                shared.truncate(node, content, size)
            })?;
        }
        node.prepare_change();
        let (backing, has_times) = (shared.tree.backing(node)?, atime.or(mtime).is_some());
        // A request for nothing comes from `chown(-1, -1)`, and before a write with passthrough by a
        // caller that may not keep the set-ID bits. Any `chown` drops those.
        let is_empty = mode.is_none() && size.is_none() && !has_times;
        // The kernel lets anybody send that.
        let is_stranger = ![Some(0), Some(backing.metadata.uid())].contains(&sender.uid);
        if is_empty
            && uid.or(gid).is_none()
            && is_stranger
            && backing.metadata.is_file()
            && has_set_ids(backing.metadata.mode())
            && !content.is_open_for_writing()
        {
            return Err(Errno::PERM.into());
        }
        if uid.or(gid).is_some()
            || is_empty
            || drops_set_ids && has_set_ids(backing.metadata.mode())
        {
            chown(backing.path(), uid, gid)?;
        }
        if let Some(mode) = mode {
            rustix::fs::chmod(backing.path(), Mode::from_raw_mode(mode))?;
            reread_label(node, &backing)?;
        }
        if has_times {
            let [last_access, last_modification] = [atime, mtime].map(timespec);
            let times = Timestamps {
                last_access,
                last_modification,
            };
            rustix::fs::utimensat(CWD, backing.path(), &times, AtFlags::empty())?;
        }
        Ok(())
    }

    /// As the kernel does for a writer without `CAP_FSETID`. The daemon's own writes would keep them.
    pub(super) fn drop_set_ids(&self, node: &Node) -> io::Result<()> {
        let _content = node.content.lock();
        let backing = self.shared.tree.backing(node)?;
        if has_set_ids(backing.metadata.mode()) {
            node.prepare_change();
            chown(backing.path(), None, None)?;
        }
        Ok(())
    }

    pub(super) fn get_extended(
        &self,
        sender: Sender,
        number: INodeNo,
        name: &OsStr,
    ) -> io::Result<Vec<u8>> {
        let (shared, node) = (&self.shared, self.shared.tree.get(number)?);
        if let Some(answer) = shared.answer(&node, name, sender.uid)? {
            return Ok(answer);
        }
        let known = match Kind::of(name) {
            Some(kind) => shared.programs.value(node.number, kind, sender.thread),
            None if name == programs::ERROR => {
                shared.error(&node, sender.thread).map(String::into_bytes)
            }
            None if is_own(name.as_bytes()) && name != programs::RESULT => None,
            None => {
                let mut value = Vec::with_capacity(MAX_VALUE_BYTES);
                let backing = shared.tree.backing(&node)?;
                rustix::fs::getxattr(backing.path(), name, spare_capacity(&mut value))?;
                Some(value)
            }
        };
        Ok(known.ok_or(Errno::NODATA)?)
    }

    /// The mount's own are left out, so that no copy of a file gets them.
    pub(super) fn list_extended(&self, sender: Sender, number: INodeNo) -> io::Result<Vec<u8>> {
        let (backing, mut names) = (self.backing(number)?, Vec::with_capacity(MAX_VALUE_BYTES));
        rustix::fs::listxattr(backing.path(), spare_capacity(&mut names))?;
        let is_shown = |name: &&[u8]| {
            !is_own(name) && (sender.uid == Some(0) || !name.starts_with(b"trusted."))
        };
        Ok(names
            .split_inclusive(|&byte| byte == 0)
            .filter(is_shown)
            .flatten()
            .copied()
            .collect())
    }

    /// Sets a value with these flags, or else removes it.
    pub(super) fn set_extended(
        &self,
        sender: Sender,
        number: INodeNo,
        name: &OsStr,
        value: Option<(&[u8], i32)>,
    ) -> io::Result<()> {
        let (shared, node) = (&self.shared, self.shared.tree.get(number)?);
        match (Kind::of(name), value) {
            (Some(kind), Some((value, _))) => return shared.attach(&node, kind, sender, value),
            (Some(kind), None) => return shared.programs.detach(node.number, kind, sender.thread),
            (None, None) if name == programs::RESULT => {}
            (None, _) if is_own(name.as_bytes()) => return Err(Errno::OPNOTSUPP.into()),
            (None, _) => {}
        }
        let content = &mut *node.content.lock();
        let acl = value.map(|(acl, _)| acl).filter(|_| name == ACCESS_ACL);
        let owners = acl.and_then(|acl| acl.get(ACL_OWNER_BYTE));
        if owners.is_some_and(|&bits| !can_read_label(u32::from(bits) << 6)) {
            shared.restore(&node, content)?;
        }
        node.prepare_change();
        let backing = shared.tree.backing(&node)?;
        let Some((value, flags)) = value else {
            return Ok(rustix::fs::removexattr(backing.path(), name)?);
        };
        // As the kernel does for a caller without `CAP_FSETID`, but first, so that it is never executable with the bit.
        let mode = Mode::from_raw_mode(backing.metadata.mode());
        if acl.is_some() && mode.contains(Mode::SGID) {
            let caller = Caller::of(sender)?;
            if caller.is_other_user() && !caller.is_in(backing.metadata.gid()) {
                rustix::fs::chmod(backing.path(), mode - Mode::SGID)?;
            }
        }
        let flags = XattrFlags::from_bits_retain(flags as u32);
        rustix::fs::setxattr(backing.path(), name, value, flags)?;
        reread_label(&node, &backing)
    }
}

/// After a change of permissions, for a file whose label the daemon could not read.
fn reread_label(node: &Node, backing: &Backing) -> io::Result<()> {
    if node.label().is_some_and(|it| it.form == Form::Unknown) {
        node.place.lock().label = Label::of(&backing.path())?;
    }
    Ok(())
}

fn is_own(name: &[u8]) -> bool {
    name.starts_with(PREFIX.as_bytes())
}

fn has_set_ids(mode: u32) -> bool {
    mode & 0o6000 != 0
}

fn timespec(time: Option<TimeOrNow>) -> Timespec {
    let special = |tv_nsec| Timespec { tv_sec: 0, tv_nsec };
    let span = |it: std::time::Duration| {
        Timespec::try_from(it).unwrap_or(Timespec {
            tv_sec: i64::MAX,
            tv_nsec: 0,
        })
    };
    match time {
        None => special(UTIME_OMIT),
        Some(TimeOrNow::Now) => special(UTIME_NOW),
        Some(TimeOrNow::SpecificTime(time)) => match time.duration_since(SystemTime::UNIX_EPOCH) {
            Ok(since) => span(since),
            Err(before) => -span(before.duration()),
        },
    }
}

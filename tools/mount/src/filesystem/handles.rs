// SPDX-License-Identifier: MIT OR Apache-2.0
//! Open files: whether the kernel or the daemon serves a handle, and what follows a write or a close.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use fuser::{BackingId, FileAttr, FileHandle, FopenFlags, INodeNo, OpenFlags, WriteFlags};
use nix::libc::{O_APPEND, O_DSYNC, O_SYNC, SEEK_DATA};
use rustix::fs::SeekFrom;
use rustix::io::Errno;

use super::Filesystem;
use super::names::Made;
use crate::content::Access;
use crate::credentials::Sender;
use crate::node::Node;

pub(super) struct Opened {
    pub(super) handle: FileHandle,
    pub(super) flags: FopenFlags,
    pub(super) passthrough: Option<Arc<BackingId>>,
}

impl Filesystem {
    pub(super) fn new_handle(&self) -> FileHandle {
        FileHandle(self.next_handle.fetch_add(1, Relaxed))
    }

    pub(super) fn open_file(
        &self,
        sender: Sender,
        number: INodeNo,
        (flags, drops_set_ids): (i32, bool),
        register: impl FnOnce(&File) -> io::Result<BackingId>,
    ) -> io::Result<Opened> {
        let (node, access) = (self.shared.tree.get(number)?, Access::of(flags));
        if drops_set_ids {
            self.drop_set_ids(&node)?;
        }
        let passthrough = self.shared.open(&node, (access, None), register)?;
        let is_empty = || {
            self.shared
                .tree
                .backing(&node)
                .is_ok_and(|it| it.metadata.len() == 0)
        };
        let only_adds = !access.reads && (access.appends || access.truncates || is_empty());
        Ok(self.choose(sender, &node, (access, only_adds), passthrough))
    }

    pub(super) fn open_new(
        &self,
        sender: Sender,
        Made { node, file }: Made,
        flags: i32,
        register: impl FnOnce(&File) -> io::Result<BackingId>,
    ) -> io::Result<(FileAttr, Opened)> {
        let attributes = node.attributes(&file.metadata()?)?;
        let access = Access {
            truncates: false,
            ..Access::of(flags)
        };
        let passthrough = self.shared.open(&node, (access, Some(file)), register)?;
        self.shared.tree.remember(&node);
        Ok((
            attributes,
            self.choose(sender, &node, (access, !access.reads), passthrough),
        ))
    }

    /// A process may attach a program after it has opened a file, and the kernel cannot be told later
    /// to send a handle's reads and writes. So it sends them all, except those of a handle that
    /// `only_adds` to the file, whose size shows what was written. Mappings always use passthrough.
    fn choose(
        &self,
        sender: Sender,
        node: &Node,
        (access, only_adds): (Access, bool),
        passthrough: Option<Arc<BackingId>>,
    ) -> Opened {
        let (handle, programs) = (self.new_handle(), &self.shared.programs);
        let is_unseen = !self.shared.settings.programs
            || only_adds
                && passthrough.is_some()
                && programs.allow_unseen(node.number, handle.0, sender.thread);
        let mut flags = FopenFlags::empty();
        flags.set(FopenFlags::FOPEN_DIRECT_IO, !is_unseen);
        flags.set(FopenFlags::FOPEN_NOFLUSH, !access.writes);
        Opened {
            handle,
            flags,
            passthrough,
        }
    }

    pub(super) fn write_at(
        &self,
        sender: Sender,
        number: INodeNo,
        (offset, bytes): (u64, &[u8]),
        (how, OpenFlags(flags)): (WriteFlags, OpenFlags),
    ) -> io::Result<()> {
        let (shared, node) = (&self.shared, self.shared.tree.get(number)?);
        if how.contains(WriteFlags::FUSE_WRITE_KILL_SUIDGID) {
            self.drop_set_ids(&node)?;
        }
        // The pages of a mapping are written by whoever comes along.
        let is_callers = !how.contains(WriteFlags::FUSE_WRITE_CACHE);
        let event = shared
            .programs
            .event(node.number, sender.thread)
            .filter(|_| is_callers);
        if event.is_some() {
            shared.plain(&node, &mut node.content.lock())?;
        }
        let offset = shared.write(&node, offset, bytes, flags & O_APPEND != 0 && is_callers)?;
        event.inspect(|event| event.add(offset..offset + bytes.len() as u64));
        match flags & O_DSYNC {
            0 => Ok(()),
            _ => shared.sync(&node, flags & O_SYNC != O_SYNC),
        }
    }

    pub(super) fn close(&self, sender: Sender, number: INodeNo) -> io::Result<()> {
        let node = self.shared.tree.get(number)?;
        self.shared.commit(&node, &mut node.content.lock())?;
        self.shared.run_event(&node, sender.thread)
    }

    pub(super) fn sync(&self, sender: Sender, number: INodeNo, only_data: bool) -> io::Result<()> {
        let node = self.shared.tree.get(number)?;
        self.shared.sync(&node, only_data)?;
        self.shared.run_event(&node, sender.thread)
    }

    /// Finds data or a hole. A compressed file is all data.
    pub(super) fn seek(&self, number: INodeNo, offset: u64, whence: i32) -> io::Result<u64> {
        let wants_data = whence == SEEK_DATA;
        Ok(match self.shared.source(&*self.shared.tree.get(number)?)? {
            (_, Some((_, stored))) if offset >= stored.size => return Err(Errno::NXIO.into()),
            (_, Some(_)) if wants_data => offset,
            (_, Some((_, stored))) => stored.size,
            (file, None) if wants_data => rustix::fs::seek(&file, SeekFrom::Data(offset))?,
            (file, None) => rustix::fs::seek(&file, SeekFrom::Hole(offset))?,
        })
    }
}

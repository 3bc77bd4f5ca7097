// SPDX-License-Identifier: MIT OR Apache-2.0
//! Opening, reading and changing the bytes of a file, whether it is plain or compressed.

use std::fs::{File, FileTimes};
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

use fuser::BackingId;
use nix::errno::Errno;
use nvme_csd::job::{self, Endpoint, MemberReader};
use rustix::fs::OFlags;

use crate::Shared;
use crate::cache::{Compressed, MISMATCH, Part};
use crate::label::{Form, Label, Stored};
use crate::node::{Node, path_of};

/// A file is expanded once this much has been appended while it was open, since the CPU compresses that.
const MAX_APPENDED_BYTES: u64 = 8 << 20;
/// Or once appends have left it this many more members than it needs. They are short, and compress badly.
const MAX_SURPLUS_MEMBERS: u64 = 256;
/// How long an append may stay uncommitted.
const COMMIT_DELAY: Duration = Duration::from_secs(5);

/// A node's state while the kernel has it open.
#[derive(Default)]
pub(crate) struct Content(Option<Box<Open>>);

/// What all handles of a file share.
struct Open {
    handles: usize,
    file: Arc<File>,
    is_writable: bool,
    /// The kernel reaches the backing file by itself, so that is plain and cannot be swapped. It is
    /// so for all handles or for none.
    passthrough: Option<Arc<BackingId>>,
    compressed: Option<Arc<Compressed>>,
    appended_bytes: u64,
    /// Whether the label on the backing file lacks some of those.
    is_ahead: bool,
}

/// The backing file of an open node, and the means to decode it if it is compressed.
type Source = (Arc<File>, Option<(Arc<Compressed>, Stored)>);

/// What a handle is opened for.
#[derive(Clone, Copy)]
pub(crate) struct Access {
    pub(crate) reads: bool,
    pub(crate) writes: bool,
    pub(crate) appends: bool,
    pub(crate) truncates: bool,
}

impl Access {
    pub(crate) fn of(flags: i32) -> Self {
        let flags = OFlags::from_bits_retain(flags as u32);
        Self {
            reads: flags & OFlags::RWMODE != OFlags::WRONLY,
            writes: flags.intersects(OFlags::RWMODE | OFlags::TRUNC),
            appends: flags.contains(OFlags::APPEND),
            truncates: flags.contains(OFlags::TRUNC),
        }
    }
}

impl Content {
    pub(crate) fn is_open(&self) -> bool {
        self.0.is_some()
    }

    pub(crate) fn is_open_for_writing(&self) -> bool {
        self.0.as_ref().is_some_and(|open| open.is_writable)
    }

    fn open(&mut self) -> io::Result<&mut Open> {
        Ok(self.0.as_deref_mut().ok_or(Errno::EBADF)?)
    }
}

impl Shared {
    /// Adds a handle, and gives the backing file's ID if the handle must use passthrough. `created`
    /// is the backing file if it is new, since its mode may not let it be opened again.
    pub(crate) fn open(
        &self,
        node: &Arc<Node>,
        (access, created): (Access, Option<File>),
        register: impl FnOnce(&File) -> io::Result<BackingId>,
    ) -> io::Result<Option<Arc<BackingId>>> {
        let _no_stream = access.truncates.then(|| node.streaming.write());
        let content = &mut *node.content.lock();
        let is_first = !content.is_open();
        self.enter(node, content, access.writes, created)?;
        let prepared = match access {
            Access {
                truncates: true, ..
            } => self.truncate(node, content, 0),
            // It may be mapped, and a write to a mapping has no way to say that the disk is full.
            Access {
                reads: true,
                writes: true,
                appends: false,
                ..
            } => self.expand(node, content, u64::MAX),
            _ => Ok(()),
        };
        if let Err(error) = prepared {
            return self.leave(node, content).and(Err(error));
        }
        let open = content.open()?;
        if is_first && node.stored().is_none() {
            // Only root may.
            open.passthrough = register(&open.file).ok().map(Arc::new);
        }
        Ok(open.passthrough.clone())
    }

    pub(crate) fn release(&self, node: &Arc<Node>) -> io::Result<()> {
        self.leave(node, &mut node.content.lock())
    }

    /// Calls `change` as if the file were open for writing.
    pub(crate) fn while_open<T>(
        &self,
        node: &Arc<Node>,
        content: &mut Content,
        change: impl FnOnce(&mut Content) -> io::Result<T>,
    ) -> io::Result<T> {
        self.enter(node, content, true, None)?;
        let outcome = change(content);
        self.leave(node, content).and(outcome)
    }

    /// Makes it plain, whether or not the daemon may write to it.
    pub(crate) fn expand_closed(&self, node: &Arc<Node>, content: &mut Content) -> io::Result<()> {
        if node.stored().is_none() {
            return Ok(());
        }
        self.enter(node, content, false, None)?;
        let outcome = self.expand(node, content, u64::MAX);
        self.leave(node, content).and(outcome)
    }

    fn enter(
        &self,
        node: &Node,
        content: &mut Content,
        writes: bool,
        created: Option<File>,
    ) -> io::Result<()> {
        if node.label().is_some_and(|it| it.form == Form::Unknown) {
            let why = "its attribute user.csd.file is damaged, unreadable, or from a later version";
            return Err(self.fail(node, why));
        }
        if writes {
            node.prepare_write();
        }
        let is_writable = writes || created.is_some();
        let open = || match (created, self.tree.backing(node)) {
            (Some(file), _) => Ok(file),
            (None, backing) if !writes => backing?.open(OFlags::RDONLY),
            (None, backing) => {
                backing.and_then(|it| it.open(OFlags::RDWR).or_else(|_| it.open(OFlags::WRONLY)))
            }
        };
        match &mut content.0 {
            Some(shared) if writes && !shared.is_writable => {
                (shared.file, shared.is_writable) = (Arc::new(open()?), true)
            }
            Some(_) => {}
            none => {
                *none = Some(Box::new(Open {
                    handles: 0,
                    file: Arc::new(open()?),
                    is_writable,
                    passthrough: None,
                    compressed: None,
                    appended_bytes: 0,
                    is_ahead: false,
                }));
            }
        }
        content.open().map(|open| open.handles += 1)
    }

    fn leave(&self, node: &Arc<Node>, content: &mut Content) -> io::Result<()> {
        content.open()?.handles -= 1;
        if content.open()?.handles > 0 {
            return Ok(());
        }
        let committed = self.commit(node, content);
        let file = content.0.take().ok_or(Errno::EBADF)?.file;
        if committed.is_err() {
            // The file ends where the next mount would find that it does.
            node.place.lock().label = Label::of(&path_of(&file))?;
        }
        if file.metadata().is_ok_and(|it| node.may_shrink(&it)) {
            self.queue.add(node, self.settings.idle);
        }
        committed
    }

    pub(crate) fn source(&self, node: &Node) -> io::Result<Source> {
        let content = &mut *node.content.lock();
        let open = content.open()?;
        let compressed = node
            .stored()
            .map(|stored| Ok::<_, io::Error>((open.compressed(node, stored)?, stored)));
        Ok((open.file.clone(), compressed.transpose()?))
    }

    /// Gives the bytes that there are of those asked for, in parts.
    pub(crate) fn read(
        self: &Arc<Self>,
        node: &Node,
        offset: u64,
        length: usize,
    ) -> io::Result<Vec<Part>> {
        match self.source(node)? {
            (_, Some((file, stored))) => {
                let parts = self.read_compressed(&file, stored, offset..offset + length as u64);
                parts.map_err(|why| self.fail(node, why))
            }
            (file, None) => Ok(vec![read_at(&file, offset, length)?.into()]),
        }
    }

    /// What a caller `appends` to a compressed file becomes one more member. Gives where it was written.
    pub(crate) fn write(
        &self,
        node: &Arc<Node>,
        mut offset: u64,
        bytes: &[u8],
        appends: bool,
    ) -> io::Result<u64> {
        let content = &mut *node.content.lock();
        // The kernel does not hold back an open with `O_TRUNC` while this is on its way.
        if appends {
            offset = offset.min(node.attributes(&content.open()?.file.metadata()?)?.size);
        }
        if let Some(stored) = node.stored().filter(|it| appends && it.size == offset)
            && self.append(node, content.open()?, stored, bytes)?
        {
            return Ok(offset);
        }
        self.plain(node, content)?.write_all_at(bytes, offset)?;
        Ok(offset)
    }

    /// Gives false if the file should be expanded instead.
    fn append(
        &self,
        node: &Arc<Node>,
        open: &mut Open,
        stored: Stored,
        bytes: &[u8],
    ) -> io::Result<bool> {
        let last = open.compressed(node, stored)?.last_member(stored);
        let last = last.map_err(|why| self.fail(node, why))?;
        let needed = stored.size / self.settings.compression.member_bytes as u64;
        if open.appended_bytes >= MAX_APPENDED_BYTES
            || last.index as u64 > needed + MAX_SURPLUS_MEMBERS
        {
            return Ok(false);
        }
        node.prepare_write();
        let Some(member) = MemberReader::encode(stored.format, bytes) else {
            return Ok(false);
        };
        if let Err(error) = open.file.write_all_at(&member, stored.bytes) {
            return open.file.set_len(stored.bytes).and(Err(error));
        }
        let (size, bytes) = (
            stored.size + bytes.len() as u64,
            stored.bytes + member.len() as u64,
        );
        if let Some(label) = &mut node.place.lock().label {
            label.form = Form::Compressed(Stored {
                size,
                bytes,
                ..stored
            });
        }
        open.appended_bytes += size - stored.size;
        if !std::mem::replace(&mut open.is_ahead, true) {
            self.commits.add(node, COMMIT_DELAY);
        }
        Ok(true)
    }

    /// Makes what was appended a part of the file for good. The members go to the drive first, so
    /// that the label never claims bytes that a power cut could lose.
    pub(crate) fn commit(&self, node: &Node, content: &mut Content) -> io::Result<()> {
        let ahead = content.0.as_mut().filter(|open| open.is_ahead);
        if let (Some(open), Some(label), Some(stored)) = (ahead, node.label(), node.stored()) {
            trim(&open.file, stored)?;
            open.file.sync_data()?;
            label.write(&open.file)?;
            open.is_ahead = false;
        }
        Ok(())
    }

    pub(crate) fn commit_when_due(&self) -> ! {
        loop {
            let node = self.commits.next();
            // A failure is met again at the next sync or close.
            match node.content.try_lock_for(COMMIT_DELAY / 50) {
                Some(mut content) => drop(self.commit(&node, &mut content)),
                None => self.commits.add(&node, Duration::ZERO),
            }
        }
    }

    pub(crate) fn sync(&self, node: &Node, only_data: bool) -> io::Result<()> {
        let mut content = node.content.lock();
        self.commit(node, &mut content)?;
        // The label is not data.
        let (file, is_plain) = (content.open()?.file.clone(), node.stored().is_none());
        drop(content);
        if only_data && is_plain {
            file.sync_data()
        } else {
            file.sync_all()
        }
    }

    pub(crate) fn truncate(
        &self,
        node: &Arc<Node>,
        content: &mut Content,
        size: u64,
    ) -> io::Result<()> {
        self.expand(node, content, size)?;
        node.prepare_write();
        content.open()?.file.set_len(size)
    }

    /// The backing file of an open node, made plain and ready to be changed.
    pub(crate) fn plain(&self, node: &Arc<Node>, content: &mut Content) -> io::Result<Arc<File>> {
        self.expand(node, content, u64::MAX)?;
        node.prepare_write();
        Ok(content.open()?.file.clone())
    }

    /// Swaps in a plain file with the first `most` bytes of the content, if the node is compressed.
    fn expand(&self, node: &Arc<Node>, content: &mut Content, most: u64) -> io::Result<()> {
        let Some(stored) = node.stored() else {
            return Ok(());
        };
        let (old, new) = (
            content.open()?.file.clone(),
            Arc::new(self.tree.successor(node)?),
        );
        if most > 0 {
            let src = Endpoint::descriptor(old.try_clone()?).range(0..stored.bytes);
            let (dst, options) = (
                Endpoint::descriptor(new.try_clone()?),
                &self.settings.options,
            );
            let report = match most < stored.size {
                true => job::decompress_range(src, dst, 0..most, options),
                false => job::decompress(src, dst, options),
            };
            if report.map_err(|error| self.blame(node, error))?.bytes_out != most.min(stored.size) {
                return Err(self.fail(node, MISMATCH));
            }
        }
        let swapped = self
            .tree
            .swap((node, content), &old, (&new, Form::Plain), || true);
        // Even if only the last sync failed.
        if node.stored().is_none() {
            let open = content.open()?;
            (open.file, open.is_writable, open.compressed, open.is_ahead) =
                (new, true, None, false);
        }
        node.prepare_change();
        swapped
            .map(drop)
            .inspect_err(|cause| self.note(node, format_args!("it cannot be expanded: {cause}")))
    }

    /// Leaves no trace of the mount on a backing file.
    pub(crate) fn restore(&self, node: &Arc<Node>, content: &mut Content) -> io::Result<()> {
        if node.label().is_none() {
            return Ok(());
        }
        self.enter(node, content, false, None)?;
        let outcome = self
            .expand(node, content, u64::MAX)
            .and_then(|()| Label::remove(&content.open()?.file))
            .map(|()| node.place.lock().label = None);
        let left = self.leave(node, content);
        self.queue.remove(node);
        left.and(outcome)
    }
}

impl Open {
    fn compressed(&mut self, node: &Node, stored: Stored) -> io::Result<Arc<Compressed>> {
        match &self.compressed {
            Some(known) => Ok(known.clone()),
            None => Ok(self
                .compressed
                .insert(Compressed::new(node, &self.file, stored)?)
                .clone()),
        }
    }
}

/// Cuts off what an unfinished append left, so that the standard tools read the file without complaint.
pub(crate) fn trim(file: &File, stored: Stored) -> io::Result<()> {
    let before = file.metadata()?;
    if before.len() > stored.bytes {
        file.set_len(stored.bytes)?;
        file.set_times(FileTimes::new().set_modified(before.modified()?))?;
    }
    Ok(())
}

/// It is short only at the file's end.
pub(crate) fn read_at(file: &File, offset: u64, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(length);
    while bytes.len() < length {
        let position = offset + bytes.len() as u64;
        if rustix::io::pread(file, rustix::buffer::spare_capacity(&mut bytes), position)? == 0 {
            break;
        }
    }
    bytes.truncate(length);
    Ok(bytes)
}

// SPDX-License-Identifier: MIT OR Apache-2.0
//! The requests of FUSE. Each method here only calls the one that does the work, and replies.

mod attributes;
mod handles;
mod names;

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::io::{self, IoSlice};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, SystemTime};

use attributes::Changes;
use fuser::{
    BsdFileFlags, Errno, FileAttr, FileHandle, FopenFlags, Generation, INodeNo, InitFlags,
    KernelConfig, LockOwner, OpenFlags, Owner, RenameFlags, ReplyAttr, ReplyCreate, ReplyData,
    ReplyDirectoryPlus, ReplyEmpty, ReplyEntry, ReplyLseek, ReplyOpen, ReplyStatfs, ReplyWrite,
    ReplyXattr, Request, TimeOrNow, WriteFlags,
};
use handles::Opened;
use names::New;
use parking_lot::Mutex;
use rustix::fs::{FallocateFlags, OFlags};

use crate::Shared;
use crate::content::Access;
use crate::credentials::Sender;
use crate::programs::Kind;

/// How long the kernel may keep attributes. A swap changes the count of blocks without telling it.
const ATTRIBUTES_TTL: Duration = Duration::from_secs(1);
/// Names change only through the mount.
const NAME_TTL: Duration = Duration::from_secs(3600);
const GENERATION: Generation = Generation(0);
const MAX_WRITE_BYTES: u32 = 1 << 20;
/// An ordinary read or write has let go of a file by then.
const LOCK_PATIENCE: Duration = Duration::from_millis(2);

/// What a request does with a file.
#[derive(Clone, Copy)]
enum Work {
    Looks,
    Changes,
    Syncs,
    Attaches,
}

#[derive(Clone)]
pub(crate) struct Filesystem {
    shared: Arc<Shared>,
    next_handle: Arc<AtomicU64>,
    /// The names of each open folder, as they were when it was last read from its start.
    listings: Arc<Mutex<HashMap<u64, Listing>>>,
}

type Listing = Arc<Vec<OsString>>;

impl Filesystem {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            next_handle: Arc::default(),
            listings: Arc::default(),
        }
    }

    /// Whether a request may take long: it may expand the file or run a program, or wait for one that does.
    fn is_slow(&self, number: INodeNo, work: Work) -> bool {
        self.shared.tree.get(number).is_ok_and(|node| {
            let is_slow = match work {
                Work::Looks => false,
                Work::Changes => node.stored().is_some(),
                Work::Syncs => self.shared.programs.has_any(node.number),
                Work::Attaches => true,
            };
            is_slow
                || node.streaming.is_locked()
                || node.content.try_lock_for(LOCK_PATIENCE).is_none()
        })
    }

    /// A slow request gets a thread of its own, so that no file holds up the others.
    fn serve(&self, number: INodeNo, work: Work, serve: impl FnOnce(&Self) + Send + 'static) {
        if !self.is_slow(number, work) {
            return serve(self);
        }
        let this = self.clone();
        // A reply that is dropped is sent as EIO.
        let _ = std::thread::Builder::new().spawn(move || serve(&this));
    }
}

/// Sends an error, or else what `$send` makes of the value.
macro_rules! respond {
    ($reply:ident, $outcome:expr, |$value:pat_param| $send:expr) => {
        match $outcome {
            Ok($value) => $send,
            Err(cause) => $reply.error(Errno::from(cause)),
        }
    };
}

fn empty(reply: ReplyEmpty, outcome: io::Result<()>) {
    respond!(reply, outcome, |()| reply.ok());
}

fn entry(reply: ReplyEntry, outcome: io::Result<FileAttr>) {
    respond!(reply, outcome, |it| reply.entry_with_ttls(
        &ATTRIBUTES_TTL,
        &NAME_TTL,
        &it,
        GENERATION
    ));
}

/// A caller that has no `room` asks only for the length.
fn value(reply: ReplyXattr, room: u32, outcome: io::Result<Vec<u8>>) {
    respond!(reply, outcome, |bytes| match room as usize {
        0 => reply.size(bytes.len() as u32),
        room if room < bytes.len() => reply.error(Errno::ERANGE),
        _ => reply.data(&bytes),
    });
}

fn created(reply: ReplyCreate, outcome: io::Result<(FileAttr, Opened)>) {
    respond!(reply, outcome, |(
        it,
        Opened {
            handle,
            flags,
            passthrough,
        },
    )| match passthrough {
        Some(id) => reply.created_passthrough(&ATTRIBUTES_TTL, &it, GENERATION, handle, flags, &id),
        None => reply.created(&ATTRIBUTES_TTL, &it, GENERATION, handle, flags),
    });
}

impl fuser::Filesystem for Filesystem {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        let needed = InitFlags::FUSE_ATOMIC_O_TRUNC
            | InitFlags::FUSE_DIRECT_IO_ALLOW_MMAP
            | InitFlags::FUSE_DO_READDIRPLUS
            | InitFlags::FUSE_DONT_MASK
            | InitFlags::FUSE_HANDLE_KILLPRIV_V2
            | InitFlags::FUSE_PARALLEL_DIROPS
            | InitFlags::FUSE_POSIX_ACL;
        let too_old = |lacking| {
            io::Error::other(format!(
                "the kernel's FUSE lacks {lacking:?}; it takes Linux 6.6"
            ))
        };
        config.add_capabilities(needed).map_err(too_old)?;
        if config.add_capabilities(InitFlags::FUSE_PASSTHROUGH).is_ok() {
            let _ = config.set_max_stack_depth(1);
        }
        let _ = config.set_max_write(MAX_WRITE_BYTES);
        Ok(())
    }

    fn lookup(&self, _: &Request, folder: INodeNo, name: &OsStr, reply: ReplyEntry) {
        entry(reply, self.look_up(folder, name));
    }

    fn forget(&self, _: &Request, node: INodeNo, times: u64) {
        self.shared.tree.forget(node, times);
    }

    fn mknod(
        &self,
        _: &Request,
        folder: INodeNo,
        name: &OsStr,
        mode: u32,
        umask: u32,
        device: u32,
        owner: Owner,
        reply: ReplyEntry,
    ) {
        entry(
            reply,
            self.make(folder, name, New::Special(device), (mode, umask, owner)),
        );
    }

    fn mkdir(
        &self,
        _: &Request,
        folder: INodeNo,
        name: &OsStr,
        mode: u32,
        umask: u32,
        owner: Owner,
        reply: ReplyEntry,
    ) {
        entry(
            reply,
            self.make(folder, name, New::Folder, (mode, umask, owner)),
        );
    }

    fn symlink(
        &self,
        _: &Request,
        folder: INodeNo,
        name: &OsStr,
        target: &Path,
        owner: Owner,
        reply: ReplyEntry,
    ) {
        entry(
            reply,
            self.make(folder, name, New::Link(target), (0, 0, owner)),
        );
    }

    fn link(&self, _: &Request, node: INodeNo, folder: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let name = name.to_owned();
        self.serve(node, Work::Changes, move |this| {
            entry(reply, this.add_name(node, folder, &name))
        });
    }

    fn unlink(&self, _: &Request, folder: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        empty(
            reply,
            self.remove(folder, name, rustix::fs::AtFlags::empty()),
        );
    }

    fn rmdir(&self, _: &Request, folder: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        empty(
            reply,
            self.remove(folder, name, rustix::fs::AtFlags::REMOVEDIR),
        );
    }

    fn rename(
        &self,
        _: &Request,
        from: INodeNo,
        old: &OsStr,
        to: INodeNo,
        new: &OsStr,
        flags: RenameFlags,
        _: Option<Owner>,
        reply: ReplyEmpty,
    ) {
        let flags = rustix::fs::RenameFlags::from_bits_retain(flags.bits());
        empty(reply, self.move_name((from, old), (to, new), flags));
    }

    fn readlink(&self, _: &Request, node: INodeNo, reply: ReplyData) {
        let target = self
            .backing(node)
            .and_then(|it| Ok(rustix::fs::readlinkat(&it.file, "", [])?));
        respond!(reply, target, |target| reply.data(target.as_bytes()));
    }

    fn opendir(&self, _: &Request, _: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        reply.opened(self.new_handle(), FopenFlags::empty());
    }

    fn readdirplus(
        &self,
        _: &Request,
        folder: INodeNo,
        handle: FileHandle,
        offset: u64,
        mut reply: ReplyDirectoryPlus,
    ) {
        let listed = self.list(folder, handle, offset, |next, name, it| {
            !reply.add_with_ttls(
                it.ino,
                next,
                name,
                &ATTRIBUTES_TTL,
                &NAME_TTL,
                it,
                GENERATION,
            )
        });
        respond!(reply, listed, |()| reply.ok());
    }

    fn releasedir(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        _: OpenFlags,
        reply: ReplyEmpty,
    ) {
        self.listings.lock().remove(&handle.0);
        reply.ok();
    }

    fn fsyncdir(&self, _: &Request, folder: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        empty(
            reply,
            self.backing(folder)
                .and_then(|it| it.open(OFlags::RDONLY)?.sync_all()),
        );
    }

    fn statfs(&self, _: &Request, node: INodeNo, reply: ReplyStatfs) {
        let sizes = self
            .backing(node)
            .and_then(|it| Ok(rustix::fs::fstatvfs(&it.file)?));
        respond!(reply, sizes, |it| {
            let [block, name, fragment] = [it.f_bsize, it.f_namemax, it.f_frsize].map(|n| n as u32);
            reply.statfs(
                it.f_blocks,
                it.f_bfree,
                it.f_bavail,
                it.f_files,
                it.f_ffree,
                block,
                name,
                fragment,
            )
        });
    }

    fn getattr(&self, _: &Request, node: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        respond!(reply, self.attributes(node), |it| reply
            .attr(&ATTRIBUTES_TTL, &it));
    }

    fn setattr(
        &self,
        request: &Request,
        node: INodeNo,
        mode: Option<u32>,
        uid: Option<u32>,
        gid: Option<u32>,
        size: Option<u64>,
        atime: Option<TimeOrNow>,
        mtime: Option<TimeOrNow>,
        _: Option<SystemTime>,
        _: Option<FileHandle>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<BsdFileFlags>,
        drops_set_ids: bool,
        reply: ReplyAttr,
    ) {
        let changes = Changes {
            mode,
            uid,
            gid,
            size,
            atime,
            mtime,
            drops_set_ids,
        };
        let sender = Sender::from(request);
        self.serve(node, Work::Changes, move |this| {
            let changed = this
                .change(sender, node, &changes)
                .and_then(|()| this.attributes(node));
            respond!(reply, changed, |it| reply.attr(&ATTRIBUTES_TTL, &it));
        });
    }

    fn getxattr(
        &self,
        request: &Request,
        node: INodeNo,
        name: &OsStr,
        room: u32,
        reply: ReplyXattr,
    ) {
        value(reply, room, self.get_extended(request.into(), node, name));
    }

    fn listxattr(&self, request: &Request, node: INodeNo, room: u32, reply: ReplyXattr) {
        value(reply, room, self.list_extended(request.into(), node));
    }

    fn setxattr(
        &self,
        request: &Request,
        node: INodeNo,
        name: &OsStr,
        value: &[u8],
        flags: i32,
        _: u32,
        reply: ReplyEmpty,
    ) {
        let work = Kind::of(name).map_or(Work::Changes, |_| Work::Attaches);
        let (sender, name, value) = (request.into(), name.to_owned(), value.to_vec());
        self.serve(node, work, move |this| {
            empty(
                reply,
                this.set_extended(sender, node, &name, Some((&value, flags))),
            );
        });
    }

    fn removexattr(&self, request: &Request, node: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let (sender, name) = (request.into(), name.to_owned());
        self.serve(node, Work::Looks, move |this| {
            empty(reply, this.set_extended(sender, node, &name, None))
        });
    }

    fn open(
        &self,
        request: &Request,
        node: INodeNo,
        flags: OpenFlags,
        drops_set_ids: bool,
        reply: ReplyOpen,
    ) {
        let (sender, writes) = (request.into(), Access::of(flags.0).writes);
        let work = if writes { Work::Changes } else { Work::Looks };
        self.serve(node, work, move |this| {
            let register = |file: &_| reply.open_backing(file);
            let opened = this.open_file(sender, node, (flags.0, drops_set_ids), register);
            respond!(reply, opened, |it| match it.passthrough {
                Some(id) => reply.opened_passthrough(it.handle, it.flags, &id),
                None => reply.opened(it.handle, it.flags),
            });
        });
    }

    fn create(
        &self,
        request: &Request,
        folder: INodeNo,
        name: &OsStr,
        mode: u32,
        umask: u32,
        flags: i32,
        _: bool,
        owner: Owner,
        reply: ReplyCreate,
    ) {
        let made = self.make_file(folder, Some(name), (mode, umask, owner));
        let opened = made.and_then(|made| {
            self.open_new(request.into(), made, flags, |file| reply.open_backing(file))
        });
        created(reply, opened);
    }

    fn tmpfile(
        &self,
        request: &Request,
        folder: INodeNo,
        mode: u32,
        umask: u32,
        flags: i32,
        _: bool,
        owner: Owner,
        reply: ReplyCreate,
    ) {
        let made = self.make_file(folder, None, (mode, umask, owner));
        let opened = made.and_then(|made| {
            self.open_new(request.into(), made, flags, |file| reply.open_backing(file))
        });
        created(reply, opened);
    }

    fn read(
        &self,
        request: &Request,
        node: INodeNo,
        _: FileHandle,
        offset: u64,
        length: u32,
        _: OpenFlags,
        owner: Option<LockOwner>,
        reply: ReplyData,
    ) {
        // A read with no owner fills the page cache, which all processes share.
        let stream = owner.and_then(|_| self.shared.programs.stream(node.0, request.pid()));
        if let Some(stream) = stream {
            return stream.read(offset, length as usize, |bytes| {
                respond!(reply, bytes, |bytes| reply.data(&bytes))
            });
        }
        self.serve(node, Work::Looks, move |Self { shared, .. }| {
            let node = shared.tree.get(node);
            let parts = node.and_then(|node| shared.read(&node, offset, length as usize));
            respond!(reply, parts, |parts| {
                let slices = parts.iter().map(|it| IoSlice::new(it));
                reply.data_vectored(&Vec::from_iter(slices));
            });
        });
    }

    fn write(
        &self,
        request: &Request,
        node: INodeNo,
        _: FileHandle,
        offset: u64,
        bytes: &[u8],
        how: WriteFlags,
        flags: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        let sender = request.into();
        let write = move |this: &Self, bytes: &[u8]| {
            let written = this.write_at(sender, node, (offset, bytes), (how, flags));
            respond!(reply, written, |()| reply.written(bytes.len() as u32));
        };
        if !self.is_slow(node, Work::Changes) {
            return write(self, bytes);
        }
        let bytes = bytes.to_vec();
        self.serve(node, Work::Changes, move |this| write(this, &bytes));
    }

    fn flush(
        &self,
        request: &Request,
        node: INodeNo,
        _: FileHandle,
        _: LockOwner,
        reply: ReplyEmpty,
    ) {
        let sender = request.into();
        self.serve(node, Work::Syncs, move |this| {
            empty(reply, this.close(sender, node))
        });
    }

    fn fsync(
        &self,
        request: &Request,
        node: INodeNo,
        _: FileHandle,
        only_data: bool,
        reply: ReplyEmpty,
    ) {
        let sender = request.into();
        self.serve(node, Work::Syncs, move |this| {
            empty(reply, this.sync(sender, node, only_data))
        });
    }

    fn release(
        &self,
        _: &Request,
        node: INodeNo,
        handle: FileHandle,
        _: OpenFlags,
        _: Option<LockOwner>,
        _: bool,
        reply: ReplyEmpty,
    ) {
        self.shared.programs.release(node.0, handle.0);
        let found = self.shared.tree.get(node);
        self.serve(node, Work::Looks, move |this| {
            empty(reply, found.and_then(|node| this.shared.release(&node)))
        });
    }

    fn fallocate(
        &self,
        _: &Request,
        node: INodeNo,
        _: FileHandle,
        offset: u64,
        length: u64,
        mode: i32,
        reply: ReplyEmpty,
    ) {
        let mode = FallocateFlags::from_bits_retain(mode as u32);
        self.serve(node, Work::Changes, move |Self { shared, .. }| {
            let allocated = shared.tree.get(node).and_then(|node| {
                let file = shared.plain(&node, &mut node.content.lock())?;
                Ok(rustix::fs::fallocate(&file, mode, offset, length)?)
            });
            empty(reply, allocated);
        });
    }

    fn lseek(
        &self,
        _: &Request,
        node: INodeNo,
        _: FileHandle,
        offset: i64,
        whence: i32,
        reply: ReplyLseek,
    ) {
        self.serve(node, Work::Looks, move |this| {
            let found = this.seek(node, offset as u64, whence);
            respond!(reply, found, |found| reply.offset(found as i64));
        });
    }
}

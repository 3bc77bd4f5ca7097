// SPDX-License-Identifier: MIT OR Apache-2.0
//! Looking up, making, moving, removing and listing names.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;

use fuser::{FileAttr, FileHandle, INodeNo, Owner};
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, RenameFlags};
use rustix::io::Errno;

use super::Filesystem;
use crate::credentials::as_owner;
use crate::node::{Backing, Node, path_of};
use crate::tree::Names;

/// What to make, apart from a regular file that is to be opened.
pub(super) enum New<'a> {
    Folder,
    Link(&'a Path),
    /// With this device number. The mode says of which kind it is.
    Special(u32),
}

/// The mode that the caller asks for, its umask, and who it is.
type Maker = (u32, u32, Owner);

/// A regular file that has just been made. The kernel has yet to be told of it.
pub(super) struct Made {
    pub(super) node: Arc<Node>,
    pub(super) file: File,
}

impl Filesystem {
    pub(super) fn backing(&self, node: INodeNo) -> io::Result<Backing> {
        self.shared.tree.backing(&*self.shared.tree.get(node)?)
    }

    /// A folder in which `name` may be used.
    fn folder(
        &self,
        names: &Names,
        folder: INodeNo,
        name: &OsStr,
    ) -> io::Result<(Arc<Node>, Backing)> {
        let folder = self.shared.tree.get(folder)?;
        if self.shared.tree.is_hidden(&folder, name) {
            return Err(Errno::PERM.into());
        }
        folder.backing(names).map(|backing| (folder, backing))
    }

    /// The attributes for a reply that tells the kernel of `name`.
    fn entry(
        &self,
        names: &Names,
        (folder, within): &(Arc<Node>, Backing),
        name: &OsStr,
    ) -> io::Result<FileAttr> {
        let (node, backing) = self.shared.tree.look_up(names, (folder, within), name)?;
        let attributes = node.attributes(&backing.metadata)?;
        self.shared.tree.remember(&node);
        Ok(attributes)
    }

    pub(super) fn look_up(&self, folder: INodeNo, name: &OsStr) -> io::Result<FileAttr> {
        let names = self.shared.tree.names.read();
        self.entry(&names, &self.folder(&names, folder, name)?, name)
    }

    pub(super) fn make(
        &self,
        folder: INodeNo,
        name: &OsStr,
        new: New<'_>,
        maker: Maker,
    ) -> io::Result<FileAttr> {
        let names = self.shared.tree.names.read();
        let folder = self.folder(&names, folder, name)?;
        let (within, mode) = (&folder.1.file, mode_in(&folder.1, maker));
        as_owner(maker.2, || match new {
            New::Folder => rustix::fs::mkdirat(within, name, mode),
            New::Link(target) => rustix::fs::symlinkat(target, within, name),
            New::Special(device) => rustix::fs::mknodat(
                within,
                name,
                FileType::from_raw_mode(maker.0),
                mode,
                device.into(),
            ),
        })?;
        self.entry(&names, &folder, name)
    }

    pub(super) fn make_file(
        &self,
        folder: INodeNo,
        name: Option<&OsStr>,
        maker: Maker,
    ) -> io::Result<Made> {
        let (tree, names) = (&self.shared.tree, self.shared.tree.names.read());
        let (folder, within) = self.folder(&names, folder, name.unwrap_or_default())?;
        let mode = mode_in(&within, maker);
        let Some(name) = name else {
            let file = as_owner(maker.2, || within.temporary(mode.bits()))?;
            // A descriptor that is open for writing would keep the file from being compressed.
            let backing = Backing::of(File::from(rustix::fs::open(
                path_of(&file),
                OFlags::PATH | OFlags::CLOEXEC,
                Mode::empty(),
            )?))?;
            let node = tree.node_of(&backing)?;
            node.place.lock().nameless = Some(backing.file);
            return Ok(Made { node, file });
        };
        let flags = OFlags::CREATE | OFlags::EXCL | OFlags::RDWR | OFlags::CLOEXEC;
        let file = as_owner(maker.2, || {
            rustix::fs::openat(&within.file, name, flags, mode)
        })?
        .into();
        let (node, _) = tree.look_up(&names, (&folder, &within), name)?;
        Ok(Made { node, file })
    }

    /// A file with several names is always plain, since one rename cannot swap them all.
    pub(super) fn add_name(
        &self,
        node: INodeNo,
        folder: INodeNo,
        name: &OsStr,
    ) -> io::Result<FileAttr> {
        let node = self.shared.tree.get(node)?;
        let content = &mut *node.content.lock();
        self.shared.expand_closed(&node, content)?;
        node.prepare_write();
        let names = self.shared.tree.names.read();
        let (folder, old) = (self.folder(&names, folder, name)?, node.backing(&names)?);
        rustix::fs::linkat(
            CWD,
            old.path(),
            &folder.1.file,
            name,
            AtFlags::SYMLINK_FOLLOW,
        )?;
        self.entry(&names, &folder, name)
    }

    pub(super) fn remove(&self, folder: INodeNo, name: &OsStr, flags: AtFlags) -> io::Result<()> {
        let mut names = self.shared.tree.names.write();
        let (folder, within) = self.folder(&names, folder, name)?;
        let removed = within.child(name)?;
        rustix::fs::unlinkat(&within.file, name, flags)?;
        let node = self
            .shared
            .tree
            .rename(&mut names, removed, (&folder, name), None);
        drop(names);
        node.inspect(|node| self.reconsider(node));
        Ok(())
    }

    pub(super) fn move_name(
        &self,
        (from, old): (INodeNo, &OsStr),
        (to, new): (INodeNo, &OsStr),
        flags: RenameFlags,
    ) -> io::Result<()> {
        let (tree, mut names) = (&self.shared.tree, self.shared.tree.names.write());
        let (from, to) = (
            self.folder(&names, from, old)?,
            self.folder(&names, to, new)?,
        );
        let (moved, other) = (from.1.child(old)?, to.1.child(new).ok());
        rustix::fs::renameat_with(&from.1.file, old, &to.1.file, new, flags)?;
        let (old, new) = ((&from.0, old), (&to.0, new));
        let exchanged = flags.contains(RenameFlags::EXCHANGE).then_some(old);
        let other = other.and_then(|other| tree.rename(&mut names, other, new, exchanged));
        tree.rename(&mut names, moved, old, Some(new));
        drop(names);
        other.inspect(|node| self.reconsider(node));
        Ok(())
    }

    /// For a node that has lost a name. The queue must not keep a removed file's blocks in use, and
    /// one that has a single name left can be compressed.
    fn reconsider(&self, node: &Arc<Node>) {
        let backing = self.shared.tree.backing(node);
        let has_a_name = node.place.lock().nameless.is_none();
        if has_a_name && backing.is_ok_and(|it| node.may_shrink(&it.metadata)) {
            self.shared.queue.add(node, self.shared.settings.idle);
        } else if !has_a_name {
            self.shared.queue.remove(node);
        }
    }

    /// Calls `add` for the entries from `offset` on, with the offset of the next, until it gives false.
    pub(super) fn list(
        &self,
        number: INodeNo,
        handle: FileHandle,
        offset: u64,
        mut add: impl FnMut(u64, &OsStr, &FileAttr) -> bool,
    ) -> io::Result<()> {
        let (tree, folder) = (&self.shared.tree, self.shared.tree.get(number)?);
        let known = self
            .listings
            .lock()
            .get(&handle.0)
            .filter(|_| offset > 0)
            .cloned();
        let listing = known.map_or_else(|| tree.list(&folder).map(Arc::new), Ok)?;
        self.listings.lock().insert(handle.0, listing.clone());

        let names = tree.names.read();
        let parent = folder
            .place
            .lock()
            .names
            .last()
            .map(|(parent, _)| parent.number);
        let folder = &(folder.clone(), folder.backing(&names)?);
        let mut own = folder.0.attributes(&folder.1.metadata)?;
        for (next, name, number) in [(1, ".", number.0), (2, "..", parent.unwrap_or(number.0))] {
            own.ino = INodeNo(number);
            if offset < next && !add(next, name.as_ref(), &own) {
                return Ok(());
            }
        }
        let mut has_added = offset < 2;
        for (next, name) in (3..)
            .zip(listing.iter())
            .skip(offset.saturating_sub(2) as usize)
        {
            match self.entry(&names, folder, name) {
                Ok(attributes) if add(next, name, &attributes) => has_added = true,
                Ok(attributes) => {
                    tree.forget(attributes.ino, 1);
                    break;
                }
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
                // The next request starts here, and gets the error.
                Err(_) if has_added => break,
                Err(cause) => return Err(cause),
            }
        }
        Ok(())
    }
}

/// A default ACL takes the place of the umask, and the backing filesystem applies that.
fn mode_in(folder: &Backing, (mode, umask, _): Maker) -> Mode {
    let has_acl = rustix::fs::getxattr_query(folder.path(), "system.posix_acl_default").is_ok();
    Mode::from_raw_mode(if has_acl { mode } else { mode & !umask })
}

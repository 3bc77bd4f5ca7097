// SPDX-License-Identifier: MIT OR Apache-2.0
//! Putting another backing file in a node's place, so that a crash leaves one or the other, whole.

use std::fs::{File, FileTimes};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use nvme_csd::job::copy_attributes;
use rustix::fs::{AtFlags, CWD, OFlags, linkat, renameat, unlinkat};

use crate::content::Content;
use crate::label::{Form, Label, ctime_of};
use crate::node::{Backing, Node};
use crate::tree::{Names, SWAP_NAME, Tree};

impl Tree {
    /// A file with no name that can later take the place of `node`'s.
    pub(crate) fn successor(&self, node: &Node) -> io::Result<File> {
        let names = self.names.read();
        let folder = node
            .place
            .lock()
            .names
            .last()
            .map(|(folder, _)| folder.clone());
        let beside = folder.ok_or(io::ErrorKind::NotFound.into());
        let beside = beside.and_then(|folder| folder.backing(&names)?.temporary(0o600));
        beside.or_else(|_| self.root.backing(&names)?.temporary(0o600))
    }

    /// Gives `new`, which holds the same content in that `form`, the attributes of `old` and then its
    /// name. Gives false, and changes nothing, unless `is_wanted` still holds at that moment.
    pub(crate) fn swap(
        &self,
        (node, _): (&Arc<Node>, &Content),
        old: &File,
        (new, form): (&Arc<File>, Form),
        is_wanted: impl FnOnce() -> bool,
    ) -> io::Result<bool> {
        let losses = copy_attributes(old, new)?;
        let access = |file: &File| file.metadata().map(|it| (it.uid(), it.gid(), it.mode()));
        if let Some(loss) = losses.first() {
            return Err(io::Error::other(loss.to_string()));
        } else if access(old)? != access(new)? {
            return Err(io::Error::other(
                "a new file cannot get its owner, group and mode",
            ));
        }
        let write_label = || {
            let label = Label::new(form, node.number, node.ctime(&old.metadata()?));
            label.write(new).map(|()| label)
        };
        write_label()?;
        new.sync_all()?;

        let mut names = self.names.write();
        if !is_wanted() {
            return Ok(false);
        }
        node.backing(&names)?;
        // Again, since its times hold only briefly.
        let (label, backing) = (write_label()?, Backing::of(new.clone())?);
        let name = node.place.lock().names.last().cloned();
        let folder = name.map(|(folder, name)| {
            let (root, within) = (self.root.backing(&names)?, folder.backing(&names)?);
            let synced = within.open(OFlags::RDONLY)?;
            let linked = linkat(
                CWD,
                backing.path(),
                &root.file,
                SWAP_NAME,
                AtFlags::SYMLINK_FOLLOW,
            );
            let renamed =
                linked.and_then(|()| renameat(&root.file, SWAP_NAME, &within.file, &name));
            if renamed.is_err() {
                let _ = unlinkat(&root.file, SWAP_NAME, AtFlags::empty());
            }
            keep_times(&names, &self.root, &root, &root.file);
            keep_times(&names, &folder, &within, &synced);
            io::Result::Ok(renamed.map(|()| synced)?)
        });
        let folder = folder.transpose()?;
        self.replace(&mut names, node, backing, label);
        drop(names);
        // What is written to the new file must not vanish with its name.
        folder
            .map_or(Ok(()), |folder| folder.sync_all())
            .map(|()| true)
    }
}

/// Hides that a folder has changed since it was looked at as `before`.
fn keep_times(_: &Names, node: &Node, before: &Backing, open: &File) {
    let ctime = node.ctime(&before.metadata);
    let restored = (before.metadata.modified())
        .and_then(|it| open.set_times(FileTimes::new().set_modified(it)));
    if let Ok(after) = restored.and_then(|()| open.metadata()) {
        node.place.lock().folder_ctimes = Some((ctime_of(&after), ctime));
    }
}

// SPDX-License-Identifier: MIT OR Apache-2.0
//! The nodes that are in use, their numbers and their names.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::sync::{Arc, Weak};
use std::time::SystemTime;

use fuser::INodeNo;
use nix::errno::Errno;
use parking_lot::{Mutex, RwLock};
use sha2::{Digest, Sha256};

use crate::label::{Form, Label};
use crate::node::{Backing, Identity, Node};

/// The name that a new file has for a moment before it is swapped in. The mount hides it.
pub(crate) const SWAP_NAME: &str = ".nvme-csd-swap";
/// Numbers are exact even as floating point, which is what JSON readers use.
const NUMBER_BITS: u32 = 53;

pub(crate) struct Tree {
    pub(crate) root: Arc<Node>,
    /// Shared while a name is followed or made. Exclusive while one is moved, removed or swapped.
    pub(crate) names: RwLock<Names>,
    table: Mutex<Table>,
}

/// Shows that [`Tree::names`] is held.
pub(crate) struct Names(());

#[derive(Default)]
struct Table {
    by_identity: HashMap<Identity, Weak<Node>>,
    by_number: HashMap<u64, Weak<Node>>,
    /// Entries of dead nodes are dropped when there are this many in all.
    sweep_at: usize,
    /// The nodes that the kernel knows, and how often it has been told of each.
    known: HashMap<u64, (Arc<Node>, u64)>,
}

impl Tree {
    pub(crate) fn new(folder: File) -> io::Result<Self> {
        let root = Node::new(INodeNo::ROOT.0, Identity::of(&folder.metadata()?), None);
        root.place.lock().nameless = Some(Arc::new(folder));
        let (names, table) = (RwLock::new(Names(())), Mutex::default());
        let tree = Self { root, names, table };
        tree.remember(&tree.root);
        // A crash may have left it.
        let _ = fs::remove_file(tree.backing(&tree.root)?.path().join(SWAP_NAME));
        Ok(tree)
    }

    /// Fails unless the backing filesystem can do what a swap needs.
    pub(crate) fn expect_suitable(&self) -> io::Result<()> {
        let lacks = |what, cause: io::Error| {
            io::Error::new(cause.kind(), format!("cannot {what}: {cause}"))
        };
        let file = self.backing(&self.root)?.temporary(0o600);
        let file = file.map_err(|cause| lacks("make a file with no name in it", cause))?;
        let labelled = Label::new(Form::Plain, 0, 0).write(&file);
        labelled.map_err(|cause| lacks("set an extended attribute in it", cause))
    }

    pub(crate) fn backing(&self, node: &Node) -> io::Result<Backing> {
        node.backing(&self.names.read())
    }

    /// One that the kernel knows.
    pub(crate) fn get(&self, number: INodeNo) -> io::Result<Arc<Node>> {
        let table = self.table.lock();
        Ok(table.known.get(&number.0).ok_or(Errno::ESTALE)?.0.clone())
    }

    /// Counts one more time that the kernel is told of `node`.
    pub(crate) fn remember(&self, node: &Arc<Node>) {
        self.table
            .lock()
            .known
            .entry(node.number)
            .or_insert((node.clone(), 0))
            .1 += 1;
    }

    pub(crate) fn forget(&self, number: INodeNo, times: u64) {
        let mut table = self.table.lock();
        if let Entry::Occupied(mut known) = table.known.entry(number.0) {
            known.get_mut().1 = known.get().1.saturating_sub(times);
            let last = (known.get().1 == 0).then(|| known.remove());
            // Closing a removed file frees its blocks, which takes time.
            drop(table);
            drop(last);
        }
    }

    pub(crate) fn is_hidden(&self, folder: &Node, name: &OsStr) -> bool {
        folder.number == self.root.number && name == SWAP_NAME
    }

    /// The names in a folder.
    pub(crate) fn list(&self, folder: &Node) -> io::Result<Vec<OsString>> {
        let entries = fs::read_dir(self.backing(folder)?.path())?;
        let mut names = entries
            .map(|entry| Ok(entry?.file_name()))
            .collect::<io::Result<Vec<_>>>()?;
        names.retain(|name| !self.is_hidden(folder, name));
        Ok(names)
    }

    /// The node for `name` in `folder`, whose backing folder is `within`.
    pub(crate) fn look_up(
        &self,
        _: &Names,
        (folder, within): (&Arc<Node>, &Backing),
        name: &OsStr,
    ) -> io::Result<(Arc<Node>, Backing)> {
        if self.is_hidden(folder, name) {
            return Err(Errno::EPERM.into());
        }
        let backing = within.child(name)?;
        let node = self.node_of(&backing)?;
        let mut place = node.place.lock();
        if !place.names.iter().any(|it| is_name(it, folder, name)) {
            place.names.push((folder.clone(), name.to_owned()));
            place.nameless = None;
        }
        drop(place);
        Ok((node, backing))
    }

    /// Its number is the one in its label, or else is made from its identity. The backing file's own
    /// number would not do: a swap frees that for other files.
    pub(crate) fn node_of(&self, backing: &Backing) -> io::Result<Arc<Node>> {
        if let Some(node) = self.existing(backing) {
            return Ok(node);
        }
        let label = backing
            .metadata
            .is_file()
            .then(|| Label::of(&backing.path()));
        let (label, identity) = (
            label.transpose()?.flatten(),
            Identity::of(&backing.metadata),
        );
        let born = identity
            .birth
            .and_then(|it| it.duration_since(SystemTime::UNIX_EPOCH).ok());
        let seed =
            [identity.inode, born.unwrap_or_default().as_nanos() as u64].map(u64::to_le_bytes);
        let made = u64::from_le_bytes(Sha256::digest(seed.as_flattened()).as_chunks().0[0])
            >> (64 - NUMBER_BITS);
        let is_valid = |&number: &u64| number > self.root.number && number >> NUMBER_BITS == 0;
        let mut number = label
            .map(|it| it.number)
            .filter(is_valid)
            .unwrap_or(made.max(2));

        let mut table = self.table.lock();
        if let Some(node) = table.by_identity.get(&identity).and_then(Weak::upgrade) {
            return Ok(node);
        }
        // A copy of a backing file has its label.
        while table
            .by_number
            .get(&number)
            .is_some_and(|it| it.strong_count() > 0)
        {
            number += 1;
        }
        if table.by_number.len() >= table.sweep_at {
            table.by_number.retain(|_, node| node.strong_count() > 0);
            table.by_identity.retain(|_, node| node.strong_count() > 0);
            table.sweep_at = 1024 + table.by_number.len() * 3 / 2;
        }
        let node = Node::new(number, identity, label);
        table.by_number.insert(number, Arc::downgrade(&node));
        table.by_identity.insert(identity, Arc::downgrade(&node));
        Ok(node)
    }

    fn existing(&self, backing: &Backing) -> Option<Arc<Node>> {
        self.table
            .lock()
            .by_identity
            .get(&Identity::of(&backing.metadata))?
            .upgrade()
    }

    /// Notes that the file `backing` no longer has this name, and has `new` instead if that is given.
    /// Gives its node, if it has one.
    pub(crate) fn rename(
        &self,
        _: &mut Names,
        backing: Backing,
        (folder, name): (&Arc<Node>, &OsStr),
        new: Option<(&Arc<Node>, &OsStr)>,
    ) -> Option<Arc<Node>> {
        let node = self.existing(&backing)?;
        let mut place = node.place.lock();
        place.names.retain(|it| !is_name(it, folder, name));
        place
            .names
            .extend(new.map(|(folder, name)| (folder.clone(), name.to_owned())));
        if place.names.is_empty() {
            place.nameless = Some(backing.file);
            place.cancel_compression();
        }
        drop(place);
        Some(node)
    }

    /// Notes that `node` has another backing file now.
    pub(crate) fn replace(&self, _: &mut Names, node: &Arc<Node>, new: Backing, label: Label) {
        let (mut place, identity) = (node.place.lock(), Identity::of(&new.metadata));
        let mut table = self.table.lock();
        table.by_identity.remove(&place.identity);
        table.by_identity.insert(identity, Arc::downgrade(node));
        (place.identity, place.label) = (identity, Some(label));
        // Others that were made in the backing folder itself still lead to the old file.
        let others = place.names.len().saturating_sub(1);
        place.names.drain(..others);
        if place.nameless.is_some() {
            place.nameless = Some(new.file);
        }
    }
}

fn is_name((parent, own): &(Arc<Node>, OsString), folder: &Arc<Node>, name: &OsStr) -> bool {
    Arc::ptr_eq(parent, folder) && own == name
}

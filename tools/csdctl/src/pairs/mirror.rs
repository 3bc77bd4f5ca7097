// SPDX-License-Identifier: MIT OR Apache-2.0
//! The folders and symbolic links of a tree, made again in a target folder.

use std::collections::HashSet;
use std::fs::{self, DirBuilder, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use nix::fcntl::AT_FDCWD;
use nix::sys::stat::{UtimensatFlags, utimensat};
use nix::sys::time::TimeSpec;
use nvme_csd::job::{Entry, FolderAttributes};

use super::Pairs;
use crate::console::Console;
use crate::report;

pub struct Mirror<'a> {
    target: &'a Path,
    /// Whether a folder that exists gets its source's attributes, as a new one does.
    updates: bool,
    /// Whether a symbolic link that points elsewhere is replaced.
    replaces: bool,
    /// The target, and the folders in it that the named ones go to. A walk must not enter those.
    own: HashSet<(u64, u64)>,
    /// The folders that the walk is in, from the top down.
    entered: Vec<Rc<Folder>>,
}

/// A folder of the mirror. The walk, its jobs and its own folders each hold it until they are done.
pub struct Folder {
    name: PathBuf,
    /// What it gets once nothing more is written into it.
    attributes: Option<FolderAttributes>,
    parent: Option<Rc<Folder>>,
}

impl<'a> Mirror<'a> {
    /// `None` if `target` is no folder, which it has then reported.
    pub fn new(target: &'a Path, pairs: &Pairs, console: &mut Console) -> Option<Self> {
        let metadata = fs::metadata(target.join("."));
        let report = |cause| console.fail_at(target, format_args!("cannot write into it: {cause}"));
        Some(Self {
            target,
            updates: pairs.update,
            replaces: pairs.update || pairs.force,
            own: HashSet::from([identity(&metadata.map_err(report).ok()?)]),
            entered: Vec::new(),
        })
    }

    /// Where the walk's next entry goes.
    pub fn place_of(&mut self, entry: &Entry, console: &mut Console) -> PathBuf {
        self.leave(entry.depth, console);
        let folder = self.entered.last().map_or(self.target, |it| &it.name);
        folder.join(leaf(&entry.path))
    }

    /// The folder that the last entry is in, unless that is the target.
    pub fn folder(&self) -> Option<Rc<Folder>> {
        self.entered.last().cloned()
    }

    /// Makes the folder for `entry` at `place`. Says whether the walk should go into it.
    pub fn enter(&mut self, entry: &Entry, place: PathBuf, console: &mut Console) -> bool {
        let is_own = |folder: Metadata| self.own.contains(&identity(&folder));
        if entry.depth > 0 && fs::metadata(&entry.path).is_ok_and(is_own) {
            let src = &entry.path;
            console.note(format_args!("{src:?} was left out: the outputs go there"));
            return false;
        }
        let attributes = match FolderAttributes::of(&entry.path) {
            Ok(attributes) => attributes,
            Err(error) => {
                console.fail(error);
                return false;
            }
        };
        let is_target = leaf(&entry.path) == Path::new(".");
        let takes_attributes = match make_folder(&place, self.updates && !is_target) {
            Ok(takes_attributes) => takes_attributes,
            Err(cause) => {
                console.fail_at(&place, format_args!("cannot create: {cause}"));
                return false;
            }
        };
        if takes_attributes {
            attributes.shut_if_wider(&entry.path, &place);
        }
        if entry.depth == 0 {
            self.own.extend(fs::metadata(&place).as_ref().map(identity));
        }
        self.entered.push(Rc::new(Folder {
            name: place,
            attributes: takes_attributes.then_some(attributes),
            parent: self.folder(),
        }));
        true
    }

    /// Leaves the folders at this depth and below.
    pub fn leave(&mut self, depth: usize, console: &mut Console) {
        while self.entered.len() > depth {
            Folder::release(self.entered.pop(), console);
        }
    }

    /// Makes a symbolic link like `src`, with as much of its owner and times as is allowed.
    pub fn copy_link(&self, src: &Path, place: &Path, console: &mut Console) {
        let examined = fs::symlink_metadata(src).and_then(|it| Ok((it, fs::read_link(src)?)));
        let (model, content) = match examined {
            Ok(both) => both,
            Err(cause) => return console.fail_at(src, format_args!("cannot examine: {cause}")),
        };
        match fs::read_link(place) {
            Ok(there) if there == content => return,
            Ok(_) if self.replaces => drop(fs::remove_file(place)),
            _ => {}
        }
        if let Err(cause) = symlink(&content, place) {
            return console.fail_at(place, format_args!("cannot create: {cause}"));
        }
        let accessed = TimeSpec::new(model.atime(), model.atime_nsec());
        let modified = TimeSpec::new(model.mtime(), model.mtime_nsec());
        let itself = UtimensatFlags::NoFollowSymlink;
        let _ = utimensat(AT_FDCWD, place, &accessed, &modified, itself);
        let _ = lchown(place, None, Some(model.gid()));
        let _ = lchown(place, Some(model.uid()), None);
    }
}

impl Folder {
    /// Lets go of it. If nothing else holds it, it gets its attributes and lets go of its parent.
    pub fn release(mut held: Option<Rc<Self>>, console: &mut Console) {
        while let Some(folder) = held.and_then(Rc::into_inner) {
            match folder.attributes.map(|it| it.apply(&folder.name)) {
                Some(Ok(losses)) => report::losses(&folder.name, &losses, console),
                Some(Err(error)) => console.fail(error),
                None => {}
            }
            held = folder.parent;
        }
    }
}

/// The name that `src` has in the mirror. As with cp, `a/.` stands for what is in `a`.
pub fn leaf(src: &Path) -> &Path {
    let is_contents = src.as_os_str().as_encoded_bytes().ends_with(b"/.");
    let name = src.file_name().filter(|_| !is_contents);
    name.map_or(Path::new("."), Path::new)
}

/// Says whether it is to get its source's attributes: if it is new, or else if it `updates`. Until
/// then, only its owner can enter a new one.
fn make_folder(name: &Path, updates: bool) -> io::Result<bool> {
    let Err(cause) = DirBuilder::new().mode(0o700).create(name) else {
        return Ok(true);
    };
    let there = fs::symlink_metadata(name).ok().filter(Metadata::is_dir);
    let mode = there.ok_or(cause)?.mode();
    // An earlier run may have copied a mode that keeps its owner from writing.
    if updates && mode & 0o700 != 0o700 {
        let _ = fs::set_permissions(name, Permissions::from_mode(mode | 0o700));
    }
    Ok(updates)
}

fn identity(folder: &Metadata) -> (u64, u64) {
    (folder.dev(), folder.ino())
}

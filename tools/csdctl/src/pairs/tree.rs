// SPDX-License-Identifier: MIT OR Apache-2.0
//! Finding the sources under some names, and a destination for each.
//!
//! Everything is found before any job starts, so that no output is taken for a source.

use std::fs::{self, DirBuilder, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use nix::fcntl::AT_FDCWD;
use nix::sys::stat::{UtimensatFlags, utimensat};
use nix::sys::time::TimeSpec;
use nvme_csd::job::Task;

use crate::console::Console;

/// The extensions of compressed files, and what each turns into.
const EXTENSIONS: [(&str, &str); 6] = [
    ("gz", ""),
    ("zst", ""),
    ("lz4", ""),
    ("bgz", ""),
    ("tgz", "tar"),
    ("tzst", "tar"),
];

pub struct Tree<'a> {
    task: &'a Task,
    recursive: bool,
    /// Where the outputs go, if not beside their sources.
    target: Option<(&'a Path, Metadata)>,
    pub pairs: Vec<(PathBuf, PathBuf)>,
    /// The folders that were made, each after those in it, and what they mirror.
    folders: Vec<(PathBuf, Metadata)>,
}

impl<'a> Tree<'a> {
    /// With a target, it also mirrors folders and symbolic links there.
    pub fn find(
        task: &'a Task,
        names: &[PathBuf],
        recursive: bool,
        target: Option<&'a Path>,
        console: &mut Console,
    ) -> Self {
        let mut tree = Self {
            task,
            recursive,
            target: None,
            pairs: Vec::new(),
            folders: Vec::new(),
        };
        if let Some(folder) = target {
            match fs::metadata(folder.join(".")) {
                Ok(metadata) => tree.target = Some((folder, metadata)),
                Err(cause) => {
                    console.fail_at(folder, format_args!("cannot write into it: {cause}"));
                    return tree;
                }
            }
        }
        names.iter().for_each(|name| tree.add_named(name, console));
        tree
    }

    /// Gives the new folders their metadata, now that nothing more is written into them.
    pub fn finish(self) {
        for (folder, model) in &self.folders {
            imitate(folder, model);
        }
    }

    fn add_named(&mut self, src: &Path, console: &mut Console) {
        let metadata = match fs::metadata(src) {
            Ok(metadata) => metadata,
            Err(cause) => return console.fail_at(src, format_args!("cannot open: {cause}")),
        };
        // As with cp, `a/.` stands for what is in `a`.
        let is_contents = src.as_os_str().as_encoded_bytes().ends_with(b"/.");
        let place = match (&self.target, src.file_name()) {
            (Some((target, _)), Some(leaf)) if !is_contents => target.join(leaf),
            (Some((target, _)), _) => target.join("."),
            (None, _) => src.to_owned(),
        };
        if metadata.is_dir() && self.recursive {
            self.add_folder(src, &place, metadata, console);
        } else if metadata.is_dir() {
            console.fail_at(src, "is a directory; use -r for the files in it");
        } else if metadata.file_type().is_block_device() && self.target.is_none() {
            console.fail_at(src, "is a block device; name a destination after it");
        } else if let Some(dst) = self.destination(&place) {
            self.pairs.push((src.to_owned(), dst));
        } else {
            let why = "does not end in .gz, .zst or .lz4; name a destination after it";
            console.fail_at(src, why);
        }
    }

    fn add_folder(&mut self, src: &Path, place: &Path, metadata: Metadata, console: &mut Console) {
        let entries = fs::read_dir(src).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let mut entries = match entries {
            Ok(entries) => entries,
            Err(cause) => return console.fail_at(src, format_args!("cannot read: {cause}")),
        };
        let made = match self.target.as_ref().map(|_| make_folder(place)) {
            Some(Err(cause)) => {
                return console.fail_at(place, format_args!("cannot create: {cause}"));
            }
            made => matches!(made, Some(Ok(true))),
        };
        entries.sort_by_cached_key(fs::DirEntry::file_name);
        for entry in entries {
            let place = place.join(entry.file_name());
            if let Err(cause) = self.add_entry(&entry, &place, console) {
                console.fail_at(&entry.path(), format_args!("cannot examine: {cause}"));
            }
        }
        if made {
            self.folders.push((place.to_owned(), metadata));
        }
    }

    fn add_entry(
        &mut self,
        entry: &fs::DirEntry,
        place: &Path,
        console: &mut Console,
    ) -> io::Result<()> {
        let (src, kind) = (entry.path(), entry.file_type()?);
        let mirroring = self.target.is_some();
        if kind.is_dir() {
            let metadata = entry.metadata()?;
            let identity = |folder: &Metadata| (folder.dev(), folder.ino());
            let is_target = |(_, target): &(_, _)| identity(target) == identity(&metadata);
            if !self.target.as_ref().is_some_and(is_target) {
                self.add_folder(&src, place, metadata, console);
            }
        } else if kind.is_symlink() && mirroring {
            let (model, content) = (entry.metadata()?, fs::read_link(&src)?);
            match symlink(&content, place) {
                Ok(()) => imitate(place, &model),
                Err(_) if fs::read_link(place).is_ok_and(|there| there == content) => {}
                Err(cause) => console.fail_at(place, format_args!("cannot create: {cause}")),
            }
        } else if let Some(dst) = self.destination(place).filter(|_| kind.is_file()) {
            // A second run in the same place leaves the first one's outputs alone.
            let is_output = matches!(self.task, Task::Compress(_)) && strip(&src).is_some();
            if mirroring || !is_output {
                self.pairs.push((src, dst));
            }
        } else if mirroring {
            let why = if kind.is_file() {
                "its name is not a compressed file's"
            } else {
                "it is not a regular file"
            };
            console.note(format_args!("{src:?} was left out: {why}"));
        }
        Ok(())
    }

    fn destination(&self, place: &Path) -> Option<PathBuf> {
        match self.task {
            Task::Compress(how) => {
                let mut name = place.as_os_str().to_owned();
                name.push(format!(".{}", how.format.extension()));
                Some(name.into())
            }
            Task::Decompress => strip(place),
            _ => Some(place.to_owned()),
        }
    }
}

/// What a compressed file's content is called, if `name` is such a file's.
fn strip(name: &Path) -> Option<PathBuf> {
    let extension = name.extension()?;
    let (_, plain) = EXTENSIONS.iter().find(|(packed, _)| extension == *packed)?;
    let stem = name.with_file_name(name.file_stem()?);
    Some(if plain.is_empty() {
        stem
    } else {
        name.with_extension(plain)
    })
}

/// Says whether it is new. Only its owner can enter it until it is finished.
fn make_folder(name: &Path) -> io::Result<bool> {
    match DirBuilder::new().mode(0o700).create(name) {
        Err(_) if fs::symlink_metadata(name).is_ok_and(|there| there.is_dir()) => Ok(false),
        made => made.map(|()| true),
    }
}

/// Gives a folder or symbolic link as much of its model's owner, mode and times as is allowed.
fn imitate(name: &Path, model: &Metadata) {
    let has_group = lchown(name, None, Some(model.gid())).is_ok();
    if model.is_dir() {
        let others = model.mode() & 0o007;
        let allowed = if has_group {
            0o7777
        } else {
            0o1707 | others << 3
        };
        let _ = fs::set_permissions(name, Permissions::from_mode(model.mode() & allowed));
    }
    let accessed = TimeSpec::new(model.atime(), model.atime_nsec());
    let modified = TimeSpec::new(model.mtime(), model.mtime_nsec());
    let _ = utimensat(
        AT_FDCWD,
        name,
        &accessed,
        &modified,
        UtimensatFlags::NoFollowSymlink,
    );
    let _ = lchown(name, Some(model.uid()), None);
}

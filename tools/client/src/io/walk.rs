// SPDX-License-Identifier: MIT OR Apache-2.0
//! Walking a tree of any size.

use std::ffi::OsString;
use std::fs::{self, FileType, ReadDir};
use std::path::{Path, PathBuf};
use std::{io, vec};

use super::destination::is_temporary;
use crate::error::{Error, ErrorKind};

/// A folder is read this many names at a time.
const BATCH_NAMES: usize = 4096;

/// A root and all that is under it, with each folder before what it holds.
///
/// It reads as it goes, so it starts at once, and its memory depends only on the tree's depth. The
/// names of a folder are sorted unless it has more than 4,096. It follows a symbolic link only if
/// that is the root, leaves out the temporary files of jobs, and goes on after an error.
#[derive(Debug)]
pub struct Walk {
    root: Option<PathBuf>,
    /// From the root down.
    folders: Vec<Listing>,
}

/// What a [`Walk`] found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Entry {
    /// It starts with the root.
    pub path: PathBuf,
    /// What it is.
    pub kind: FileType,
    /// 0 for the root, 1 for what is in it, and so on.
    pub depth: usize,
}

#[derive(Debug)]
struct Listing {
    folder: PathBuf,
    batch: vec::IntoIter<(OsString, io::Result<FileType>)>,
    rest: Rest,
}

#[derive(Debug)]
enum Rest {
    Unopened,
    Open(ReadDir),
    Closed,
}

impl Walk {
    /// A root that is no folder is its only entry.
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self {
            root: Some(root.into()),
            folders: Vec::new(),
        }
    }

    /// Leaves out what is in the last entry, if that was a folder.
    pub fn skip_folder(&mut self) {
        self.folders
            .pop_if(|last| matches!(last.rest, Rest::Unopened));
    }

    /// Only the regular files, and a root that is anything but a folder.
    pub fn files(self) -> impl Iterator<Item = Result<PathBuf, Error>> {
        let is_wanted = |it: &Entry| it.kind.is_file() || it.depth == 0 && !it.kind.is_dir();
        self.filter(move |entry| entry.as_ref().map_or(true, is_wanted))
            .map(|entry| entry.map(|entry| entry.path))
    }

    fn visit(&mut self, path: PathBuf, kind: FileType) -> Entry {
        let depth = self.folders.len();
        if kind.is_dir() {
            self.folders.push(Listing {
                folder: path.clone(),
                batch: Default::default(),
                rest: Rest::Unopened,
            });
        }
        Entry { path, kind, depth }
    }
}

impl Iterator for Walk {
    type Item = Result<Entry, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let failed = |action, cause, path: &Path| Err(ErrorKind::io(action, cause).at(path));
        if let Some(root) = self.root.take() {
            return Some(match fs::metadata(&root) {
                Ok(metadata) => Ok(self.visit(root, metadata.file_type())),
                Err(cause) => failed("open", cause, &root),
            });
        }
        loop {
            let listing = self.folders.last_mut()?;
            if let Some((name, kind)) = listing.batch.next() {
                let path = listing.folder.join(name);
                return Some(match kind {
                    Ok(kind) => Ok(self.visit(path, kind)),
                    Err(cause) => failed("examine", cause, &path),
                });
            }
            match listing.read_batch() {
                Ok(true) => {}
                Ok(false) => drop(self.folders.pop()),
                Err(cause) => return Some(failed("read", cause, &listing.folder)),
            }
        }
    }
}

impl Listing {
    /// Gives false if the folder had been read to its end.
    fn read_batch(&mut self) -> io::Result<bool> {
        let mut entries = match std::mem::replace(&mut self.rest, Rest::Closed) {
            Rest::Unopened => fs::read_dir(&self.folder)?,
            Rest::Open(entries) => entries,
            Rest::Closed => return Ok(false),
        };
        let batch = entries.by_ref().take(BATCH_NAMES);
        let batch = batch.map(|entry| entry.map(|entry| (entry.file_name(), entry.file_type())));
        let mut batch = batch.collect::<io::Result<Vec<_>>>()?;
        // Only a large folder stays open, so a deep tree does not use up the descriptors.
        if batch.len() == BATCH_NAMES {
            self.rest = Rest::Open(entries);
        }
        batch.retain(|(name, _)| !is_temporary(name));
        batch.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        self.batch = batch.into_iter();
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::{BATCH_NAMES, Walk};
    use crate::io::Scratch;

    #[test]
    fn a_walk_is_sorted_follows_no_link_and_can_skip_a_folder() {
        let scratch = Scratch::new();
        for folder in ["t/b/skipped", "t/c"] {
            fs::create_dir_all(scratch.path(folder)).unwrap();
        }
        for file in ["t/d", "t/c/e", "t/.nvme-csd-0123456789abcdef.tmp"] {
            scratch.file(file, b"");
        }
        symlink("c", scratch.path("t/a")).unwrap();
        let (mut walk, mut found) = (Walk::new(scratch.path("t")), Vec::new());
        while let Some(entry) = walk.next().transpose().unwrap() {
            if entry.path.ends_with("a") || entry.path.ends_with("b") {
                walk.skip_folder();
            }
            found.push((entry.path, entry.depth));
        }
        let all = ["t", "t/a", "t/b", "t/c", "t/c/e", "t/d"];
        let expected = all.map(|name| (scratch.path(name), name.len() / 2));
        assert_eq!(found, expected);
    }

    #[test]
    fn a_large_folder_is_read_a_batch_at_a_time() {
        let (scratch, count) = (Scratch::new(), BATCH_NAMES + 10);
        scratch.file("first", b"");
        for n in 1..count {
            fs::hard_link(scratch.path("first"), scratch.path(&n.to_string())).unwrap();
        }
        let mut walk = Walk::new(scratch.path(""));
        let mut found = HashSet::from([walk.nth(1).unwrap().unwrap().path]);
        assert_eq!(walk.folders[0].batch.len(), BATCH_NAMES - 1);
        found.extend(walk.files().map(Result::unwrap));
        assert_eq!(found.len(), count);
    }
}

// SPDX-License-Identifier: MIT OR Apache-2.0
//! Finding the sources under some names, and a destination for each, while their jobs run.

use std::fs::FileType;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::slice;

use nvme_csd::job::{Entry, Error, Task, Walk};

use super::Pairs;
use super::mirror::{Folder, Mirror};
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
    names: slice::Iter<'a, PathBuf>,
    /// Of the name that was taken last.
    walk: Option<Walk>,
    /// Where the outputs go, if not beside their sources.
    mirror: Option<Mirror<'a>>,
}

/// A job to do.
pub struct Found {
    pub src: PathBuf,
    pub dst: PathBuf,
    /// The mirrored folder that `dst` is in. It is to be released when the job has ended.
    pub folder: Option<Rc<Folder>>,
}

impl<'a> Tree<'a> {
    /// `None` if the target is no folder, which it has then reported.
    pub fn new(task: &'a Task, pairs: &'a Pairs, console: &mut Console) -> Option<Self> {
        let mirror = match &pairs.target {
            Some(target) => Some(Mirror::new(target, pairs, console)?),
            None => None,
        };
        Some(Self {
            task,
            recursive: pairs.recursive,
            names: pairs.files.iter(),
            walk: None,
            mirror,
        })
    }

    /// With a target, it also mirrors the folders and symbolic links that it passes.
    pub fn next(&mut self, console: &mut Console) -> Option<Found> {
        loop {
            match self.walk.as_mut().and_then(Walk::next) {
                Some(Ok(entry)) => {
                    if let Some(found) = self.visit(entry, console) {
                        return Some(found);
                    }
                }
                Some(Err(error)) => console.fail(error),
                None => {
                    if let Some(mirror) = &mut self.mirror {
                        mirror.leave(0, console);
                    }
                    self.walk = Some(Walk::new(self.names.next()?));
                }
            }
        }
    }

    fn visit(&mut self, entry: Entry, console: &mut Console) -> Option<Found> {
        let (src, kind, is_named) = (&entry.path, entry.kind, entry.depth == 0);
        let place = match &mut self.mirror {
            Some(mirror) => mirror.place_of(&entry, console),
            None => src.clone(),
        };
        if kind.is_dir() {
            if !self.recursive {
                console.fail_at(src, "is a directory; use -r for the files in it");
            }
            let enter = |mirror: &mut Mirror<'_>| mirror.enter(&entry, place, console);
            if !self.recursive || !self.mirror.as_mut().is_none_or(enter) {
                self.walk.as_mut()?.skip_folder();
            }
            return None;
        }
        let is_source = is_named || kind.is_file() && takes(self.task, src, self.mirror.is_some());
        match (self.destination(&place).filter(|_| is_source), &self.mirror) {
            (_, None) if is_named && !kind.is_file() => {
                let kind = name_of(kind);
                console.fail_at(src, format_args!("is {kind}; name a destination after it"));
            }
            (Some(dst), mirror) => {
                let (src, folder) = (entry.path, mirror.as_ref().and_then(Mirror::folder));
                return Some(Found { src, dst, folder });
            }
            (None, _) if is_named => {
                let why = "does not end in .gz, .zst or .lz4; name a destination after it";
                console.fail_at(src, why);
            }
            (None, Some(mirror)) if kind.is_symlink() => mirror.copy_link(src, &place, console),
            (None, Some(_)) => {
                let why = match kind.is_file() {
                    true => "its name is not a compressed file's",
                    false => "it is not a regular file",
                };
                console.note(format_args!("{src:?} was left out: {why}"));
            }
            (None, None) => {}
        }
        None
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
    let (_, plain) = EXTENSIONS
        .iter()
        .find(|(packed, _)| extension.eq_ignore_ascii_case(packed))?;
    let stem = name.with_file_name(name.file_stem()?);
    Some(if plain.is_empty() {
        stem
    } else {
        name.with_extension(plain)
    })
}

/// Whether a task takes a regular file that it finds in a tree.
fn takes(task: &Task, file: &Path, mirroring: bool) -> bool {
    match task {
        // A second run in the same place leaves the first one's outputs alone.
        Task::Compress(_) => mirroring || strip(file).is_none(),
        Task::Decompress => strip(file).is_some(),
        _ => true,
    }
}

/// The sources that a [`Tree`] would find under `names`, for a caller that needs no destinations.
pub fn sources(
    task: &Task,
    names: &[PathBuf],
    recursive: bool,
    mirroring: bool,
) -> impl Iterator<Item = Result<PathBuf, Error>> + Send + use<> {
    let task = task.clone();
    Vec::from(names).into_iter().flat_map(move |name| {
        let is_tree = recursive && name != Path::new(super::DASH) && name.is_dir();
        let (task, walk) = (task.clone(), is_tree.then(|| Walk::new(&name).files()));
        let is_taken = move |file: &Result<PathBuf, _>| match file {
            Ok(file) => takes(&task, file, mirroring),
            Err(_) => true,
        };
        let found = walk.into_iter().flatten().filter(is_taken);
        found.chain((!is_tree).then_some(Ok(name)))
    })
}

fn name_of(kind: FileType) -> &'static str {
    match kind.is_block_device() {
        true => "a block device",
        false => "a stream",
    }
}

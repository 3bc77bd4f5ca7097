// SPDX-License-Identifier: MIT OR Apache-2.0
//! Finding every set under some folders.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use super::description::{Flaw, Identity, split_shard_name};
use super::shard::{Refusal, Shard};
use super::{Condition, Problem};
use crate::io::{Entry, Walk};
use crate::job::Error;
use crate::options::identity;

/// What [`find`] found.
#[derive(Debug)]
#[non_exhaustive]
pub struct Found {
    /// In the order of their names.
    pub sets: Vec<Located>,
    /// The folders that could not be read, and the shards that belong to none of the sets and
    /// cannot be checked. Any of them may hide a set that is lost.
    pub errors: Vec<Error>,
}

/// Where one set is.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Located {
    /// For [`Set::open`](super::Set::open): its shards, and the files that are left of others.
    pub files: Vec<PathBuf>,
    /// For [`Placement::InPlace`](super::Placement::InPlace): a folder under each of the searched
    /// ones that holds none of those files.
    pub spare: Vec<PathBuf>,
}

/// The files of one set, and a bit for each shard that they hold.
type Sets = BTreeMap<Identity, (Vec<PathBuf>, u64)>;

/// Looks at every regular file under `folders`, whatever its name, and at what each link leads to
/// that is named as a shard. It reads only descriptions, and keeps no file open.
pub fn find(folders: &[impl AsRef<Path>]) -> Found {
    let (mut sets, mut errors, mut unusable) = (Sets::new(), Vec::new(), Vec::new());
    let mut seen = HashSet::new();
    for entry in folders.iter().flat_map(|it| Walk::new(it.as_ref())) {
        let Entry { path, kind, .. } = match entry {
            Ok(entry) => entry,
            // Every ext4 filesystem has one, which only root may read.
            Err(error) if error.file.ends_with("lost+found") => continue,
            Err(error) => {
                errors.push(error);
                continue;
            }
        };
        let is_named = split_shard_name(&path).is_some();
        if !(kind.is_file() || kind.is_symlink() && is_named) {
            continue;
        }
        let opened = Shard::open(&(&path).into());
        let has_magic = matches!(opened, Ok(_) | Err(Refusal::Flaw(Flaw::Version(_))));
        let is_new = |file: fs::Metadata| seen.insert(identity(&file));
        if !(has_magic || is_named) || !fs::metadata(&path).map_or(true, is_new) {
            continue;
        }
        match opened {
            Ok(shard) => {
                let (files, indices) = sets.entry(shard.identity).or_default();
                files.push(path);
                *indices |= 1 << shard.index;
            }
            Err(refusal) => unusable.push((path, refusal)),
        }
    }
    for (file, refusal) in unusable {
        let (condition, detail) = refusal.explain(true);
        if condition == Condition::Foreign {
            errors.push(Problem::Unusable(detail).at(file));
        } else if !adopt(&mut sets, &file) {
            errors.push(Problem::Orphan(detail).at(file));
        }
    }

    let mut sets = Vec::from_iter(sets);
    sets.sort_by(|(a, (x, _)), (b, (y, _))| (&a.name, x).cmp(&(&b.name, y)));
    let sets = sets.into_iter().map(|(_, (files, _))| Located {
        spare: spare(folders, &files),
        files,
    });
    Found {
        sets: sets.collect(),
        errors,
    }
}

/// Gives a file that has no description to the set which lacks the shard that it is named as. Says
/// whether any does. If several do, it goes to the one in folders of the same name, or else to none.
fn adopt(sets: &mut Sets, file: &Path) -> bool {
    let Some((name, index)) = split_shard_name(file) else {
        return false;
    };
    let lacking = sets.iter_mut().filter(|(set, (_, indices))| {
        set.name == name && index < set.layout.shards() && indices >> index & 1 == 0
    });
    let mut lacking = Vec::from_iter(lacking.map(|(_, (files, _))| files));
    let count = lacking.len();
    let is_alike = |other: &PathBuf| {
        let [a, b] = [other, file].map(|it| it.parent().and_then(Path::file_name));
        a == b
    };
    lacking.retain(|files| count == 1 || files.iter().any(is_alike));
    if let [files] = &mut lacking[..] {
        files.push(file.to_owned());
    }
    count > 0
}

/// For each of `roots` that has none of `files` under it, the subfolder that matches the first
/// file's, or the root itself if it has no such subfolder.
fn spare(roots: &[impl AsRef<Path>], files: &[PathBuf]) -> Vec<PathBuf> {
    let roots = || roots.iter().map(AsRef::as_ref);
    let subfolder = roots().find_map(|root| files[0].strip_prefix(root).ok()?.parent());
    let unused = roots().filter(|root| !files.iter().any(|file| file.starts_with(root)));
    let folders = unused.filter_map(|root| {
        let both = [root.join(subfolder.unwrap_or(Path::new(""))), root.into()];
        both.into_iter().find(|folder| folder.is_dir())
    });
    folders.collect()
}

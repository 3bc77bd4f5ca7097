// SPDX-License-Identifier: MIT OR Apache-2.0
//! Finding every set under some folders.

use std::cmp::Reverse;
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
    /// ones that holds none of those files. It need not exist yet.
    pub spare: Vec<PathBuf>,
}

/// The files of one set.
struct Group {
    identity: Identity,
    files: Vec<PathBuf>,
    /// A bit for each shard that they hold.
    indices: u64,
}

/// Looks at every regular file under `folders`, whatever its name, and at what each link leads to
/// that is named as a shard. It reads only descriptions, and keeps no file open.
pub fn find(folders: &[impl AsRef<Path>]) -> Found {
    let (mut shards, mut errors, mut unusable) = (BTreeMap::new(), Vec::new(), Vec::new());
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
                let all: &mut Vec<_> = shards.entry(shard.identity).or_default();
                all.push((path, shard.index));
            }
            Err(refusal) => unusable.push((path, refusal)),
        }
    }
    let groups = shards
        .into_iter()
        .map(|(identity, all)| group(folders, identity, all));
    let mut sets = Vec::from_iter(groups.flatten());
    for (file, refusal) in unusable {
        let (condition, detail) = refusal.explain(true);
        if condition == Condition::Foreign {
            errors.push(Problem::Unusable(detail).at(file));
        } else if !adopt(&mut sets, &file) {
            errors.push(Problem::Orphan(detail).at(file));
        }
    }

    sets.sort_by(|a, b| (&a.identity.name, &a.files).cmp(&(&b.identity.name, &b.files)));
    let sets = sets.into_iter().map(|Group { files, .. }| Located {
        spare: spare(folders, &files),
        files,
    });
    Found {
        sets: sets.collect(),
        errors,
    }
}

/// The sets among shards that all have one identity.
///
/// Encoding an unchanged file again gives the same shards, and each night's have to outlive the
/// others. So if one subfolder has enough to decode, each that repeats some of those is a set of its own.
fn group(
    roots: &[impl AsRef<Path>],
    identity: Identity,
    shards: Vec<(PathBuf, usize)>,
) -> Vec<Group> {
    let mut subfolders = BTreeMap::<_, (Vec<_>, u64)>::new();
    for (file, index) in shards {
        let (files, indices) = subfolders
            .entry(subfolder(roots, &file).to_owned())
            .or_default();
        files.push(file);
        *indices |= 1 << index;
    }
    let mut parts = Vec::from_iter(subfolders.into_values());
    parts.sort_by_key(|(_, indices)| Reverse(indices.count_ones()));
    let is_enough = parts[0].1.count_ones() as usize >= identity.layout.k();
    let mut groups = Vec::<Group>::new();
    for (files, indices) in parts {
        match groups
            .iter_mut()
            .find(|it| !is_enough || it.indices & indices == 0)
        {
            Some(group) => {
                group.files.extend(files);
                group.indices |= indices;
            }
            None => groups.push(Group {
                identity: identity.clone(),
                files,
                indices,
            }),
        }
    }
    groups.iter_mut().for_each(|group| group.files.sort());
    groups
}

/// The folder of `file`, from the first of `roots` that it is under.
fn subfolder<'a>(roots: &[impl AsRef<Path>], file: &'a Path) -> &'a Path {
    let within = roots
        .iter()
        .find_map(|root| file.strip_prefix(root).ok()?.parent());
    within.unwrap_or(Path::new(""))
}

/// Gives a file that has no description to the set which lacks the shard that it is named as. Says
/// whether any does. If several do, it goes to the one in folders of the same name, or else to none.
fn adopt(sets: &mut [Group], file: &Path) -> bool {
    let Some((name, index)) = split_shard_name(file) else {
        return false;
    };
    let lacking = sets.iter_mut().filter(|set| {
        set.identity.name == name
            && index < set.identity.layout.shards()
            && set.indices >> index & 1 == 0
    });
    let mut lacking = Vec::from_iter(lacking.map(|set| &mut set.files));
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

/// For each of `roots` that has none of `files` under it, the subfolder that matches the first file's.
fn spare(roots: &[impl AsRef<Path>], files: &[PathBuf]) -> Vec<PathBuf> {
    let is_unused =
        |root: &&Path| root.is_dir() && !files.iter().any(|file| file.starts_with(root));
    let unused = roots.iter().map(AsRef::as_ref).filter(is_unused);
    unused
        .map(|root| root.join(subfolder(roots, &files[0])))
        .collect()
}

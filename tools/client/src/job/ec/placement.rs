// SPDX-License-Identifier: MIT OR Apache-2.0
//! Where a repair writes each shard, and what it may replace there.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::drives::drives_of;
use super::shard::Shard;
use super::{Condition, Finding, Problem, Set};
use crate::io::{FolderAttributes, Source};
use crate::job::{Error, ErrorKind, Options};
use crate::options::identity;

/// Where rebuilt shards go. Of several folders, each shard gets the one whose drive holds the fewest
/// others.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Placement {
    /// A damaged file is replaced, and a missing shard goes where it was looked for. Any other goes
    /// to one of these folders, or of those of the files that the set was opened with. One of these
    /// that is needed and does not exist is made, like the folder of the set's first shard.
    InPlace(Vec<PathBuf>),
    /// All go to these folders, under their usual names. A damaged file elsewhere stays as it is.
    Into(Vec<PathBuf>),
}

/// A shard to write.
pub(super) struct Target {
    pub(super) index: usize,
    pub(super) name: PathBuf,
    /// The shard's own damaged file, if that has the name.
    pub(super) replaced: Option<Source>,
    pub(super) options: Options,
}

impl Set {
    /// The shards to write because of these findings, by index.
    pub(super) fn targets(
        &self,
        findings: &[Finding],
        placement: &Placement,
        options: &Options,
    ) -> Result<Vec<Target>, Error> {
        let faults = findings.iter().filter(|it| it.needs_repair());
        let faults = Vec::from_iter(faults.filter_map(|it| Some((it.index?, it))));
        if let Some(&(index, _)) = faults.iter().find(|it| it.0 >= self.layout().shards()) {
            return Err(Problem::NoSuchShard(index).at(self.name()));
        }
        let is_own_damaged = |index: usize, name: &Path| {
            faults.iter().any(|&(other, fault)| {
                other == index
                    && matches!(fault.condition, Condition::Damaged | Condition::CutOff)
                    && is_same_file(&fault.file, name)
            })
        };
        let usual = |index, folder: &Path| folder.join(self.identity.shard_name(index));
        let folders = self.folders(placement);

        // Those that have a place of their own go first, so that the others are spread around them.
        let mut places = Vec::<(usize, PathBuf)>::new();
        for &(index, fault) in &faults {
            let own = match placement {
                Placement::InPlace(_) => own_place(fault).filter(|_| self.has_paths),
                Placement::Into(_) => {
                    let mut names = folders.iter().map(|folder| usual(index, folder));
                    names.find(|name| is_own_damaged(index, name))
                }
            };
            let own = own.filter(|own| places.iter().all(|(_, name)| name != own));
            places.extend(own.map(|name| (index, name)));
        }
        for &(index, _) in &faults {
            if places.iter().all(|(placed, _)| *placed != index) {
                let sound = self.sound_files(findings).map(|(_, name)| name);
                let held = sound.chain(places.iter().map(|(_, name)| &**name));
                let names = folders.iter().map(|folder| usual(index, folder));
                let name = least_crowded(names, held);
                places.push((index, name.ok_or_else(|| Problem::NoPlace.at(self.name()))?));
            }
        }
        places.sort_by_key(|(index, _)| *index);

        let targets = places.into_iter().map(|(index, name)| {
            self.expect_no_other_shard(index, &name)?;
            if let (Placement::InPlace(_), Some(folder)) = (placement, name.parent()) {
                make_folder(folder, self.model().file.name().parent())?;
            }
            // Only this shard's own damaged file is replaced unasked.
            let is_replacing = is_own_damaged(index, &name);
            let mut options = self.protected(options, is_replacing.then_some(index));
            options.force |= is_replacing;
            let replaced = is_replacing.then(|| Source::open_regular(&name));
            Ok(Target {
                index,
                replaced: replaced.transpose()?,
                name,
                options,
            })
        });
        targets.collect()
    }

    /// The members in which nothing was found to repair, with their indexes.
    pub(super) fn sound_files(&self, findings: &[Finding]) -> impl Iterator<Item = (usize, &Path)> {
        let members = self.members.iter().filter(|_| self.has_paths);
        let members = members.map(|shard| (shard.index, shard.name()));
        members.filter(|(_, name)| !findings.iter().any(|f| f.needs_repair() && f.file == *name))
    }

    /// The folders for shards that have no place of their own. The first wins a tie.
    fn folders<'a>(&'a self, placement: &'a Placement) -> Vec<&'a Path> {
        let spare = match placement {
            Placement::Into(folders) => return folders.iter().map(PathBuf::as_path).collect(),
            Placement::InPlace(spare) => spare.iter().map(PathBuf::as_path),
        };
        let members = self.members.iter().filter_map(|it| it.name().parent());
        // Such a file may be another set's shard, or a pattern that matched nothing on an empty drive.
        let strays = self.findings().iter().filter(|it| it.index.is_none());
        let strays = strays.filter_map(|it| it.file.parent().filter(|it| it.is_dir()));
        let given = members.chain(strays).filter(|_| self.has_paths);
        given.chain(spare).collect()
    }

    /// Nothing lets a shard replace another of its set, whether or not that is a member.
    fn expect_no_other_shard(&self, needed: usize, name: &Path) -> Result<(), Error> {
        match Shard::open(&name.into()) {
            Ok(shard) if shard.identity == self.identity && shard.index != needed => {
                let (holds, usual) = (shard.index, self.identity.shard_name(shard.index).into());
                let problem = Problem::Misnamed {
                    holds,
                    usual,
                    needed,
                };
                Err(problem.at(name))
            }
            _ => Ok(()),
        }
    }
}

/// Makes `folder` and its parents, as far as they are missing, like `model` and its parents.
fn make_folder(folder: &Path, model: Option<&Path>) -> Result<(), Error> {
    let Some(parent) = folder.parent().filter(|_| !folder.is_dir()) else {
        return Ok(());
    };
    make_folder(parent, model.and_then(Path::parent))?;
    let here = |name| Path::new(".").join(name);
    let made = DirBuilder::new().mode(0o700).create(folder);
    let synced = made.and_then(|()| File::open(here(parent))?.sync_all());
    synced.map_err(|cause| ErrorKind::io("create", cause).at(folder))?;
    model.map_or(Ok(()), |model| {
        FolderAttributes::of(&here(model))?.apply(folder).map(drop)
    })
}

/// Where a shard was, if that is known and the folder is still there.
fn own_place(finding: &Finding) -> Option<PathBuf> {
    let file = &finding.file;
    // A bare name may be the one that was made up for a shard that no file holds.
    let folder_is_there = file.parent().is_some_and(Path::is_dir);
    if finding.condition == Condition::Missing && !folder_is_there {
        return None;
    }
    if file.is_symlink() {
        return file.canonicalize().ok();
    }
    Some(file.clone())
}

/// The name whose drive has the fewest of the `held` files. Of those it is one that is free, and
/// then the one whose folder has the fewest.
fn least_crowded<'a>(
    names: impl Iterator<Item = PathBuf>,
    held: impl Iterator<Item = &'a Path>,
) -> Option<PathBuf> {
    let site = |file: &Path| {
        // A link leads to the drive that holds the shard. A new file has only its folder so far.
        let file = file
            .canonicalize()
            .unwrap_or_else(|_| Path::new(".").join(file));
        let folder = file
            .ancestors()
            .skip(1)
            .find_map(|it| it.canonicalize().ok());
        let drives = folder.as_deref().and_then(drives_of).unwrap_or_default();
        (folder, drives)
    };
    let held = Vec::from_iter(held.map(site));
    names.min_by_key(|name| {
        let (folder, drives) = site(name);
        let on = |drive| held.iter().filter(|(_, its)| its.contains(drive)).count();
        let beside = held.iter().filter(|(its, _)| *its == folder).count();
        (drives.iter().map(on).max(), name.exists(), beside)
    })
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    let [a, b] = [a, b].map(|name| fs::metadata(name).ok().map(|file| identity(&file)));
    a.is_some() && a == b
}

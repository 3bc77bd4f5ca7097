// SPDX-License-Identifier: MIT OR Apache-2.0
//! Sorting the files that a user names into the shards of one set, and the rest.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::description::Identity;
use super::geometry::Geometry;
use super::layout::Layout;
use super::shard::Shard;
use super::{Condition, Finding, Problem, Shortage};
use crate::io::{JobFile, Source};
use crate::job::{Endpoint, Error, ErrorKind, Name, Options};
use crate::options::identity;

/// The shards of one file, as far as they are at hand.
pub struct Set {
    pub(super) identity: Identity,
    pub(super) geometry: Geometry,
    /// By index, and of those with one index the longest first. Never empty.
    pub(super) members: Vec<Shard>,
    /// The files that are not members, the duplicates, and the shards that have no file.
    findings: Vec<Finding>,
    others: Vec<OtherSet>,
    /// Whether all files were named by paths.
    pub(super) has_paths: bool,
}

/// A set that some of the files given to [`Set::open`] belong to, and that no job then looks at.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OtherSet {
    /// The name of the file that was encoded.
    pub name: PathBuf,
    /// The first of its files.
    pub file: PathBuf,
    /// How many different shards of it were given.
    pub given: usize,
    /// Its k.
    pub needed: usize,
}

impl Set {
    /// Reads the descriptions of `files`, which may have any names and be in any order. The set is
    /// the one that most of them belong to.
    pub fn open(files: &[impl AsRef<Path>]) -> Result<Self, Error> {
        Self::open_endpoints(&Vec::from_iter(files.iter().map(Endpoint::from)))
    }

    /// [`Self::open`] for shards that may also be descriptors, ranges or memory, but not streams.
    /// A finding calls such a file `endpoint N` if it is not a shard of the set, counting from 0.
    pub fn open_endpoints(endpoints: &[Endpoint]) -> Result<Self, Error> {
        let files = endpoints.iter().enumerate().map(|(number, it)| match it {
            Endpoint::Path(name) => (it, name.clone()),
            _ => (it, format!("endpoint {number}").into()),
        });
        let files: Vec<_> = files.collect();
        let (identity, others) = elect(&files)?;
        let (mut members, mut strays) = (Vec::new(), Vec::new());
        for (endpoint, file) in &files {
            match Shard::open(endpoint) {
                Ok(shard) if shard.identity == identity => members.push(shard),
                other => strays.push((file, other.map(|shard| shard.identity))),
            }
        }
        if members.is_empty() {
            return Err(ErrorKind::Changed.at(&files[0].1));
        }
        let copies = |entry| members.iter().filter_map(move |it| it.header(entry));
        let geometry = Geometry::read(identity.layout, copies);
        let reach = |shard: &Shard| geometry.first_cut(shard.size()).unwrap_or(u64::MAX);
        members.sort_by_key(|shard| (shard.index, Reverse(reach(shard))));

        let shards = 0..identity.layout.shards();
        let mut absent: Vec<_> = shards.clone().collect();
        absent.retain(|&index| members.iter().all(|shard| shard.index != index));
        let mut findings = Vec::new();
        for (file, opened) in strays {
            let name = file.file_name().unwrap_or_default();
            let named = shards
                .clone()
                .find(|&index| identity.shard_name(index) == name);
            let (condition, detail) = match opened {
                Ok(other) => (Condition::Foreign, other_set(&other)),
                Err(refusal) => refusal.explain(named.is_some()),
            };
            // Only its name can say which shard a file without a description once was.
            let index = named.filter(|i| condition != Condition::Foreign && absent.contains(i));
            absent.retain(|&other| Some(other) != index);
            findings.push(condition.of(file, index, detail));
        }
        findings.extend(absent.into_iter().map(|index| {
            let detail = "none of the files holds it";
            Condition::Missing.of(identity.shard_name(index), Some(index), detail)
        }));
        for copies in members.chunk_by(|a, b| a.index == b.index) {
            findings.extend(copies[1..].iter().map(|copy| {
                let detail = format!("{} holds it too", Name(copies[0].name()));
                Condition::Duplicate.of(copy.name(), Some(copy.index), detail)
            }));
        }
        Ok(Self {
            identity,
            geometry,
            members,
            findings,
            others,
            has_paths: endpoints.iter().all(|it| matches!(it, Endpoint::Path(_))),
        })
    }

    /// The name of the file that was encoded, without its folder.
    pub fn name(&self) -> &Path {
        self.identity.name.as_ref()
    }

    /// The original's length.
    pub fn length(&self) -> u64 {
        self.layout().length()
    }

    /// Its numbers of data shards and of parity shards.
    pub fn shape(&self) -> (usize, usize) {
        (self.layout().k(), self.layout().m())
    }

    /// What the descriptions alone show to be wrong. Every job's findings start with these.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// The other sets among the files.
    pub fn others(&self) -> &[OtherSet] {
        &self.others
    }

    pub(super) fn layout(&self) -> Layout {
        self.identity.layout
    }

    pub(super) fn files(&self) -> impl Iterator<Item = &JobFile> {
        self.members.iter().map(|shard| &shard.source.file)
    }

    /// `options`, with every member protected but those with the index `except`.
    pub(super) fn protected(&self, options: &Options, except: Option<usize>) -> Options {
        let mut options = options.clone();
        for shard in self
            .members
            .iter()
            .filter(|shard| Some(shard.index) != except)
        {
            options.protected.insert(identity(&shard.source.metadata));
        }
        options
    }

    /// The member whose permissions a new file gets. They may differ, as on a filesystem that has
    /// no modes, so it is the one that lets the fewest in.
    pub(super) fn model(&self) -> &Source {
        let sources = self.members.iter().map(|shard| &shard.source);
        let openness = |it: &&Source| (it.metadata.mode() & 0o007, it.metadata.mode() & 0o070);
        sources.min_by_key(openness).expect("a set has a member")
    }

    /// The shortage that the members' number, sizes and tables show, before any data is read.
    /// Without one, the blocks that the description claims really exist.
    pub(super) fn evident_shortage(&self) -> Option<Shortage> {
        let cut = |shard: &Shard| self.geometry.first_cut(shard.size());
        let having = |offset: Option<u64>| {
            let has = |shard: &&Shard| cut(shard).is_none_or(|cut| Some(cut) > offset);
            let members = self.members.iter().filter(has);
            self.shortage(offset, members.fold(0, |mask, it| mask | 1 << it.index))
        };
        let cuts = self.members.iter().filter_map(cut).map(Some);
        let entry = self
            .geometry
            .lost_entry
            .map(|at| self.shortage(Some(at), 0));
        let shortages = cuts.chain([None]).map(having).chain(entry).flatten();
        shortages.min_by_key(|shortage| shortage.offset)
    }

    /// The shortage, if any, at an offset where the shards in `sound` are of use.
    pub(super) fn shortage(&self, offset: Option<u64>, sound: u64) -> Option<Shortage> {
        let layout = self.layout();
        let lost = (0..layout.shards()).filter(|index| sound >> index & 1 == 0);
        ((sound.count_ones() as usize) < layout.k()).then(|| Shortage {
            needed: layout.k(),
            shards: layout.shards(),
            offset,
            lost: lost.map(|index| (index, self.file_of(index))).collect(),
        })
    }

    pub(super) fn too_little(&self, shortage: Shortage) -> Error {
        Problem::TooLittle(shortage).at(self.name())
    }

    fn file_of(&self, index: usize) -> Option<PathBuf> {
        let shard = self.members.iter().find(|shard| shard.index == index)?;
        Some(shard.name().to_owned())
    }
}

/// The set with the most different shards among `files`, and the others. It keeps no file open,
/// since a glob may name thousands.
fn elect(files: &[(&Endpoint, PathBuf)]) -> Result<(Identity, Vec<OtherSet>), Error> {
    let mut sets = BTreeMap::<Identity, (u64, &Path)>::new();
    let mut first_refusal = None;
    for (endpoint, file) in files {
        match Shard::open(endpoint) {
            Ok(shard) => sets.entry(shard.identity).or_insert((0, file)).0 |= 1 << shard.index,
            Err(refusal) => {
                first_refusal
                    .get_or_insert_with(|| Problem::NoShard(refusal.explain(false).1).at(file));
            }
        }
    }
    let mut sets: Vec<_> = sets.into_iter().collect();
    sets.sort_by_key(|(_, (indices, _))| indices.count_ones());
    match (sets.pop(), sets.last()) {
        (Some((_, (a, file))), Some((_, (b, other)))) if a.count_ones() == b.count_ones() => {
            Err(Problem::TwoSets(other.into()).at(file))
        }
        (Some((identity, _)), _) => {
            let others = sets.into_iter().map(|(other, (indices, file))| OtherSet {
                file: file.to_owned(),
                given: indices.count_ones() as usize,
                needed: other.layout.k(),
                name: other.name.into(),
            });
            Ok((identity, others.collect()))
        }
        (None, _) => Err(first_refusal.unwrap_or_else(|| Problem::NoneNamed("shard").at(""))),
    }
}

fn other_set(other: &Identity) -> String {
    let (name, layout) = (Name(other.name.as_ref()), other.layout);
    let (length, k, m) = (layout.length(), layout.k(), layout.m());
    format!("it belongs to another set ({name}, {length} bytes, {k}+{m})")
}

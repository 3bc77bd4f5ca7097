// SPDX-License-Identifier: MIT OR Apache-2.0
//! Making damaged and missing shards anew.

use std::fs::{self, Metadata, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::time::Instant;

use super::reader::{PROGRAMS, Reader};
use super::writer::Writer;
use super::{Condition, Finding, Outcome, Problem, Set, drives, span};
use crate::backend::{Backend, Needs};
use crate::io::{Content, Guard, JobFile};
use crate::job::{Endpoint, Error, Options, Report};
use crate::options::identity;
use crate::report::Summary;

/// A shard to write.
struct Target {
    index: usize,
    name: PathBuf,
    /// The file whose owner and mode it gets.
    model: Metadata,
    options: Options,
}

impl Set {
    /// Verifies the set, and writes each shard that needs repair as encoding wrote it.
    ///
    /// With a folder `into`, all go there under their usual names. Without, a damaged file is
    /// replaced, and a missing shard goes where it was looked for, or else beside the fewest others.
    pub fn repair(&self, into: Option<&Path>, options: &Options) -> Result<Outcome, Error> {
        let start = Instant::now();
        let mut outcome = self.verify(options)?;
        if let Some(shortage) = outcome.shortage.take() {
            return Err(self.too_little(shortage));
        }
        if !self.has_paths && into.is_none() && outcome.findings.iter().any(Finding::needs_repair) {
            return Err(Problem::NoPlace.at(self.name()));
        }
        let targets = self.targets(&outcome.findings, into, options);
        if targets.is_empty() {
            return Ok(outcome);
        }
        let layout = self.layout();
        let places = Vec::from_iter(targets.iter().map(|target| Endpoint::from(&target.name)));
        let shards = targets.iter().zip(&places).map(|(target, place)| {
            let guard = Guard::new(&target.model, Content::Repaired, &target.options);
            (target.index, place, guard)
        });
        let writer = Writer::create(layout, shards)?;
        for (file, target) in writer.files().zip(&targets) {
            take_after(file, &target.model);
        }
        let (read, summary) = self.restore_to(&writer, options)?;
        outcome.written = writer.publish(&self.identity)?;

        let kept = self.members.iter().map(|shard| (shard.index, shard.name()));
        let kept = kept.filter(|(_, name)| {
            !outcome
                .findings
                .iter()
                .any(|f| f.needs_repair() && f.file == *name)
        });
        let new = targets.iter().map(|target| (target.index, &*target.name));
        outcome.crowding = drives::crowding(layout, kept.chain(new));
        let bytes_in = outcome.report.bytes_in + read.bytes_read();
        let bytes_out = layout.shard_bytes() * targets.len() as u64;
        outcome.report = Report::new(start, bytes_in, bytes_out, summary.after(outcome.report));
        Ok(outcome)
    }

    /// Writes the shards with these indexes as encoding wrote them, each to a destination that is
    /// not a stream or one of the set's own. It reads as [`Self::decode`] does, and does not verify.
    pub fn rebuild(
        &self,
        shards: &[(usize, Endpoint)],
        options: &Options,
    ) -> Result<Outcome, Error> {
        let (start, layout) = (Instant::now(), self.layout());
        if let Some((index, _)) = shards.iter().find(|(index, _)| *index >= layout.shards()) {
            return Err(Problem::NoSuchShard(*index).at(self.name()));
        }
        if shards.is_empty() {
            return Err(Problem::NoneNamed("shard").at(self.name()));
        }
        if let Some(shortage) = self.evident_shortage() {
            return Err(self.too_little(shortage));
        }
        let protected = self.protected(options, None);
        let guard = || Guard::new(&self.members[0].source.metadata, Content::Any, &protected);
        let writer = Writer::create(layout, shards.iter().map(|(n, to)| (*n, to, guard())))?;
        let (read, summary) = self.restore_to(&writer, options)?;
        let written = writer.publish(&self.identity)?;
        let bytes_out = layout.shard_bytes() * shards.len() as u64;
        Ok(Outcome {
            findings: read.findings(),
            written,
            ..Outcome::new(Report::new(start, read.bytes_read(), bytes_out, summary))
        })
    }

    /// Stores all blocks of the writer's shards.
    fn restore_to(
        &self,
        writer: &Writer<'_>,
        options: &Options,
    ) -> Result<(Reader<'_>, Summary), Error> {
        let (reader, wanted, layout) = (Reader::new(self), writer.indices(), self.layout());
        let needs = Needs::new(self.files().chain(writer.files()), PROGRAMS);
        let (stripes, to) = ((layout, layout.blocks()), Vec::from_iter(writer.files()));
        let work = |backend: &mut dyn Backend, span| {
            let reading = reader.restore(backend, span, &wanted)?;
            writer.store(backend, span)?;
            reader.commit(&reading);
            Ok(())
        };
        let summary = span::for_each(self.name(), stripes, needs, &to, options, work)?;
        Ok((reader, summary))
    }

    fn targets(&self, findings: &[Finding], into: Option<&Path>, options: &Options) -> Vec<Target> {
        let findings: Vec<_> = findings.iter().filter(|f| f.needs_repair()).collect();
        let mut targets = Vec::<Target>::new();
        for (finding, index) in findings.iter().filter_map(|f| Some((f, f.index?))) {
            let usual = self.identity.shard_name(index);
            let name = match into {
                Some(folder) => folder.join(usual),
                None => self
                    .own_place(finding)
                    .unwrap_or_else(|| self.emptiest_folder(&targets).join(usual)),
            };
            if targets.iter().any(|target| target.name == name) {
                continue;
            }
            // Only this shard's own damaged file is replaced unasked.
            let existing = fs::metadata(&name).ok();
            let replaced = existing.filter(|existing| {
                findings.iter().any(|f| {
                    f.index == Some(index)
                        && matches!(f.condition, Condition::Damaged | Condition::CutOff)
                        && fs::metadata(&f.file)
                            .is_ok_and(|file| identity(&file) == identity(existing))
                })
            });
            let mut options = self.protected(options, replaced.is_some().then_some(index));
            options.force |= replaced.is_some();
            let model = replaced.unwrap_or_else(|| self.members[0].source.metadata.clone());
            targets.push(Target {
                index,
                name,
                model,
                options,
            });
        }
        targets
    }

    /// Where a shard was, if that is known and the folder is still there.
    fn own_place(&self, finding: &Finding) -> Option<PathBuf> {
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

    /// Of the members' folders, that which has the fewest shards once `targets` are written.
    fn emptiest_folder<'a>(&'a self, targets: &'a [Target]) -> &'a Path {
        let members = || self.members.iter().map(|shard| shard.name());
        let new = targets
            .iter()
            .map(|target| &*target.name)
            .filter(|new| members().all(|old| old != *new));
        let all: Vec<_> = members().chain(new).map(Path::parent).collect();
        let folders = members().filter_map(Path::parent);
        let emptiest =
            folders.min_by_key(|&folder| all.iter().filter(|&&f| f == Some(folder)).count());
        emptiest.unwrap_or(Path::new(""))
    }
}

/// When root repairs a user's shard, the user can still read it. Others may lack the right.
fn take_after(file: &JobFile, model: &Metadata) {
    if fchown(file, Some(model.uid()), Some(model.gid())).is_ok() {
        let mode = Permissions::from_mode(model.mode() & 0o777);
        let _ = file.inner().set_permissions(mode);
    }
}

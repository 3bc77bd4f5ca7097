// SPDX-License-Identifier: MIT OR Apache-2.0
//! Making damaged and missing shards anew.

use std::fs::{self, Metadata, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::time::Instant;

use super::reader::{PROGRAMS, Reader};
use super::writer::Writer;
use super::{Condition, Finding, Outcome, Set, drives, span};
use crate::backend::Needs;
use crate::io::{Content, Guard, JobFile};
use crate::job::{Error, Options, Report};
use crate::options::identity;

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
        let targets = self.targets(&outcome.findings, into, options);
        if targets.is_empty() {
            return Ok(outcome);
        }
        let layout = self.layout();
        let shards = targets.iter().map(|target| {
            let guard = Guard::new(&target.model, Content::Repaired, &target.options);
            (target.index, &*target.name, guard)
        });
        let writer = Writer::create(layout, shards)?;
        for (file, target) in writer.files().zip(&targets) {
            take_after(file, &target.model);
        }

        let reader = Reader::new(self);
        let wanted: Vec<_> = targets.iter().map(|target| target.index).collect();
        let needs = Needs::new(self.files().chain(writer.files()), PROGRAMS);
        let (stripes, to) = ((layout, layout.blocks()), Vec::from_iter(writer.files()));
        let summary = span::for_each(
            self.name(),
            stripes,
            needs,
            &to,
            options,
            |backend, span| {
                let reading = reader.restore(backend, span, &wanted)?;
                writer.store(backend, span)?;
                reader.commit(&reading);
                Ok(())
            },
        )?;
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
        let bytes_in = outcome.report.bytes_in + reader.bytes_read();
        let bytes_out = layout.shard_bytes() * targets.len() as u64;
        outcome.report = Report::new(start, bytes_in, bytes_out, summary.after(outcome.report));
        Ok(outcome)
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

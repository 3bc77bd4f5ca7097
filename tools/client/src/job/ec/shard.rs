// SPDX-License-Identifier: MIT OR Apache-2.0
//! One existing shard: its description and its tables, which the host reads itself.

use std::path::Path;

use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};

use super::description::{self, Flaw, Identity, Page};
use super::geometry::{Geometry, Header, apply_key};
use super::layout::{CHECKSUM_BYTES, PAGE_BYTES};
use super::span::Span;
use super::{Condition, Finding};
use crate::io::Source;
use crate::job::{Endpoint, Error, ErrorKind, Options};

/// A file with at least one sound copy of its description.
pub(super) struct Shard {
    pub(super) source: Source,
    pub(super) identity: Identity,
    pub(super) index: usize,
    key: u32,
}

/// Why a file is not a [`Shard`].
pub(super) enum Refusal {
    Open(Error),
    /// Its size is less than a description's.
    Short(u64),
    /// That of its first page.
    Flaw(Flaw),
}

impl Shard {
    pub(super) fn open(from: &Endpoint) -> Result<Self, Refusal> {
        let source = match from {
            Endpoint::Path(name) => Source::open_regular(name),
            _ => Source::open(from, &Options::default()),
        };
        let source = source.map_err(Refusal::Open)?;
        if source.is_pipe() {
            return Err(Refusal::Open(source.file.error(ErrorKind::NotRegular)));
        }
        // Reading ahead from the description or the table would bring data into host memory.
        let _ = posix_fadvise(&source.file, 0, 0, PosixFadviseAdvice::POSIX_FADV_RANDOM);
        let size = source.size();
        let last = size
            .checked_sub(PAGE_BYTES as u64)
            .ok_or(Refusal::Short(size))?;
        let parse = |offset| Identity::parse(&page(&source, offset).ok_or(Flaw::Checksum)?);
        let (identity, index) = match parse(0) {
            // A file that merely ends with a shard, such as an archive, is not that shard.
            Err(flaw @ (Flaw::NoMagic | Flaw::Checksum)) => parse(last)
                .ok()
                .filter(|(identity, _)| identity.layout.shard_bytes() == size)
                .ok_or(flaw),
            first => first,
        }
        .map_err(Refusal::Flaw)?;
        Ok(Self {
            key: description::checksum(&identity.describe(index)),
            source,
            identity,
            index,
        })
    }

    pub(super) fn name(&self) -> &Path {
        self.source.file.name()
    }

    pub(super) fn size(&self) -> u64 {
        self.source.size()
    }

    /// The CRCs that a span's blocks should have; none if the table cannot be read.
    pub(super) fn checksums(&self, span: Span) -> Vec<u32> {
        let mut entries = vec![[0; CHECKSUM_BYTES]; span.places().len()];
        let is_read = self.read_table(span.checksum_offset(), entries.as_flattened_mut());
        let entries = entries.into_iter().filter(|_| is_read);
        entries.map(u32::from_le_bytes).collect()
    }

    /// The header of the entry at this offset, sound or not, if it can be read.
    pub(super) fn header(&self, entry: u64) -> Option<Header> {
        let mut header = Header::default();
        self.read_table(entry, &mut header).then_some(header)
    }

    /// Says whether it could.
    fn read_table(&self, offset: u64, words: &mut [u8]) -> bool {
        let read = self.source.file.read(offset, words);
        apply_key(words, self.key);
        read.is_ok()
    }

    /// What is wrong with it, apart from its blocks.
    pub(super) fn check_frame(&self, geometry: &Geometry) -> Option<Finding> {
        let layout = self.identity.layout;
        let (size, whole) = (self.source.size(), layout.shard_bytes());
        let found = |condition: Condition, detail: &str| {
            Some(condition.of(self.name(), Some(self.index), detail))
        };
        if size != whole {
            let condition = match size < whole {
                true => Condition::CutOff,
                false => Condition::Damaged,
            };
            let detail = format!("it has {size} bytes instead of {whole}");
            return found(condition, &detail);
        }
        let expected = Some(self.identity.describe(self.index));
        let is_bad = |offset| page(&self.source, offset) != expected;
        if is_bad(0) || is_bad(layout.copy_offset()) {
            let detail = "one of the two copies of its description is bad";
            return found(Condition::Damaged, detail);
        }
        let mut segments = geometry.segments.iter();
        if let Some(bad) = segments.find(|it| self.header(it.entry) != Some(it.header())) {
            let detail = format!("its table is bad at byte {}", bad.entry);
            return found(Condition::Damaged, &detail);
        }
        // Where the last table's words end is not known if an entry is lost.
        for table in geometry
            .tables()
            .iter()
            .filter(|_| geometry.lost_entry.is_none())
        {
            let mut padding = vec![0; (table.end - table.words.end) as usize];
            let read = self.source.file.read(table.words.end, &mut padding);
            if read.is_err() || padding.iter().any(|&byte| byte != 0) {
                return found(Condition::Damaged, "the padding after its checksums is bad");
            }
        }
        None
    }
}

impl Refusal {
    /// What to call the file. `named_as_shard` is whether it has the name of one of the set's.
    pub(super) fn explain(&self, named_as_shard: bool) -> (Condition, String) {
        match self {
            Self::Open(error) => match &error.kind {
                ErrorKind::Io { cause, .. } if cause.kind() == std::io::ErrorKind::NotFound => {
                    (Condition::Missing, error.kind.to_string())
                }
                kind => (Condition::Unreadable, kind.to_string()),
            },
            Self::Short(size) if named_as_shard => {
                (Condition::CutOff, format!("it has only {size} bytes"))
            }
            Self::Flaw(Flaw::NoMagic) if named_as_shard => {
                (Condition::Damaged, "its description is gone".into())
            }
            Self::Short(_) | Self::Flaw(Flaw::NoMagic) => {
                (Condition::Foreign, "it is not a shard".into())
            }
            Self::Flaw(Flaw::Checksum) => (
                Condition::Damaged,
                "no copy of its description is sound".into(),
            ),
            Self::Flaw(Flaw::Version(version)) => (
                Condition::Foreign,
                format!("its format version is {version}, which needs a newer csdctl"),
            ),
            Self::Flaw(Flaw::Invalid(field)) => (
                Condition::Foreign,
                format!("its description has an invalid {field}"),
            ),
        }
    }
}

fn page(source: &Source, offset: u64) -> Option<Page> {
    let mut page = [0; PAGE_BYTES];
    source.file.read(offset, &mut page).ok().map(|()| page)
}

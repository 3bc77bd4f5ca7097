// SPDX-License-Identifier: MIT OR Apache-2.0
//! What can be wrong with one shard, or with a file that was given as one.

use std::fmt;
use std::path::PathBuf;

use crate::job::Name;

/// One thing that is wrong.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// The file as it was given; for a missing shard, the name that encoding gave it.
    pub file: PathBuf,
    /// The shard of the set that the file is, or stands in place of.
    pub index: Option<usize>,
    /// The kind of fault.
    pub condition: Condition,
    /// The fault in words.
    pub detail: String,
}

/// The kind of a [`Finding`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Condition {
    /// There is no such file, or no file has this shard.
    Missing,
    /// It cannot be opened.
    Unreadable,
    /// Some of its bytes are wrong, or cannot be read.
    Damaged,
    /// It is too short.
    CutOff,
    /// Another of the files is the same shard.
    Duplicate,
    /// It is a shard of another set or format, or no shard.
    Foreign,
}

impl Finding {
    /// Whether the set needs repair because of it.
    pub fn needs_repair(&self) -> bool {
        self.index.is_some() && self.condition != Condition::Duplicate
    }
}

impl Condition {
    pub(super) fn of(
        self,
        file: impl Into<PathBuf>,
        index: Option<usize>,
        detail: impl ToString,
    ) -> Finding {
        Finding {
            file: file.into(),
            index,
            condition: self,
            detail: detail.to_string(),
        }
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Missing => "missing",
            Self::Unreadable => "unreadable",
            Self::Damaged => "damaged",
            Self::CutOff => "cut-off",
            Self::Duplicate => "duplicate",
            Self::Foreign => "foreign",
        })
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", Name(&self.file), self.condition)?;
        if let Some(index) = self.index {
            write!(f, " shard {index}")?;
        }
        write!(f, ": {}", self.detail)
    }
}

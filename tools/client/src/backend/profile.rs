// SPDX-License-Identifier: MIT OR Apache-2.0
//! Profiles: files that say how a vendor's programs stand in for the built-in ones.
//!
//! `parse` reads one, `translate` runs a built-in program's step with the vendor's program, and
//! `probe` checks that with known answers. [`Profiled`] does both around another backend.

mod parse;
mod probe;
mod profiled;
#[cfg(test)]
pub(crate) mod tests;
mod translate;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::{env, fs, io};

use nvme_csd_programs::{
    CRC32, CRC32C, DEFLATE, DEFLATE_CHECK, Framing, GUNZIP, GUNZIP_CHECK, INFLATE, Program, SHA256,
};
pub(super) use profiled::Profiled;
use serde::Deserialize;

use super::Target;
use crate::device::Info;
use crate::error::{Error, ErrorKind};
use crate::report::Name;

/// One profile. Only this crate can use it.
#[derive(Debug)]
pub struct Profile {
    file: PathBuf,
    model: String,
    firmware: Option<String>,
    mappings: Vec<Mapping>,
}

/// How to run the vendor's program for one role.
#[derive(Debug)]
struct Mapping {
    role: Role,
    /// The line that names the program.
    line: usize,
    target: Target<'static>,
    framing: Framing,
    ranges: Vec<Range>,
    cparams: [Vec<Term>; 2],
    /// Where the 32 bits that matter start in its result.
    result_shift: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    Deflate,
    Inflate,
    Crc32,
    Crc32c,
    Sha256,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Range {
    Input,
    Output,
    /// SHA-256's state, in the layout of the built-in program.
    State,
}

/// A value, shifted left. A parameter is the OR of its terms.
#[derive(Clone, Copy, Debug)]
struct Term(Value, u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Value {
    Constant(u64),
    InputBytes,
    OutputRoom,
    Level,
    First,
    Last,
    OutputBytes,
    Crc,
}

/// What is wrong with a profile.
#[derive(Clone, Debug)]
pub(crate) struct Problem {
    file: PathBuf,
    line: Option<usize>,
    why: String,
}

/// All profiles, in order of precedence.
pub(crate) struct Profiles {
    all: Vec<Arc<Profile>>,
    /// How many of them the user named.
    named: usize,
}

/// A job's profiles. They are read only if the user names some, or if a device lacks a program.
#[derive(Default)]
pub(crate) struct LazyProfiles<'a> {
    named: &'a [PathBuf],
    loaded: OnceLock<Result<Profiles, Problem>>,
}

impl Role {
    fn program(self) -> &'static Program {
        match self {
            Self::Deflate => &DEFLATE,
            Self::Inflate => &INFLATE,
            Self::Crc32 => &CRC32,
            Self::Crc32c => &CRC32C,
            Self::Sha256 => &SHA256,
        }
    }
}

impl Profile {
    /// The framing of the streams that it writes or reads, if it maps this deflate or inflate.
    pub(crate) fn framing(&self, program: &Program) -> Option<Framing> {
        self.mapping(program).map(|mapping| mapping.framing)
    }

    /// Whether the built-in jobs that ask for `program` can do with what it maps.
    pub(super) fn stands_in_for(&self, program: &Program) -> bool {
        let inflate = self.framing(&INFLATE);
        match program.id {
            id if id == DEFLATE_CHECK.id => inflate.is_some() && self.framing(&DEFLATE).is_some(),
            // A gzip member has no Adler-32, without which a zlib stream is invalid.
            id if [INFLATE.id, GUNZIP.id, GUNZIP_CHECK.id].contains(&id) => {
                inflate == Some(Framing::Raw)
            }
            _ => self.mapping(program).is_some(),
        }
    }

    pub(crate) fn file(&self) -> Name<'_> {
        Name(&self.file)
    }

    fn mapping(&self, program: &Program) -> Option<&Mapping> {
        let mut all = self.mappings.iter();
        all.find(|mapping| mapping.role.program().id == program.id)
    }

    fn matches(&self, info: &Info) -> bool {
        self.model == info.model && self.firmware.iter().all(|it| *it == info.firmware)
    }
}

impl Profiles {
    /// Reads the `named` files, and then all that are installed.
    pub(crate) fn load(named: &[PathBuf]) -> Result<Self, Problem> {
        let mut files = named.to_vec();
        for folder in folders() {
            files.extend(files_in(&folder).map_err(|cause| Problem::unreadable(&folder, &cause))?);
        }
        let all = files.iter().map(|file| parse::read(file).map(Arc::new));
        Ok(Self {
            all: all.collect::<Result<_, _>>()?,
            named: named.len(),
        })
    }

    /// The first that is for this device.
    pub(crate) fn matching(&self, info: &Info) -> Option<&Arc<Profile>> {
        self.all.iter().find(|profile| profile.matches(info))
    }

    /// Words for the fact that none is for this device.
    pub(crate) fn mismatch(&self, info: &Info) -> String {
        let (model, firmware) = (&info.model, &info.firmware);
        let which = match &self.all[..self.named] {
            [only] => format!("{} is not", only.file()),
            _ => "no profile is".into(),
        };
        format!("{which} for model {model:?} with firmware {firmware:?}")
    }
}

impl<'a> LazyProfiles<'a> {
    pub(crate) fn new(named: &'a [PathBuf]) -> Self {
        let loaded = OnceLock::new();
        Self { named, loaded }
    }

    pub(super) fn get(&self) -> Result<&Profiles, &Problem> {
        let load = || Profiles::load(self.named);
        self.loaded.get_or_init(load).as_ref()
    }

    /// Fails if the profiles matter to the job, and one of them is wrong.
    pub(crate) fn check(&self) -> Result<(), Problem> {
        if self.named.is_empty() && self.loaded.get().is_none() {
            return Ok(());
        }
        self.get().map(drop).map_err(Problem::clone)
    }
}

impl Problem {
    fn unreadable(file: &Path, cause: &io::Error) -> Self {
        Self {
            file: file.into(),
            line: None,
            why: format!("cannot read: {cause}"),
        }
    }
}

impl From<Problem> for Error {
    fn from(Problem { file, line, why }: Problem) -> Self {
        ErrorKind::Profile { line, why }.at(&file)
    }
}

/// The administrator's folder, that of the running program's prefix, and those of the usual
/// prefixes, which serve a program that is installed elsewhere than `csdctl`.
fn folders() -> Vec<PathBuf> {
    let program = env::current_exe().unwrap_or_default();
    let prefixes = program.ancestors().nth(2).into_iter();
    let prefixes = prefixes.chain(["/usr/local", "/usr"].map(Path::new));
    let shipped = prefixes.map(|prefix| prefix.join("share/nvme-csd/profiles"));
    let own = PathBuf::from("/etc/nvme-csd/profiles.d");
    [own].into_iter().chain(shipped).collect()
}

/// The visible `.toml` files of a folder, in order of name.
fn files_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    if !folder.is_dir() {
        return Ok(Vec::new());
    }
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        if !is_hidden && entry.path().extension() == Some(OsStr::new("toml")) {
            files.push(entry.path());
        }
    }
    files.sort();
    Ok(files)
}

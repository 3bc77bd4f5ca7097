// SPDX-License-Identifier: MIT OR Apache-2.0
//! Which existing files a job may replace.

use std::fs::{self, Metadata};
use std::io;
use std::path::Path;

use nix::fcntl::{OFlag, PosixFadviseAdvice, posix_fadvise};
use nvme_csd_programs::IS_ZERO;

use crate::device::{Device, Op};
use crate::error::zoned::ZoneProblem;
use crate::error::{Error, ErrorKind};
use crate::io::attributes::Attributes;
use crate::io::file::{JobFile, expect_regular};
use crate::io::source::Source;
use crate::options::{Options, identity};

const MAGIC_BYTES: u64 = 10;
/// Partition tables and the superblocks of common filesystems lie within this.
const BLANK_BYTES: u64 = 1 << 20;

/// What a job writes, which is also what it may replace.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Content {
    Compressed,
    Plain,
    /// Anything, so what a file holds is no hint of a mistake.
    Any,
    /// A sound version of a damaged file, which may be the source itself.
    Repaired,
}

/// All that decides whether one job may take a name.
#[derive(Clone)]
pub(crate) struct Guard<'a> {
    pub(crate) source: Metadata,
    pub(super) attributes: Attributes,
    pub(crate) writes: Content,
    pub(crate) options: &'a Options,
}

impl<'a> Guard<'a> {
    pub(crate) fn of(source: &Source, writes: Content, options: &'a Options) -> Self {
        Self {
            attributes: source.attributes.clone(),
            ..Self::new(&source.metadata, writes, options)
        }
    }

    /// For a source that is not open. [`Self::of`] also heeds the source's ACL.
    pub(crate) fn new(source: &Metadata, writes: Content, options: &'a Options) -> Self {
        Self {
            source: source.clone(),
            attributes: Attributes::default(),
            writes,
            options,
        }
    }

    pub(crate) fn is_source(&self, file: &Metadata) -> bool {
        identity(file) == identity(&self.source)
    }

    /// Passes if `name` is free or may be replaced.
    ///
    /// The objections that `force` cannot lift come first, so that it is never suggested in vain.
    pub(super) fn check(&self, name: &Path) -> Result<(), Error> {
        let entry = match fs::symlink_metadata(name) {
            Ok(entry) => entry,
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(()),
            Err(cause) => return Err(ErrorKind::io("create", cause).at(name)),
        };
        let refuse = |kind: ErrorKind| Err(kind.at(name));
        let is_source = |target| self.is_source(&target);
        if self.writes != Content::Repaired && fs::metadata(name).is_ok_and(is_source) {
            return refuse(ErrorKind::SameFile);
        }
        // Replacing the link could break /dev/stdout, and following it could hit any file.
        if entry.is_symlink() {
            return refuse(ErrorKind::Symlink);
        }
        expect_regular(&entry).map_err(|kind| kind.at(name))?;
        if entry.len() > 0
            && matches!(self.writes, Content::Compressed | Content::Plain)
            && let Some(compressed) =
                self.looks_like_input(&JobFile::open(name, OFlag::O_RDONLY)?)?
        {
            return refuse(ErrorKind::LooksLikeInput { compressed });
        }
        if self.options.protects(&entry) {
            return refuse(ErrorKind::Protected);
        }
        let is_update = self.options.update && self.source.is_file();
        match self.options.force {
            false if !is_update => refuse(ErrorKind::Exists),
            false if entry.modified().ok() > self.source.modified().ok() => {
                refuse(ErrorKind::Newer)
            }
            _ => Ok(()),
        }
    }

    /// The same for a file that is written in place. A block device counts as empty if it starts
    /// with zeros. Naming a range is consent to overwrite it.
    pub(crate) fn check_in_place(&self, file: &JobFile) -> Result<(), Error> {
        let size = file.size()?;
        let is_device = !file.is_range() && !file.is_regular();
        if is_device && file.is_private() {
            // Reading ahead would fetch data that the job itself may never move.
            let _ = posix_fadvise(file, 0, 0, PosixFadviseAdvice::POSIX_FADV_RANDOM);
        }
        match self.looks_like_input(file)? {
            Some(compressed) if !is_device => {
                return Err(file.error(ErrorKind::LooksLikeInput { compressed }));
            }
            Some(compressed) if compressed || !is_blank(file, size, self.options)? => {
                return Err(file.error(ErrorKind::DeviceLooksLikeInput { compressed }));
            }
            _ => {}
        }
        if self.options.protects(&file.metadata()?) {
            return Err(file.error(ErrorKind::Protected));
        }
        match self.options.force || file.is_range() {
            false if is_device => Err(file.error(ErrorKind::BlockDevice)),
            false if size > 0 => Err(file.error(ErrorKind::Exists)),
            _ => Ok(()),
        }
    }

    /// The same for a zoned namespace or a zonefs file, which is free if all its zones are empty.
    pub(crate) fn check_zoned(&self, file: &JobFile, holds_data: bool) -> Result<(), Error> {
        if holds_data
            && let Some(compressed) = self.looks_like_input(file)?
            && (compressed || !is_blank(file, file.size()?, self.options)?)
        {
            let problem = ZoneProblem::LooksLikeInput { compressed };
            return Err(file.error(ErrorKind::Zoned(problem)));
        }
        if self.options.protects(&file.metadata()?) {
            return Err(file.error(ErrorKind::Protected));
        }
        match holds_data && !self.options.force {
            true => Err(file.error(ErrorKind::Zoned(ZoneProblem::HoldsData))),
            false => Ok(()),
        }
    }

    /// If a whole file holds what this kind of job reads, gives whether that is compressed.
    fn looks_like_input(&self, file: &JobFile) -> Result<Option<bool>, Error> {
        let has_a_kind = matches!(self.writes, Content::Compressed | Content::Plain);
        let mut start = vec![0; file.size()?.min(MAGIC_BYTES) as usize];
        if !has_a_kind || start.is_empty() || file.is_range() {
            return Ok(None);
        }
        file.read(0, &mut start)?;
        Ok(Some(is_compressed(&start)).filter(|&it| it != (self.writes == Content::Compressed)))
    }
}

/// Whether a file that starts so is in a format that jobs read, or is xz or bzip2.
pub(crate) fn is_compressed(start: &[u8]) -> bool {
    match start {
        [0x1f, 0x8b, 8, ..] => true,                 // gzip
        [0x28, 0xb5, 0x2f, 0xfd, ..] => true,        // zstd
        [0x04, 0x22, 0x4d, 0x18, ..] => true,        // lz4
        [0x02, 0x21, 0x4c, 0x18, ..] => true,        // Legacy lz4
        [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => true, // A skippable frame of zstd or lz4
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => true,
        [b'B', b'Z', b'h', b'1'..=b'9', block @ ..] => block.starts_with(b"1AY&SY"),
        _ => false,
    }
}

/// Whether a block device starts with zeros, found out where its data is.
fn is_blank(disk: &JobFile, size: u64, options: &Options) -> Result<bool, Error> {
    let length = size.min(BLANK_BYTES);
    let nodes = options.nodes();
    if let Some(blank) = nodes.iter().find_map(|node| ask(node, disk, length)) {
        return Ok(blank);
    }
    let mut start = vec![0; length as usize];
    disk.read(0, &mut start)?;
    Ok(start.iter().all(|&byte| byte == 0))
}

/// Has the device look, if `disk` is one of its own namespaces.
fn ask(node: &Path, disk: &JobFile, length: u64) -> Option<bool> {
    let mut device = Device::open(node).ok()?;
    let file = device.add_file(disk).ok()?;
    if file.staging().is_some() || file.distance() != 0 {
        return None;
    }
    let buffer = device.alloc(length).ok()?;
    let (start, exact) = (buffer.part(0, length), (length as u32).to_le_bytes());
    let chain = [
        Op::load_file(&file, 0, start).link(),
        Op::execute(IS_ZERO.id, &[start], [0, 0], &exact),
    ];
    device.submit(&chain).ok()?;
    let answer = device.reap(chain.len(), None).ok()?.pop()?.result.ok()?;
    Some(answer == 1)
}

// SPDX-License-Identifier: MIT OR Apache-2.0
//! The extended attribute that tells a backing file of ours from a user's own, as
//! `Documentation/mount.md` lays it out.

use std::fs::{File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use nvme_csd::job::{DataPath, Format};
use rustix::buffer::spare_capacity;
use rustix::fs::{XattrFlags, fremovexattr, fsetxattr, getxattr, listxattr};
use rustix::io::Errno;

use crate::control::MAX_VALUE_BYTES;

pub(crate) const NAME: &str = "user.csd.file";
const VERSION: u8 = 1;
/// It fits in an ext4 inode of 256 bytes.
const BYTES: usize = 48;
const FORMATS: [Format; 3] = [Format::Gzip, Format::Zstd, Format::Lz4];
const PATHS: [DataPath; 3] = [DataPath::Cpu, DataPath::HostMemory, DataPath::P2p];
/// The time that a swap may take from writing the label to its rename.
const SWAP_TIME: Duration = Duration::from_millis(30);
/// The clock that dates files may be this far behind.
const TICK: Duration = Duration::from_millis(11);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Label {
    pub(crate) form: Form,
    /// The inode number that the file has in the mount.
    pub(crate) number: u64,
    /// Its time of last change in the mount, for as long as that of the backing file is not past
    /// `until`. Both are in nanoseconds.
    ctime: i64,
    until: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    Plain,
    /// It is plain, and did not shrink. That holds until it next changes.
    Incompressible,
    Compressed(Stored),
    /// The label is from a later version, is damaged, or may not be read by the daemon.
    Unknown,
}

/// A compressed backing file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stored {
    pub(crate) format: Format,
    /// The one that compressing it took.
    pub(crate) path: DataPath,
    /// The length of its content.
    pub(crate) size: u64,
    /// The length of its members. Whatever follows is from an append that was never finished.
    pub(crate) bytes: u64,
}

impl Label {
    /// For a file whose time of last change is to stay `ctime` through the next few moments.
    pub(crate) fn new(form: Form, number: u64, ctime: i64) -> Self {
        let until = now() + SWAP_TIME.as_nanos() as i64;
        Self {
            form,
            number,
            ctime,
            until,
        }
    }

    pub(crate) fn of(file: &Path) -> io::Result<Option<Self>> {
        let mut bytes = [0; BYTES];
        let is_listed = || {
            let mut names = Vec::with_capacity(MAX_VALUE_BYTES);
            listxattr(file, spare_capacity(&mut names))?;
            let mut names = names.split(|&byte| byte == 0);
            io::Result::Ok(names.any(|name| name == NAME.as_bytes()))
        };
        match getxattr(file, NAME, &mut bytes[..]) {
            Err(Errno::NODATA | Errno::OPNOTSUPP) => Ok(None),
            Err(Errno::ACCESS) if !is_listed()? => Ok(None),
            Err(Errno::RANGE | Errno::ACCESS) => Ok(Some(Self::parse(&[]))),
            length => Ok(Some(Self::parse(&bytes[..length?]))),
        }
    }

    pub(crate) fn write(self, file: &File) -> io::Result<()> {
        as_writable(file, || {
            fsetxattr(file, NAME, &self.to_bytes(), XattrFlags::empty())
        })
    }

    pub(crate) fn remove(file: &File) -> io::Result<()> {
        as_writable(file, || fremovexattr(file, NAME))
    }

    /// Whether the file is as it was when this was written.
    pub(crate) fn is_current(self, backing: &Metadata) -> bool {
        ctime_of(backing) <= self.until
    }

    pub(crate) fn ctime(self, backing: &Metadata) -> Option<i64> {
        self.is_current(backing).then_some(self.ctime)
    }

    /// Waits until a change to the file would no longer pass for a part of its swap.
    pub(crate) fn wait_out(self) {
        let left = self
            .until
            .saturating_add(TICK.as_nanos() as i64)
            .saturating_sub(now());
        std::thread::sleep(Duration::from_nanos(left.max(0) as u64).min(SWAP_TIME + TICK));
    }

    fn parse(bytes: &[u8]) -> Self {
        let known = || {
            let (&[VERSION, form, path, 0], words) =
                <&[u8; BYTES]>::try_from(bytes).ok()?.split_first_chunk()?
            else {
                return None;
            };
            if crc32c::crc32c(&bytes[..BYTES - 4]).to_le_bytes() != bytes[BYTES - 4..] {
                return None;
            }
            let word = |index: usize| u64::from_le_bytes(words.as_chunks().0[index]);
            let form = match form {
                0 => Form::Plain,
                1 => Form::Incompressible,
                _ => Form::Compressed(Stored {
                    format: *FORMATS.get(usize::from(form) - 2)?,
                    path: *PATHS.get(usize::from(path))?,
                    size: Some(word(3)).filter(|&size| size <= i64::MAX as u64)?,
                    bytes: Some(word(4)).filter(|&size| size <= i64::MAX as u64)?,
                }),
            };
            let (number, ctime, until) = (word(0), word(1) as i64, word(2) as i64);
            Some(Self {
                form,
                number,
                ctime,
                until,
            })
        };
        known().unwrap_or(Self {
            form: Form::Unknown,
            number: 0,
            ctime: 0,
            until: 0,
        })
    }

    fn to_bytes(self) -> Vec<u8> {
        let (form, path, sizes) = match self.form {
            Form::Compressed(it) => {
                let format = FORMATS
                    .iter()
                    .take_while(|&&other| other != it.format)
                    .count();
                let path = PATHS.iter().take_while(|&&other| other != it.path).count();
                (2 + format as u8, path as u8, [it.size, it.bytes])
            }
            other => (u8::from(other == Form::Incompressible), 0, [0, 0]),
        };
        let words = [self.number, self.ctime as u64, self.until as u64]
            .into_iter()
            .chain(sizes);
        let mut bytes = vec![VERSION, form, path, 0];
        bytes.extend(words.flat_map(u64::to_le_bytes));
        bytes.extend(crc32c::crc32c(&bytes).to_le_bytes());
        bytes
    }
}

/// Whether the daemon may, on a file of this mode. One that is not root labels only its own files.
pub(crate) fn can_read_label(mode: u32) -> bool {
    mode & 0o400 != 0 || nix::unistd::geteuid().is_root()
}

pub(crate) fn ctime_of(file: &Metadata) -> i64 {
    file.ctime()
        .saturating_mul(1_000_000_000)
        .saturating_add(file.ctime_nsec())
}

fn now() -> i64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .map_or(0, |since| since.as_nanos() as i64)
}

/// Even its owner needs write permission to change a file's attribute, unless that is root.
fn as_writable(file: &File, change: impl Fn() -> Result<(), Errno>) -> io::Result<()> {
    let outcome = change();
    if outcome != Err(Errno::ACCESS) {
        return Ok(outcome?);
    }
    let mode = file.metadata()?.permissions();
    file.set_permissions(Permissions::from_mode(mode.mode() | 0o200))?;
    let outcome = change();
    file.set_permissions(mode).and(outcome.map_err(Into::into))
}

#[cfg(test)]
mod tests {
    use super::{DataPath, Form, Format, Label, Stored};

    /// Version 1, written out from the manual.
    const SAMPLE: &[u8; 48] =
        b"\x01\x03\x02\0\x07\0\0\0\0\0\0\0\x08\0\0\0\0\0\0\0\x09\0\0\0\0\0\0\0\
                                \0\x01\0\0\0\0\0\0\x20\0\0\0\0\0\0\0\x39\xfd\x98\xbb";

    #[test]
    fn the_kept_sample_is_read_and_written_and_others_are_unknown() {
        let stored = Stored {
            format: Format::Zstd,
            path: DataPath::P2p,
            size: 256,
            bytes: 32,
        };
        let label = Label {
            form: Form::Compressed(stored),
            number: 7,
            ctime: 8,
            until: 9,
        };
        assert_eq!(Label::parse(SAMPLE), label);
        assert_eq!(label.to_bytes(), SAMPLE);
        for byte in 0..SAMPLE.len() {
            let mut other = *SAMPLE;
            other[byte] ^= 1;
            assert_eq!(Label::parse(&other).form, Form::Unknown);
        }
        assert_eq!(Label::parse(&SAMPLE[1..]).form, Form::Unknown);
    }
}

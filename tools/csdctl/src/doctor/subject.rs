// SPDX-License-Identifier: MIT OR Apache-2.0
//! A file or drive to ask the driver about, and what it is stored on.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::{io, process};

use nix::libc::{EOPNOTSUPP, O_NOCTTY, O_NONBLOCK, O_TMPFILE, major, minor};

use super::pci::Chain;
use crate::sysfs::{entries, name, read};

#[derive(Default)]
pub struct Subject {
    pub role: &'static str,
    pub name: PathBuf,
    /// `None` for a drive that this user may not open.
    pub file: Option<File>,
    /// Such as `ext4`; `None` for a block device.
    pub filesystem: Option<String>,
    /// The block device that holds it, in sysfs.
    pub block: Option<PathBuf>,
    /// The drives under that, by name.
    pub drives: Vec<(String, Chain)>,
}

impl Subject {
    pub fn pair((src, dst): (&Path, &Path)) -> Result<Vec<Self>, String> {
        let examine = |role, name: &Path, file: io::Result<File>| {
            let subject = file.and_then(|file| Self::examine(role, name, file));
            subject.map_err(|cause| format!("{name:?}: cannot examine: {cause}"))
        };
        Ok(vec![
            examine("source", src, open_source(src))?,
            examine("destination", dst, open_destination(dst))?,
        ])
    }

    pub fn all_drives() -> Vec<Self> {
        let is_drive =
            |disk: &PathBuf| name(disk).starts_with("nvme") && read(disk.join("hidden")) != "1";
        let describe = |disk: PathBuf| {
            let node = Path::new("/dev").join(name(&disk));
            Self {
                role: "drive",
                file: File::open(&node).ok(),
                name: node,
                filesystem: None,
                drives: drives_under(&disk),
                block: fs::canonicalize(disk).ok(),
            }
        };
        let disks = entries("/sys/block").into_iter();
        disks.filter(is_drive).map(describe).collect()
    }

    fn examine(role: &'static str, name: &Path, file: File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        let (number, filesystem) = if metadata.file_type().is_block_device() {
            (metadata.rdev(), None)
        } else {
            let filesystem = filesystem_of(&file).unwrap_or("an unknown filesystem".into());
            (metadata.dev(), Some(filesystem))
        };
        let block = format!("/sys/dev/block/{}:{}", major(number), minor(number));
        let block = fs::canonicalize(block).ok().map(whole_disk);
        Ok(Self {
            role,
            name: name.to_owned(),
            file: Some(file),
            filesystem,
            drives: block.as_deref().map(drives_under).unwrap_or_default(),
            block,
        })
    }

    /// What stands between it and its drives, if anything.
    pub fn layer(&self) -> Option<Layer> {
        let block = self.block.as_ref()?;
        let layers = [
            ("dm", Layer::DeviceMapper),
            ("md", Layer::Raid),
            ("loop", Layer::Loop),
            ("multipath", Layer::Multipath),
        ];
        let found = layers.into_iter().find(|it| block.join(it.0).exists());
        found.map(|(_, layer)| layer)
    }

    pub fn describe(&self) -> String {
        let mut text = format!("{:?}", self.name);
        if let Some(filesystem) = &self.filesystem {
            text += &format!(", on {filesystem}");
            text.extend(self.block.as_ref().map(|it| format!(", on {}", name(it))));
        }
        if self.file.is_none() {
            text += ", which you may not open; name files on it instead";
        }
        text
    }
}

#[derive(Clone, Copy)]
pub enum Layer {
    DeviceMapper,
    Raid,
    Loop,
    Multipath,
}

fn open_source(name: &Path) -> io::Result<File> {
    let kind = fs::metadata(name)?.file_type();
    if kind.is_dir() {
        // The driver would prove the route for stores too, if it were open for writing.
        let scratch = scratch_file(name)?;
        File::open(format!("/proc/self/fd/{}", scratch.as_raw_fd()))
    } else if kind.is_file() || kind.is_block_device() {
        let mut options = File::options();
        options.read(true).custom_flags(O_NONBLOCK | O_NOCTTY);
        options.open(name)
    } else {
        Err(io::Error::other(
            "it is no file, folder or block device, so it cannot go peer-to-peer",
        ))
    }
}

/// A job writes a new file, so one that is there already says nothing, except on zonefs.
fn open_destination(name: &Path) -> io::Result<File> {
    let is_zone =
        || open_source(name).is_ok_and(|it| filesystem_of(&it).as_deref() == Some("zonefs"));
    let kind = fs::metadata(name).map(|found| found.file_type());
    match (kind, name.parent()) {
        (Ok(kind), _) if kind.is_dir() => scratch_file(name),
        // The driver proves the route for stores only if it is open for writing.
        (Ok(kind), _) if kind.is_block_device() || kind.is_file() && is_zone() => {
            let writable = File::options().read(true).write(true).open(name);
            writable.or_else(|_| open_source(name))
        }
        (Ok(kind), _) if !kind.is_file() => open_source(name),
        (_, Some(folder)) if !name.as_os_str().as_bytes().ends_with(b"/") => {
            scratch_file(&Path::new(".").join(folder))
        }
        _ => open_source(name),
    }
}

/// An empty file that has no name, or loses it at once.
fn scratch_file(folder: &Path) -> io::Result<File> {
    let mut options = File::options();
    options.read(true).write(true).mode(0o600);
    match options.clone().custom_flags(O_TMPFILE).open(folder) {
        Err(cause) if cause.raw_os_error() == Some(EOPNOTSUPP) => {
            let name = folder.join(format!(".nvme-csd-doctor-{}.tmp", process::id()));
            let file = options.create_new(true).open(&name)?;
            fs::remove_file(name).map(|()| file)
        }
        opened => opened,
    }
}

fn filesystem_of(file: &File) -> Option<String> {
    let info = read(format!("/proc/self/fdinfo/{}", file.as_raw_fd()));
    let id = info.lines().find_map(|line| line.strip_prefix("mnt_id:"))?;
    // Mount points need not be UTF-8.
    let mounts = fs::read("/proc/self/mountinfo").ok()?;
    let mounts = String::from_utf8_lossy(&mounts);
    let mut mounts = mounts.lines();
    let mount = mounts.find(|line| line.split(' ').next() == Some(id.trim()))?;
    Some(mount.split_once(" - ")?.1.split(' ').next()?.into())
}

fn whole_disk(mut block: PathBuf) -> PathBuf {
    if block.join("partition").exists() {
        block.pop();
    }
    block
}

fn drives_under(block: &Path) -> Vec<(String, Chain)> {
    let block = whole_disk(fs::canonicalize(block).unwrap_or_default());
    let lower = ["slaves", "multipath"].map(|folder| entries(block.join(folder)));
    match &*lower.concat() {
        [] => vec![(name(&block), Chain::above(&block))],
        lower => lower.iter().flat_map(|it| drives_under(it)).collect(),
    }
}

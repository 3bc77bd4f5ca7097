// SPDX-License-Identifier: MIT OR Apache-2.0
//! One inode of the mount, and the way to its backing file.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use fuser::{FileAttr, INodeNo};
use nix::errno::Errno;
use nvme_csd::job::Cancellation;
use parking_lot::{Mutex, RwLock};
use rustix::fs::{Mode, OFlags, openat};

use crate::content::Content;
use crate::label::{Form, Label, Stored, ctime_of};
use crate::tree::Names;

pub(crate) struct Node {
    /// Its inode number, which is also what the kernel calls it.
    pub(crate) number: u64,
    pub(crate) place: Mutex<Place>,
    /// Held by whatever changes the file or its attributes, for as long as that takes.
    pub(crate) content: Mutex<Content>,
    /// Held while it is being compressed.
    pub(crate) compressing: Mutex<()>,
    /// Shared while a read stream is being attached. The kernel holds back all writers meanwhile,
    /// except an open with `O_TRUNC`, which takes this.
    pub(crate) streaming: RwLock<()>,
}

/// Where the backing file is, and what it is. This lock is held only briefly.
pub(crate) struct Place {
    pub(crate) identity: Identity,
    /// Those that have been looked up. A descriptor for every node would be too many.
    pub(crate) names: Vec<(Arc<Node>, OsString)>,
    /// The backing file, if it has none of those.
    pub(crate) nameless: Option<Arc<File>>,
    /// During an append it is ahead of the one on the backing file.
    pub(crate) label: Option<Label>,
    /// For a folder in which a file was swapped: its time of last change since then, and before.
    pub(crate) folder_ctimes: Option<(i64, i64)>,
    /// Ends the compression that is under way.
    pub(crate) compression: Option<Cancellation>,
}

/// Tells a backing file from every other, and from an earlier one with its inode number.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Identity {
    pub(crate) device: u64,
    pub(crate) inode: u64,
    pub(crate) birth: Option<SystemTime>,
}

/// A backing file that is open, perhaps only with `O_PATH`.
pub(crate) struct Backing {
    pub(crate) file: Arc<File>,
    pub(crate) metadata: Metadata,
}

impl Node {
    pub(crate) fn new(number: u64, identity: Identity, label: Option<Label>) -> Arc<Self> {
        Arc::new(Self {
            number,
            place: Mutex::new(Place {
                identity,
                names: Vec::new(),
                nameless: None,
                label,
                folder_ctimes: None,
                compression: None,
            }),
            content: Mutex::default(),
            compressing: Mutex::default(),
            streaming: RwLock::default(),
        })
    }

    /// It fails if the backing folder was changed behind the mount.
    pub(crate) fn backing(&self, _: &Names) -> io::Result<Backing> {
        let backing = Backing::of(self.open()?)?;
        match Identity::of(&backing.metadata) == self.place.lock().identity {
            true => Ok(backing),
            false => Err(Errno::ESTALE.into()),
        }
    }

    /// It goes one name at a time and follows no link, so it cannot be led out of the backing folder.
    fn open(&self) -> io::Result<Arc<File>> {
        let (mut file, names) = self.route()?;
        for name in names.iter().rev() {
            file = Arc::new(open_at(&file, name)?);
        }
        Ok(file)
    }

    /// The nearest file that is held open, and the names that lead from here up to that.
    fn route(&self) -> io::Result<(Arc<File>, Vec<OsString>)> {
        let (mut names, mut parent) = (Vec::new(), None::<Arc<Self>>);
        loop {
            let place = parent.as_deref().unwrap_or(self).place.lock();
            if let Some(file) = &place.nameless {
                return Ok((file.clone(), names));
            }
            let (folder, name) = place.names.last().ok_or(Errno::ESTALE)?.clone();
            drop(place);
            names.push(name);
            parent = Some(folder);
        }
    }

    /// Its path from the mount's root.
    pub(crate) fn path(&self, _: &Names) -> PathBuf {
        let names = self.route().map(|(_, names)| names).unwrap_or_default();
        names.iter().rev().collect()
    }

    pub(crate) fn label(&self) -> Option<Label> {
        self.place.lock().label
    }

    pub(crate) fn stored(&self) -> Option<Stored> {
        match self.label()?.form {
            Form::Compressed(stored) => Some(stored),
            _ => None,
        }
    }

    /// Its time of last change as the mount shows it, which no swap moves.
    pub(crate) fn ctime(&self, backing: &Metadata) -> i64 {
        let (place, real) = (self.place.lock(), ctime_of(backing));
        let of_folder = place.folder_ctimes.filter(|&(since, _)| since == real);
        let of_file = place.label.and_then(|label| label.ctime(backing));
        of_folder
            .map(|(_, before)| before)
            .or(of_file)
            .unwrap_or(real)
    }

    /// The blocks are those of the backing file, so `du` shows what is stored.
    pub(crate) fn attributes(&self, backing: &Metadata) -> io::Result<FileAttr> {
        let mut attributes = FileAttr::try_from(backing)?;
        attributes.ino = INodeNo(self.number);
        attributes.size = self.stored().map_or(attributes.size, |stored| stored.size);
        if let Ok(nanoseconds) = self.ctime(backing).try_into() {
            attributes.ctime = SystemTime::UNIX_EPOCH + Duration::from_nanos(nanoseconds);
        }
        Ok(attributes)
    }

    /// To be called, with the content locked, before any change to the backing file.
    pub(crate) fn prepare_change(&self) {
        self.label().inspect(|label| label.wait_out());
    }

    /// The same for a change to its bytes.
    pub(crate) fn prepare_write(&self) {
        self.place.lock().cancel_compression();
        self.prepare_change();
    }
}

impl Place {
    pub(crate) fn cancel_compression(&mut self) {
        self.compression.take().inspect(Cancellation::cancel);
    }
}

impl Identity {
    pub(crate) fn of(file: &Metadata) -> Self {
        Self {
            device: file.dev(),
            inode: file.ino(),
            birth: file.created().ok(),
        }
    }
}

impl Backing {
    pub(crate) fn of(file: impl Into<Arc<File>>) -> io::Result<Self> {
        let file = file.into();
        let metadata = file.metadata()?;
        Ok(Self { file, metadata })
    }

    pub(crate) fn child(&self, name: &OsStr) -> io::Result<Self> {
        Self::of(open_at(&self.file, name)?)
    }

    pub(crate) fn path(&self) -> PathBuf {
        path_of(&self.file)
    }

    /// Opens it for reading or writing.
    pub(crate) fn open(&self, flags: OFlags) -> io::Result<File> {
        Ok(rustix::fs::open(self.path(), flags | OFlags::CLOEXEC, Mode::empty())?.into())
    }

    /// Makes a file with no name in this folder.
    pub(crate) fn temporary(&self, mode: u32) -> io::Result<File> {
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        Ok(openat(&self.file, ".", flags, Mode::from_raw_mode(mode))?.into())
    }
}

/// For the calls that take no descriptor with `O_PATH`. It leads to the file itself, even if that is
/// a symbolic link.
pub(crate) fn path_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

fn open_at(folder: &File, name: &OsStr) -> io::Result<File> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(openat(folder, name, flags, Mode::empty())?.into())
}

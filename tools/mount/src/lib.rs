// SPDX-License-Identifier: MIT OR Apache-2.0
//! The FUSE filesystem of `csdctl mount`, which `Documentation/mount.md` describes.
//!
//! Every name in the mount is the same name in the *backing* folder. A backing file is plain, or
//! compressed as its `label` says. Once a plain file is closed and idle, the `compressor` writes a
//! compressed one, and a `swap` puts that in its place. Whatever changes the `content` of a compressed
//! file, except an append, first swaps a plain one in. A `node` outlasts those swaps.
//!
//! Locks are taken in this order: a node's streaming, its content, the tree's names, a node's place, the tree's table.
#![deny(unsafe_code)]

mod cache;
mod compressor;
mod content;
pub mod control;
mod credentials;
mod filesystem;
mod label;
#[allow(unsafe_code)]
mod lease;
mod node;
pub mod programs;
mod swap;
mod tree;

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use fuser::{Config, MountOption, Session, SessionACL, SessionUnmounter};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::stat::{Mode, umask};
use nvme_csd::job::{self, Compression, ErrorKind, Options};
use parking_lot::Mutex;
use rustix::fs::{AtFlags, CWD, StatxFlags, statx};

use crate::cache::Cache;
use crate::compressor::Queue;
use crate::filesystem::Filesystem;
use crate::node::Node;
use crate::programs::Programs;
use crate::tree::Tree;

/// Requests in flight, apart from those that may take long and so get a thread of their own.
const THREADS: usize = 16;
/// The daemon of a mount that has just ended may still hold the backing folder.
const LOCK_PATIENCE: Duration = Duration::from_secs(3);
/// The latest error is kept for at most this many files.
const MAX_ERRORS: usize = 4096;

/// How to mount.
pub struct Settings {
    /// How files are compressed.
    pub compression: Compression,
    /// How long a file must have been closed before it is.
    pub idle: Duration,
    /// Whether processes may attach programs, for which the daemon must see every read.
    pub programs: bool,
    /// Whether users other than the one who mounts have access.
    pub allow_other: bool,
    /// Flags of mount(8), such as `ro` and `noexec`.
    pub flags: Vec<MountOption>,
    /// The options of its jobs.
    pub options: Options,
    /// The arguments with which this program calls [`programs::serve`].
    pub program_runner: &'static [&'static str],
}

/// A filesystem that has been mounted, and waits to be served.
pub struct Mounted {
    session: Session<Filesystem>,
    shared: Arc<Shared>,
}

pub use fuser::MountOption as Flag;

/// What all threads of one mount share.
struct Shared {
    settings: Settings,
    mountpoint: PathBuf,
    tree: Tree,
    cache: Cache,
    /// The files that wait to be compressed.
    queue: Queue,
    /// Those whose appends wait to be committed.
    commits: Queue,
    programs: Programs,
    /// What last went wrong with each file, by its number. An errno cannot say.
    errors: Mutex<BTreeMap<u64, String>>,
    /// Why the latest job to take a lesser path did.
    fallback: Mutex<Option<String>>,
}

/// Mounts `backing` at `mountpoint`. It changes the whole process's umask, limits and credentials.
/// All threads must have SIGIO blocked, since a lease that is broken raises it.
pub fn mount(backing: &Path, mountpoint: &Path, settings: Settings) -> io::Result<Mounted> {
    let (backing, mountpoint) = (real(backing)?, real(mountpoint)?);
    if mountpoint != backing && mountpoint.starts_with(&backing) {
        return Err(io::Error::other(format!(
            "{mountpoint:?} is inside the backing folder"
        )));
    }
    let mut config = Config::default();
    let name = MountOption::FSName(backing.to_string_lossy().into());
    let own = [
        name,
        MountOption::Subtype(control::SUBTYPE.into()),
        MountOption::DefaultPermissions,
    ];
    config.mount_options = [&own[..], &settings.flags].concat();
    config.acl = if settings.allow_other {
        SessionACL::All
    } else {
        SessionACL::Owner
    };
    config.n_threads = Some(THREADS);
    let shared = Shared::new(&backing, mountpoint.clone(), settings)?;
    if !shared.is_read_only() {
        shared
            .tree
            .expect_suitable()
            .map_err(|cause| about(&backing, cause))?;
    }
    // Each open file takes a descriptor.
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
    let session = Session::new(Filesystem::new(shared.clone()), &mountpoint, &config);
    let session = session.map_err(|cause| about(&mountpoint, cause))?;
    // Only root may.
    let _ = read_further_ahead(&mountpoint);
    Ok(Mounted { session, shared })
}

/// The kernel otherwise reads ahead only 128 KiB. This sends the mount no request.
fn read_further_ahead(mountpoint: &Path) -> io::Result<()> {
    let it = statx(
        CWD,
        mountpoint,
        AtFlags::STATX_DONT_SYNC,
        StatxFlags::empty(),
    )?;
    let (major, minor) = (it.stx_dev_major, it.stx_dev_minor);
    fs::write(
        format!("/sys/class/bdi/{major}:{minor}/read_ahead_kb"),
        "1024",
    )
}

/// Makes every file under a backing folder plain, and calls `failed` for each that stays compressed.
/// Gives the count of files that it expanded.
pub fn expand(
    backing: &Path,
    settings: Settings,
    failed: impl Fn(String) + Sync,
) -> io::Result<u64> {
    let (shared, count) = (
        Shared::new(backing, PathBuf::new(), settings)?,
        Mutex::new(0),
    );
    let expand = |node: &Arc<Node>| {
        let was_compressed = node.stored().is_some();
        shared
            .restore(node, &mut node.content.lock())
            .map(|()| *count.lock() += u64::from(was_compressed))
    };
    shared.for_each_file(expand, failed);
    Ok(count.into_inner())
}

impl Mounted {
    /// What another thread can end the mount with.
    pub fn unmounter(&mut self) -> SessionUnmounter {
        self.session.unmount_callable()
    }

    /// Serves requests until it is unmounted. The process must then exit, which ends the compressor.
    pub fn serve(self) -> io::Result<()> {
        let Self { session, shared } = self;
        if !shared.is_read_only() {
            compressor::start(&shared)?;
        }
        thread::Builder::new().spawn({
            let shared = shared.clone();
            move || shared.keep_house()
        })?;
        let outcome = session.run();
        // No swap is half done at the exit.
        std::mem::forget(shared.tree.names.write());
        outcome
    }
}

impl Shared {
    fn new(backing: &Path, mountpoint: PathBuf, settings: Settings) -> io::Result<Arc<Self>> {
        let root = File::open(backing.join(".")).map_err(|cause| about(backing, cause))?;
        let start = Instant::now();
        while let Err(TryLockError::WouldBlock) = root.try_lock() {
            if start.elapsed() > LOCK_PATIENCE {
                return Err(about(
                    backing,
                    io::Error::other("is mounted already, or is being expanded"),
                ));
            }
            thread::sleep(Duration::from_millis(20));
        }
        // Each caller's own umask is applied instead.
        umask(Mode::empty());
        credentials::keep_capabilities()?;
        Ok(Arc::new(Self {
            settings,
            mountpoint,
            tree: Tree::new(root)?,
            cache: Cache::default(),
            queue: Queue::default(),
            commits: Queue::default(),
            programs: Programs::default(),
            errors: Mutex::default(),
            fallback: Mutex::default(),
        }))
    }

    fn is_read_only(&self) -> bool {
        self.settings.flags.contains(&MountOption::RO)
    }

    fn keep_house(&self) {
        loop {
            thread::sleep(Duration::from_secs(1));
            self.cache.release_if_idle();
            self.programs.forget_the_dead();
        }
    }

    /// Keeps the cause for `user.csd.error`.
    fn note(&self, node: &Node, cause: impl ToString) {
        let mut errors = self.errors.lock();
        if errors.len() >= MAX_ERRORS {
            errors.pop_first();
        }
        errors.insert(node.number, cause.to_string());
    }

    /// The same for a cause that has no errno but `EIO`.
    fn fail(&self, node: &Node, cause: impl ToString) -> io::Error {
        self.note(node, cause);
        nix::errno::Errno::EIO.into()
    }

    /// The same for a job's error. The result has the errno for the caller.
    fn blame(&self, node: &Node, error: job::Error) -> io::Error {
        self.note(node, &error.kind);
        match error.kind {
            ErrorKind::Io { cause, .. } if cause.raw_os_error().is_some() => cause,
            other => io::Error::other(other),
        }
    }
}

fn real(folder: &Path) -> io::Result<PathBuf> {
    fs::canonicalize(folder).map_err(|cause| about(folder, cause))
}

fn about(file: &Path, cause: io::Error) -> io::Error {
    io::Error::new(cause.kind(), format!("{}: {cause}", job::Name(file)))
}

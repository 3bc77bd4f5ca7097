// SPDX-License-Identifier: MIT OR Apache-2.0
//! Why a job failed, as an errno and in words.

use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::sync::{Mutex, Once, PoisonError};

use nix::errno::Errno;
use nvme_csd::job::ec::Problem;
use nvme_csd::job::{Error, ErrorKind, Name, ZoneProblem};

/// The first panic that no call has reported yet. A worker's reaches its job without its words.
static PANIC: Mutex<Option<String>> = Mutex::new(None);

pub(crate) struct Failure {
    pub(crate) errno: Errno,
    pub(crate) message: String,
}

impl Failure {
    pub(crate) fn new(errno: Errno, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { errno, message }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(Errno::EINVAL, message)
    }

    pub(crate) fn cancelled() -> Self {
        Self::new(Errno::ECANCELED, ErrorKind::Cancelled.to_string())
    }

    pub(crate) fn io(name: impl AsRef<Path>, action: &str, cause: impl Into<io::Error>) -> Self {
        let (name, cause) = (Name(name.as_ref()), cause.into());
        Self::new(
            errno_of(&cause),
            format!("{name}: cannot {action}: {cause}"),
        )
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let errno = match &error.kind {
            kind if kind.is_out_of_memory() => Errno::ENOMEM,
            ErrorKind::Io { cause, .. } => errno_of(cause),
            ErrorKind::Cancelled => return Self::cancelled(),
            ErrorKind::Directory => Errno::EISDIR,
            ErrorKind::InUse | ErrorKind::Zoned(ZoneProblem::Locked) => Errno::EBUSY,
            ErrorKind::Changed => Errno::ESTALE,
            ErrorKind::Unsupported { .. } => Errno::EOPNOTSUPP,
            ErrorKind::TrailingBytes { .. } => Errno::EILSEQ,
            ErrorKind::Required(_) => Errno::ENODEV,
            ErrorKind::Exists
            | ErrorKind::Protected
            | ErrorKind::Symlink
            | ErrorKind::BlockDevice
            | ErrorKind::LooksLikeInput { .. }
            | ErrorKind::DeviceLooksLikeInput { .. }
            | ErrorKind::Zoned(ZoneProblem::HoldsData | ZoneProblem::LooksLikeInput { .. })
            | ErrorKind::Shards(Problem::OutputIsShard) => Errno::EEXIST,
            ErrorKind::NotRegular
            | ErrorKind::SameFile
            | ErrorKind::Level(..)
            | ErrorKind::CannotReadBack
            | ErrorKind::OutOfRange { .. }
            | ErrorKind::Profile { .. }
            | ErrorKind::Zoned(
                ZoneProblem::NotWhole
                | ZoneProblem::Conventional
                | ZoneProblem::NoNewFiles
                | ZoneProblem::Shard,
            )
            | ErrorKind::Shards(Problem::Shape | Problem::NoneNamed(_)) => Errno::EINVAL,
            ErrorKind::NotCompressed
            | ErrorKind::CutOff
            | ErrorKind::Damaged { .. }
            | ErrorKind::Shards(_) => Errno::EBADMSG,
            _ => Errno::EIO,
        };
        // The client's advice names the options of csdctl.
        let message = error.kind.to_string().replace("--force", "CSD_FORCE");
        let message = message.replace("--read-back", "CSD_READ_BACK");
        let message = message.replace("--memory", "CSD_OPT_MAX_WINDOW");
        Self::new(errno, format!("{}: {message}", Name(&error.file)))
    }
}

fn errno_of(cause: &io::Error) -> Errno {
    match (cause.raw_os_error(), cause.kind()) {
        (Some(errno), _) => Errno::from_raw(errno),
        (None, io::ErrorKind::OutOfMemory) => Errno::ENOMEM,
        (None, _) => Errno::EIO,
    }
}

/// Turns a panic into a failure, and keeps it off the caller's standard error. The hook affects no
/// other Rust code in the process, since this library has its own copy of the standard library.
pub(crate) fn catch<T>(work: impl FnOnce() -> T) -> Result<T, Failure> {
    static HOOK: Once = Once::new();
    let first = || PANIC.lock().unwrap_or_else(PoisonError::into_inner);
    HOOK.call_once(|| {
        panic::set_hook(Box::new(move |panic| {
            first().get_or_insert_with(|| panic.to_string().replace('\n', " "));
        }))
    });
    panic::catch_unwind(AssertUnwindSafe(work)).map_err(|_| {
        let why = first().take().unwrap_or_else(|| "panicked".into());
        Failure::new(Errno::ENOTRECOVERABLE, format!("libnvme-csd {why}"))
    })
}

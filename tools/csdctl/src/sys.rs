// SPDX-License-Identifier: MIT OR Apache-2.0
//! What takes `unsafe`: mainly, seeing the process as its parent started it.
//!
//! Before `main`, Rust's runtime ignores SIGPIPE, and opens `/dev/null` in place of a closed standard
//! stream. A job would then read nothing or write to nowhere, and report success.

use std::fs::File;
use std::mem::{self, MaybeUninit};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use nix::libc;
use nix::sys::signal::{SigHandler, Signal, signal};

static SIGPIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

#[used]
// SAFETY: the C library calls each entry of this section as a C function, which is what this is.
#[unsafe(link_section = ".init_array")]
static BEFORE_THE_RUNTIME: extern "C" fn() = before_the_runtime;

extern "C" fn before_the_runtime() {
    SIGPIPE_WAS_IGNORED.store(is_ignored(Signal::SIGPIPE), Relaxed);
    // Reads and writes on such a descriptor fail as on a closed one, and no file can take its number.
    let placeholder = || {
        File::options()
            .read(true)
            .custom_flags(libc::O_PATH)
            .open("/")
    };
    while let Some(file) = placeholder()
        .ok()
        .filter(|it| it.as_raw_fd() <= libc::STDERR_FILENO)
    {
        mem::forget(file);
    }
}

/// Whether the parent had this process ignore `signal`, as `nohup` does.
pub fn was_ignored(signal: Signal) -> bool {
    match signal {
        Signal::SIGPIPE => SIGPIPE_WAS_IGNORED.load(Relaxed),
        _ => is_ignored(signal),
    }
}

fn is_ignored(signal: Signal) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action, the call only writes to `action`, for which zeros are valid too.
    unsafe {
        libc::sigaction(signal as _, ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

/// Gives SIGPIPE its default action, which ends the process.
pub fn restore_sigpipe() {
    // SAFETY: this installs no handler, and the previous one is not used.
    let _ = unsafe { signal(Signal::SIGPIPE, SigHandler::SigDfl) };
}

/// A time in seconds since 1970, in the local time zone.
pub fn local_time(seconds: i64) -> Option<libc::tm> {
    let mut time = MaybeUninit::uninit();
    // SAFETY: both pointers are valid, and the result is null or points to the filled `time`. This
    // process never changes its environment, which the call reads.
    unsafe { libc::localtime_r(&(seconds as _), time.as_mut_ptr()).as_ref() }.copied()
}

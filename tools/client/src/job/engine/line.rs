// SPDX-License-Identifier: MIT OR Apache-2.0
//! The line in which jobs, in any process, wait for a device's local memory.
//!
//! A job that waits holds a lock on one byte of the node, at the offset that is its time of arrival.
//! No job allocates while an earlier byte is locked. A process that dies loses its lock, and that of
//! one that is stopped is soon too old to count.

use std::os::fd::AsFd;
use std::time::{Duration, SystemTime};

use nix::fcntl::{FcntlArg, fcntl};
use nix::libc::{self, c_int, c_short, off_t};

/// No job waits for longer than this.
pub(in crate::job) const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// Where one open node stands.
#[derive(Clone, Copy, Default)]
pub(super) enum Place {
    /// Behind all who wait.
    #[default]
    Last,
    Since(off_t),
    /// Before all who wait.
    First,
}

impl Place {
    pub(super) fn join(&mut self, node: impl AsFd) {
        if let Self::Last = self {
            let now = now();
            // Without the lock, others may overtake it, and that is all.
            let _ = fcntl(node, FcntlArg::F_OFD_SETLK(&bytes(libc::F_RDLCK, now, 1)));
            *self = Self::Since(now);
        }
    }

    pub(super) fn leave(&mut self, node: impl AsFd) {
        if !matches!(std::mem::take(self), Self::Last) {
            let _ = fcntl(node, FcntlArg::F_OFD_SETLK(&bytes(libc::F_UNLCK, 0, 0)));
        }
    }

    pub(super) fn is_behind_another(self, node: impl AsFd) -> bool {
        let now = now();
        let end = match self {
            Self::Last => now + 1,
            Self::Since(arrival) => arrival,
            Self::First => return false,
        };
        let start = now - LONGEST_WAIT.as_micros() as off_t;
        let mut lock = bytes(libc::F_WRLCK, start, end - start);
        start < end
            && fcntl(node, FcntlArg::F_OFD_GETLK(&mut lock)).is_ok()
            && c_int::from(lock.l_type) != libc::F_UNLCK
    }
}

fn now() -> off_t {
    let elapsed = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    elapsed.as_micros() as off_t
}

fn bytes(kind: c_int, start: off_t, length: off_t) -> libc::flock {
    libc::flock {
        l_type: kind as c_short,
        l_whence: libc::SEEK_SET as c_short,
        l_start: start,
        l_len: length,
        l_pid: 0,
    }
}

#[cfg(test)]
mod tests {
    use std::thread;
    use std::time::Duration;

    use nix::fcntl::{FcntlArg, fcntl};
    use nix::libc::F_RDLCK;

    use super::{Place, bytes, now};
    use crate::job::scratch::Scratch;

    #[test]
    fn places_are_served_in_order_of_arrival() {
        let scratch = Scratch::new();
        let [a, b, c] = [(); 3].map(|()| scratch.file("node", b""));
        let (mut first, mut second) = (Place::Last, Place::Last);
        first.join(&a);
        thread::sleep(Duration::from_millis(1));
        second.join(&b);
        assert!(!first.is_behind_another(&a) && second.is_behind_another(&b));
        first.leave(&a);
        assert!(!second.is_behind_another(&b) && Place::Last.is_behind_another(&c));
        drop(b);
        assert!(!Place::Last.is_behind_another(&c));
    }

    #[test]
    fn a_place_that_is_older_than_any_wait_holds_nobody_up() {
        let scratch = Scratch::new();
        let [stopped, new] = [(); 2].map(|()| scratch.file("node", b""));
        let lock = bytes(F_RDLCK, now() - 31_000_000, 1);
        fcntl(&stopped, FcntlArg::F_OFD_SETLK(&lock)).unwrap();
        assert!(!Place::Last.is_behind_another(&new));
    }
}

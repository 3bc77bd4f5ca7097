// SPDX-License-Identifier: MIT OR Apache-2.0
//! The queues in which jobs of all processes wait for a device.
//!
//! A job that waits holds a lock on one byte of the node, at its queue's offset plus its time of
//! arrival. No job allocates while an earlier byte is locked in the device's queue or in its user's.
//! A process that dies loses its lock. The lock of a stopped process soon becomes too old to count.

use std::fs::File;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::{Duration, SystemTime};
use std::{io, mem};

use nix::fcntl::{FcntlArg, fcntl};
use nix::libc::{self, c_int, c_short, off_t};
use nix::unistd::geteuid;

use crate::report::Reason;

/// No job waits for longer than this in a queue that does not move.
pub(crate) const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// A time of arrival, in microseconds, has this many bits. The rest of an offset numbers the queue.
const TIME_BITS: u32 = 52;
/// Users whose IDs differ by a multiple of this share a queue, which only makes them wait longer.
const USER_QUEUES: off_t = off_t::MAX >> TIME_BITS;

/// What a job waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WaitQueue {
    /// Local memory, which anyone may hold.
    Device,
    /// Room within the driver's limits on this user, which only that user's jobs can make.
    User(u32),
}

/// One job that waits for one device.
pub(crate) struct Waiter {
    /// Open only for reading, so that it does not count against the user's open nodes.
    node: File,
    user: u32,
    arrival: off_t,
    /// The lock that had been in the user's queue the longest, at the last look.
    oldest: Option<off_t>,
}

impl WaitQueue {
    /// The queue for a job that was refused for `reason`, if waiting can help.
    pub(crate) fn after(reason: &Reason) -> Option<Self> {
        match reason {
            Reason::MemoryFull { .. } => Some(Self::Device),
            Reason::UserLimit { .. } => Some(Self::User(geteuid().as_raw())),
            _ => None,
        }
    }

    /// A queue in which a job waits that a newcomer may not overtake.
    pub(super) fn occupied(node: impl AsFd) -> Option<Self> {
        Self::ahead_of(node, geteuid().as_raw(), now() + 1)
    }

    /// Why a job in this queue cannot go on.
    pub(crate) fn reason(self, node: &Path) -> Reason {
        let node = node.to_owned();
        match self {
            Self::Device => Reason::MemoryFull { node },
            Self::User(_) => Reason::UserLimit { node },
        }
    }

    /// The user's queue comes first: a job that is behind in it has no use for free memory yet.
    fn ahead_of(node: impl AsFd, user: u32, arrival: off_t) -> Option<Self> {
        let mut queues = [Self::User(user), Self::Device].into_iter();
        queues.find(|queue| queue.oldest_before(&node, arrival).is_some())
    }

    /// The lock of another job that came before `arrival`. Linux gives the one that was taken first.
    fn oldest_before(self, node: impl AsFd, arrival: off_t) -> Option<off_t> {
        let start = now() - LONGEST_WAIT.as_micros() as off_t;
        let mut lock = bytes(libc::F_WRLCK, self.offset() + start, arrival - start);
        let is_found = start < arrival
            && fcntl(&node, FcntlArg::F_OFD_GETLK(&mut lock)).is_ok()
            && c_int::from(lock.l_type) != libc::F_UNLCK;
        is_found.then_some(lock.l_start)
    }

    fn offset(self) -> off_t {
        match self {
            Self::Device => 0,
            Self::User(user) => (1 + off_t::from(user) % USER_QUEUES) << TIME_BITS,
        }
    }
}

impl Waiter {
    /// Arrives now, in no queue yet.
    pub(crate) fn new(node: &Path) -> io::Result<Self> {
        Ok(Self {
            node: File::open(node)?,
            user: geteuid().as_raw(),
            arrival: now(),
            oldest: None,
        })
    }

    /// Joins `queue` and no other, by its first time of arrival.
    pub(crate) fn join(&self, queue: WaitQueue) {
        let at = queue.offset() + self.arrival;
        for lock in [
            bytes(libc::F_RDLCK, at, 1),
            bytes(libc::F_UNLCK, 0, at),
            bytes(libc::F_UNLCK, at + 1, 0),
        ] {
            // Without the lock, others may overtake it, and that is all.
            let _ = fcntl(&self.node, FcntlArg::F_OFD_SETLK(&lock));
        }
    }

    /// Whether a job has left the user's queue since the last call. A waiter that would soon be too old
    /// to count then arrives anew, at its next [`Self::join`].
    pub(crate) fn has_queue_moved(&mut self) -> bool {
        let oldest = WaitQueue::User(self.user).oldest_before(&self.node, now() + 1);
        let has_moved = mem::replace(&mut self.oldest, oldest).is_some_and(|it| Some(it) != oldest);
        if has_moved && now() - self.arrival > LONGEST_WAIT.as_micros() as off_t * 2 / 3 {
            self.arrival = now();
        }
        has_moved
    }

    /// The queue in which an earlier job waits; `None` once this one is at the front.
    pub(crate) fn behind(&self) -> Option<WaitQueue> {
        WaitQueue::ahead_of(&self.node, self.user, self.arrival)
    }
}

fn now() -> off_t {
    let elapsed = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    elapsed.as_micros() as off_t
}

/// A `length` of 0 reaches to the end.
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
    use super::{WaitQueue, Waiter, now};
    use crate::io::Scratch;

    /// A waiter of each user, in that order of arrival.
    fn waiters<const N: usize>(scratch: &Scratch, users: [u32; N]) -> [Waiter; N] {
        let mut arrival = now();
        users.map(|user| {
            arrival += 1;
            Waiter {
                node: scratch.file("node", b"").inner().try_clone().unwrap(),
                user,
                arrival,
                oldest: None,
            }
        })
    }

    #[test]
    fn waiters_are_served_in_order_of_arrival() {
        let scratch = Scratch::new();
        let [first, second, third] = waiters(&scratch, [1, 2, 3]);
        second.join(WaitQueue::Device);
        first.join(WaitQueue::Device);
        assert_eq!(
            [first.behind(), second.behind()],
            [None, Some(WaitQueue::Device)]
        );
        drop(first);
        assert_eq!(
            [second.behind(), third.behind()],
            [None, Some(WaitQueue::Device)]
        );
        drop(second);
        assert_eq!(third.behind(), None);
    }

    #[test]
    fn a_user_s_queue_holds_up_only_that_user() {
        let scratch = Scratch::new();
        let [first, same, other] = waiters(&scratch, [u32::MAX, u32::MAX, 0]);
        let own = WaitQueue::User(u32::MAX);
        first.join(WaitQueue::Device);
        first.join(own);
        assert_eq!([same.behind(), other.behind()], [Some(own), None]);
        first.join(WaitQueue::Device);
        assert_eq!(
            [same.behind(), other.behind()],
            [Some(WaitQueue::Device); 2]
        );
    }

    #[test]
    fn a_queue_moves_when_its_head_leaves_and_an_old_waiter_is_then_renewed() {
        let scratch = Scratch::new();
        let [mut first, mut second, mut third] = waiters(&scratch, [1; 3]);
        first.arrival -= 26_000_000;
        second.arrival -= 25_000_000;
        third.arrival -= 1_000_000;
        first.join(WaitQueue::User(1));
        second.join(WaitQueue::User(1));
        assert!(!second.has_queue_moved());
        third.join(WaitQueue::User(1));
        assert!(!second.has_queue_moved());
        drop(first);
        assert!(second.has_queue_moved() && !second.has_queue_moved());
        assert!(second.arrival > third.arrival);
    }

    #[test]
    fn a_waiter_that_is_older_than_any_wait_holds_nobody_up() {
        let scratch = Scratch::new();
        let [mut stopped, new] = waiters(&scratch, [1, 1]);
        stopped.arrival -= 31_000_000;
        stopped.join(WaitQueue::Device);
        assert_eq!(new.behind(), None);
    }
}

// SPDX-License-Identifier: MIT OR Apache-2.0
//! A limit on the bytes that jobs move in a second.

use std::num::NonZero;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Unused time is kept for this long, so that late wake-ups do not lower the rate.
const SLACK: Duration = Duration::from_millis(50);

/// A limit on the bytes that jobs read in a second, and the same limit on those that they write.
/// Clones share it, so it holds for the sum of all jobs that have it.
#[derive(Clone, Debug)]
pub struct Rate {
    bytes_per_second: NonZero<u64>,
    /// For each [`Direction`], when its transfers so far will have used up their time.
    busy_until: Arc<Mutex<Option<[Instant; 2]>>>,
}

#[derive(Clone, Copy)]
pub(crate) enum Direction {
    Read,
    Write,
}

impl Rate {
    /// Its time starts with the first transfer.
    pub fn new(bytes_per_second: NonZero<u64>) -> Self {
        Self {
            bytes_per_second,
            busy_until: Arc::default(),
        }
    }

    pub(crate) fn bytes_per_second(&self) -> u64 {
        self.bytes_per_second.get()
    }

    /// Gives the moment at which a transfer may start. That is after the time that its own bytes
    /// take, so the total is within the limit at every moment, even for a job of one chunk.
    pub(crate) fn reserve(&self, direction: Direction, bytes: usize, now: Instant) -> Instant {
        let takes = Duration::from_secs_f64(bytes as f64 / self.bytes_per_second() as f64);
        let mut busy_until = self.busy_until.lock();
        let busy_until = &mut busy_until.get_or_insert([now; 2])[direction as usize];
        *busy_until = (*busy_until + takes).max(now.checked_sub(SLACK).unwrap_or(now));
        *busy_until
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use super::Direction::{Read, Write};
    use super::Rate;

    #[test]
    fn transfers_wait_their_turn_and_a_pause_saves_little_up() {
        let (rate, start) = (Rate::new(1000.try_into().unwrap()), Instant::now());
        let reserve = |direction, bytes, milliseconds| {
            let now = start + Duration::from_millis(milliseconds);
            (rate.clone().reserve(direction, bytes, now) - start).as_millis()
        };
        assert_eq!(reserve(Read, 2000, 0), 2000);
        assert_eq!(reserve(Read, 1000, 0), 3000);
        assert_eq!(reserve(Write, 2000, 2000), 2000);
        assert_eq!(reserve(Read, 1000, 60_000), 59_950);
        assert_eq!(reserve(Read, 1000, 60_000), 60_950);
    }
}

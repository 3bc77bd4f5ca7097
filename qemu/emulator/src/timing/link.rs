// SPDX-License-Identifier: MIT OR Apache-2.0

//! Computes when transfers on a full-duplex link end. The caller supplies the current time.

use std::time::Instant;

use super::Rate;
use crate::buffer::Direction;

pub(super) struct Link {
    rate: Rate,
    /// When the last transfer booked in each direction ends.
    inward: Option<Instant>,
    outward: Option<Instant>,
}

impl Link {
    pub(super) fn new(rate: Rate) -> Self {
        Self {
            rate,
            inward: None,
            outward: None,
        }
    }

    /// Puts a transfer behind those in its direction, and says when it ends.
    pub(super) fn book(&mut self, now: Instant, direction: Direction, bytes: usize) -> Instant {
        let busy_until = match direction {
            Direction::FromHost => &mut self.inward,
            Direction::ToHost => &mut self.outward,
        };
        let start = busy_until.map_or(now, |end| end.max(now));
        *busy_until.insert(start + self.rate.time_for(bytes))
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use super::Link;
    use crate::buffer::Direction::{FromHost, ToHost};
    use crate::timing::tests::rate;

    #[test]
    fn transfers_share_a_direction_and_idle_time_is_not_saved_up() {
        let origin = Instant::now();
        let at = |seconds| origin + Duration::from_secs(seconds);
        let mut link = Link::new(rate(100));
        assert_eq!(link.book(at(0), FromHost, 300), at(3));
        assert_eq!(link.book(at(1), FromHost, 200), at(5));
        assert_eq!(link.book(at(1), ToHost, 100), at(2));
        assert_eq!(link.book(at(60), FromHost, 100), at(61));
    }
}

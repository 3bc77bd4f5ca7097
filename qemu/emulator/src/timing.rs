// SPDX-License-Identifier: MIT OR Apache-2.0

//! Makes a device as slow as the drive that it stands for.
//!
//! The work itself runs at full speed, and only its completion is delayed. A device with no limits
//! reads no clock, takes no lock and has no thread for this.

mod link;
mod timer;

use std::num::NonZeroU64;
use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{io, thread};

use crate::buffer::Direction;
use crate::sync::lock;

use link::Link;
use timer::Timer;

/// How soon an engine that waits notices that its command is no longer wanted.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Bytes a second.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate(pub NonZeroU64);

impl Rate {
    /// Rounded up, so that many small amounts cannot beat the rate.
    fn time_for(self, bytes: usize) -> Duration {
        let nanos = (bytes as u128 * 1_000_000_000).div_ceil(self.0.get().into());
        Duration::from_nanos(nanos.try_into().unwrap_or(u64::MAX))
    }
}

/// A device's limits. The default is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Timing {
    /// The throughput of each engine.
    pub engine_rate: Option<Rate>,
    /// For all the data of I/O commands, in each direction.
    pub link_rate: Option<Rate>,
    /// Added to each I/O command.
    pub latency: Duration,
}

/// Holds a device to its [`Timing`].
pub(crate) struct Pace {
    engine_rate: Option<Rate>,
    link: Option<Mutex<Link>>,
    latency: Duration,
    timer: Option<Timer>,
}

impl Pace {
    pub(crate) fn new(timing: Timing) -> io::Result<Self> {
        let delays = timing.link_rate.is_some() || !timing.latency.is_zero();
        Ok(Self {
            engine_rate: timing.engine_rate,
            link: timing.link_rate.map(|rate| Link::new(rate).into()),
            latency: timing.latency,
            timer: delays.then(Timer::spawn).transpose()?,
        })
    }

    /// Times a program run that starts now, if engines have a rate.
    pub(crate) fn start_run(&self) -> Option<PacedRun> {
        self.engine_rate.map(|rate| PacedRun {
            rate,
            start: Instant::now(),
        })
    }

    /// Returns when a transfer of `bytes` that starts now will end, if the link's rate is limited.
    pub(crate) fn cross_link(&self, direction: Direction, bytes: usize) -> Option<Instant> {
        let link = self.link.as_ref()?;
        Some(lock(link).book(Instant::now(), direction, bytes))
    }

    /// Calls `complete` one latency after both now and `arrival`, without holding up this thread.
    pub(crate) fn deliver(
        &self,
        arrival: Option<Instant>,
        complete: impl FnOnce() + Send + 'static,
    ) {
        match &self.timer {
            Some(timer) if arrival.is_some() || !self.latency.is_zero() => {
                let now = Instant::now();
                let done = arrival.map_or(now, |arrival| arrival.max(now));
                timer.at(done + self.latency, complete);
            }
            _ => complete(),
        }
    }
}

/// A run on an engine that has a rate.
pub(crate) struct PacedRun {
    rate: Rate,
    start: Instant,
}

impl PacedRun {
    /// Sleeps until the run has lasted as long as `bytes` take, or is abandoned.
    pub(crate) fn finish(self, bytes: usize, is_abandoned: impl Fn() -> bool) {
        let time = self.rate.time_for(bytes);
        while let Some(left) = time.checked_sub(self.start.elapsed())
            && !is_abandoned()
        {
            thread::sleep(left.min(POLL_INTERVAL));
        }
    }
}

/// The bytes that a run counts for, from the lengths of its ranges and of its output.
///
/// Vendors rate compressors and decompressors alike by the uncompressed side, which is the larger.
/// A program with more ranges than an input and an output works through them all.
pub(crate) fn run_bytes(ranges: &[usize], output: usize) -> usize {
    match ranges {
        [input] | [input, _] => output.max(*input),
        all => all.iter().sum(),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::{Pace, Rate, Timing, run_bytes};

    pub(super) fn rate(bytes: u64) -> Rate {
        Rate(bytes.try_into().unwrap())
    }

    #[test]
    fn time_is_rounded_up_and_never_overflows() {
        assert_eq!(rate(4000).time_for(1000), Duration::from_millis(250));
        assert_eq!(rate(1 << 40).time_for(1), Duration::from_nanos(1));
        assert_eq!(rate(1).time_for(usize::MAX), Duration::from_nanos(u64::MAX));
    }

    #[test]
    fn a_run_counts_its_uncompressed_side_or_all_of_its_columns() {
        assert_eq!(run_bytes(&[1000, 1100], 200), 1000);
        assert_eq!(run_bytes(&[200, 4000], 1000), 1000);
        assert_eq!(run_bytes(&[1000], 0), 1000);
        assert_eq!(run_bytes(&[100, 100, 100], 100), 300);
        assert_eq!(run_bytes(&[], 0), 0);
    }

    #[test]
    fn a_device_with_no_limits_has_nothing_to_wait_on() {
        let pace = Pace::new(Timing::default()).unwrap();
        assert!(pace.timer.is_none() && pace.link.is_none() && pace.start_run().is_none());
    }

    #[test]
    fn an_engine_stops_waiting_for_a_run_that_was_abandoned() {
        let timing = Timing {
            engine_rate: Some(rate(1)),
            ..Timing::default()
        };
        let run = Pace::new(timing).unwrap().start_run().unwrap();
        let asked = std::cell::Cell::new(0);
        // The run would take a minute. It is abandoned when the engine asks for the second time.
        run.finish(60, || asked.replace(asked.get() + 1) > 0);
        assert_eq!(asked.get(), 2);
    }
}

// SPDX-License-Identifier: MIT OR Apache-2.0
//! Keeps the queues of a job's devices equally long in time.
//!
//! Units end in order, so a device with a longer queue leaves the others idle, and at the job's end
//! it finishes alone. So a device holds no more units than it does in the time that the shortest
//! full queue takes, or that the rest of the job takes.

use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// One to compute and one to move data. A device's rate counts once it has done as many.
const PIPELINE: u32 = 2;

type Loads = HashMap<PathBuf, Load>;

#[derive(Default)]
pub(super) struct Shares(Mutex<Loads>);

#[derive(Default)]
struct Load {
    lanes: u32,
    held: u32,
    done: u64,
    /// The time in which it had work, and where that ends so far.
    active: Duration,
    active_until: Option<Instant>,
}

/// A lane's part in the load of its device.
pub(super) struct Seat<'a> {
    shares: &'a Shares,
    node: Option<PathBuf>,
    holds: bool,
}

impl Shares {
    pub(super) fn seat(&self) -> Seat<'_> {
        Seat {
            shares: self,
            node: None,
            holds: false,
        }
    }

    fn lock(&self) -> MutexGuard<'_, Loads> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Seat<'_> {
    /// Says whether the lane, which is now on `node`, may take one of about `left` units.
    pub(super) fn take(&mut self, node: Option<&Path>, left: u64) -> bool {
        let mut loads = self.shares.lock();
        self.leave(&mut loads);
        let Some(node) = node else {
            return true;
        };
        loads.entry(node.to_owned()).or_default().lanes += 1;
        // With none left, its turn ends the job.
        self.holds = left == 0 || has_room(&loads, &loads[node], left);
        let load = loads.entry(node.to_owned()).or_default();
        load.held += u32::from(self.holds);
        self.node = Some(node.to_owned());
        self.holds
    }

    /// Notes that the unit is done, and when the device worked on it.
    pub(super) fn finish(&mut self, work: Range<Instant>) {
        let mut loads = self.shares.lock();
        if let Some(load) = self.node.as_ref().and_then(|node| loads.get_mut(node)) {
            let start = load.active_until.unwrap_or(work.start).max(work.start);
            load.active += work.end.saturating_duration_since(start);
            load.active_until = Some(work.end.max(start));
            load.done += 1;
            load.held -= u32::from(std::mem::take(&mut self.holds));
        }
    }

    fn leave(&mut self, loads: &mut Loads) {
        if let Some(load) = self.node.take().and_then(|node| loads.get_mut(&node)) {
            load.lanes -= 1;
            load.held -= u32::from(std::mem::take(&mut self.holds));
        }
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        self.leave(&mut self.shares.lock());
    }
}

impl Load {
    /// Units a second.
    fn rate(&self) -> Option<f64> {
        let is_known = self.lanes > 0 && self.done >= PIPELINE.into() && !self.active.is_zero();
        is_known.then(|| self.done as f64 / self.active.as_secs_f64())
    }
}

/// An idle device always has room, so the job ends whatever the others do.
fn has_room(loads: &Loads, own: &Load, left: u64) -> bool {
    let Some(rate) = own.rate().filter(|_| own.held > 0) else {
        return true;
    };
    let rated = || loads.values().filter_map(|load| Some((load, load.rate()?)));
    let unfinished = left as f64 + rated().map(|(load, _)| f64::from(load.held)).sum::<f64>();
    let rest = unfinished / rated().map(|(_, rate)| rate).sum::<f64>();
    let queues = rated().map(|(load, rate)| f64::from(load.lanes) / rate);
    let shortest = queues.fold(f64::INFINITY, f64::min);
    let queue = (f64::from(own.held) + 0.5) / rate;
    queue < rest && (queue < shortest || own.held < PIPELINE)
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::time::{Duration, Instant};

    use super::{Load, Loads, Shares, has_room};

    /// How many of `left` units the first device takes at once. Each has that many lanes, and has
    /// done two units in that many milliseconds.
    fn taken(devices: &[(u32, u64)], left: u64) -> u32 {
        let refused = |&held: &u32| {
            let load = |(index, &(lanes, time)): (usize, _)| {
                let load = Load {
                    lanes,
                    held: if index == 0 { held } else { 0 },
                    done: 2,
                    active: Duration::from_millis(time),
                    active_until: None,
                };
                (index.to_string().into(), load)
            };
            let loads: Loads = devices.iter().enumerate().map(load).collect();
            !has_room(&loads, &loads[Path::new("0")], left - u64::from(held))
        };
        (0..).find(refused).unwrap()
    }

    #[test]
    fn overlapping_work_counts_once_and_a_lane_takes_its_part_with_it() {
        let (shares, start) = (Shares::default(), Instant::now());
        let (a, b) = (Path::new("a"), Path::new("b"));
        let at = |seconds| start + Duration::from_secs(seconds);
        let [mut first, mut second] = [shares.seat(), shares.seat()];
        for (from, to) in [(0, 3), (1, 4), (6, 8)] {
            assert!(first.take(Some(a), 9));
            first.finish(at(from)..at(to));
        }
        assert_eq!(shares.lock()[a].rate(), Some(0.5));
        assert!(second.take(Some(a), 9) && first.take(Some(b), 9));
        drop(second);
        let counts = [a, b].map(|node| shares.lock().get(node).map(|load| (load.lanes, load.held)));
        assert_eq!(counts, [Some((0, 0)), Some((1, 1))]);
    }

    #[test]
    fn a_queue_is_no_longer_in_time_than_the_shortest() {
        assert_eq!(taken(&[(8, 400), (3, 420), (5, 400)], 99), 3);
        assert_eq!(taken(&[(8, 200), (3, 400)], 99), 6);
        assert_eq!(taken(&[(8, 4000), (3, 400)], 99), 2);
    }

    #[test]
    fn the_last_units_are_shared_by_rate() {
        assert_eq!(taken(&[(8, 400), (8, 390), (8, 420)], 6), 2);
        assert_eq!(taken(&[(8, 100), (8, 300)], 8), 6);
        assert_eq!(taken(&[(8, 4000), (8, 100)], 8), 1);
    }

    #[test]
    fn a_lone_device_is_not_held_back() {
        assert_eq!(taken(&[(8, 400)], 8), 8);
    }
}

// SPDX-License-Identifier: MIT OR Apache-2.0
//! Queue depth: how many workers, and so how many chunks in flight, each device has.
//!
//! Depth is proportional to each device's throughput, so that a chunk takes equally long on all of
//! them. Chunks end in order, so a device with a longer queue would leave the others waiting.

use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// The weight that older chunks keep in a device's throughput each time a chunk ends.
const DECAY: f64 = 63.0 / 64.0;
/// One chunk computes while another moves data.
pub(super) const MIN_DEPTH: usize = 2;
/// Time in the queue counts toward the driver's time-out for a command, which is 30 s by default.
const MAX_QUEUE_SECONDS: f64 = 10.0;
/// A device that was too slow for even one worker gets one again after this long.
const RETRY_AFTER: Duration = Duration::from_secs(20);

#[derive(Default)]
pub(super) struct Depths(HashMap<PathBuf, Queue>);

#[derive(Default)]
struct Queue {
    /// Its workers, with those that are still starting.
    depth: usize,
    max_depth: usize,
    /// The depth that it can use. That rises with each chunk, but if there are other devices, only
    /// with one that took no longer than its `first`, which had the shortest queue.
    useful_depth: usize,
    first: Option<Duration>,
    /// Decaying sums of the chunks that it has done, and of the time in which it had work.
    chunks: f64,
    seconds: f64,
    busy_until: Option<Instant>,
}

/// What follows a chunk.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Change {
    None,
    /// Start a worker on this device. It is already counted.
    Grow(PathBuf),
    /// The worker should stop.
    Shrink,
}

impl Depths {
    pub(super) fn total(&self) -> u64 {
        self.0.values().map(|queue| queue.depth as u64).sum()
    }

    /// Counts more workers on a device.
    pub(super) fn add(&mut self, node: &Path, workers: usize, max_depth: usize) {
        let queue = self.queue(node);
        (queue.depth, queue.max_depth) = (queue.depth + workers, max_depth);
        queue.useful_depth = queue.useful_depth.max(queue.depth).min(max_depth);
    }

    /// Counts one fewer. If the device had no room for it, the depth will not rise again.
    pub(super) fn remove(&mut self, node: &Path, had_room: bool) {
        let queue = self.queue(node);
        queue.depth -= 1;
        if !had_room {
            queue.max_depth = queue.depth;
        }
    }

    /// Notes when a device worked on a chunk of this weight. About `left` chunks have not been started.
    pub(super) fn after_chunk(
        &mut self,
        node: &Path,
        work: Range<Instant>,
        weight: f64,
        left: u64,
    ) -> Change {
        let (is_alone, time) = (self.0.len() == 1, work.end - work.start);
        let queue = self.queue(node);
        if is_alone || 4 * time <= 5 * *queue.first.get_or_insert(time) {
            queue.useful_depth = queue.max_depth.min(queue.useful_depth + 1);
        }
        let start = queue.busy_until.unwrap_or(work.start).max(work.start);
        queue.seconds = queue.seconds * DECAY + (work.end - start).as_secs_f64();
        queue.chunks = queue.chunks * DECAY + weight;
        queue.busy_until = Some(work.end.max(start));

        let (depth, target) = (queue.depth as f64, self.target(node, left));
        // The gap between the two bounds keeps workers from starting and stopping in turn.
        let grows = depth + 0.75 <= target;
        if depth - 0.5 > target && left > 0 {
            return Change::Shrink;
        }
        let is_due = |queue: &Queue| {
            let is_stale = queue
                .busy_until
                .is_some_and(|end| work.end > end + RETRY_AFTER);
            queue.depth == 0 && queue.max_depth > 0 && is_stale
        };
        let mut queues = self.0.iter_mut().filter(|_| left > 1);
        let Some((node, queue)) = queues.find(|(it, queue)| grows && *it == node || is_due(queue))
        else {
            return Change::None;
        };
        if queue.depth == 0 {
            (queue.chunks, queue.seconds, queue.first) = (0.0, 0.0, None);
        }
        queue.depth += 1;
        Change::Grow(node.clone())
    }

    fn target(&self, node: &Path, left: u64) -> f64 {
        let own = &self.0[node];
        let mut target = own.useful_depth.min(own.max_depth) as f64;
        let Some((least, most)) = own.throughput() else {
            return target;
        };
        let mut shares = 0.0;
        for (other, (low, high)) in self
            .0
            .values()
            .filter_map(|it| Some((it, it.throughput()?)))
        {
            // Two devices count as equally fast for as long as their measurements allow that.
            let ratio = 1.0_f64.clamp(least / high, most / low);
            target = target.min(ratio * other.useful_depth.max(MIN_DEPTH) as f64);
            shares += 1.0 / ratio;
        }
        // Near the end, no queue may last longer than the rest of the job does.
        let unfinished = (left + self.total() - 1) as f64;
        let in_time = (least * MAX_QUEUE_SECONDS).max(MIN_DEPTH as f64);
        target.min(unfinished / shares).min(in_time)
    }

    fn queue(&mut self, node: &Path) -> &mut Queue {
        self.0.entry(node.to_owned()).or_default()
    }
}

impl Queue {
    /// Bounds on the chunks that it does in a second. Those in its queue may be anywhere from not
    /// begun to nearly done. `None` until it has done one, and while it has no worker.
    fn throughput(&self) -> Option<(f64, f64)> {
        let is_known = self.depth > 0 && self.chunks > 0.0 && self.seconds > 0.0;
        let rate = |queued: usize| (self.chunks + queued as f64) / self.seconds;
        is_known.then(|| (rate(0), rate(self.depth - 1)))
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::time::{Duration, Instant};

    use super::{Change, Depths};

    /// The depths, of at most 8, after this many seconds on devices that each finish a chunk every
    /// so many milliseconds, while `left` chunks stay left.
    fn depths<const N: usize>(periods: [u64; N], left: u64, seconds: u64) -> [usize; N] {
        let (mut depths, start) = (Depths::default(), Instant::now());
        let nodes: [_; N] = std::array::from_fn(|index| Path::new(["a", "b", "c"][index]));
        nodes.iter().for_each(|node| depths.add(node, 2, 8));
        for now in (10..=seconds * 1000).step_by(10) {
            for (node, period) in nodes.into_iter().zip(periods) {
                if depths.queue(node).depth > 0 && now % period == 0 {
                    let [since, end] =
                        [now - period, now].map(|ms| start + Duration::from_millis(ms));
                    if depths.after_chunk(node, since..end, 1.0, left) == Change::Shrink {
                        depths.remove(node, true);
                    }
                }
            }
        }
        nodes.map(|node| depths.queue(node).depth)
    }

    #[test]
    fn depth_is_proportional_to_throughput() {
        assert_eq!(depths([100, 100], 999, 30), [8, 8]);
        assert_eq!(depths([200, 100, 400], 999, 30), [4, 8, 2]);
    }

    #[test]
    fn a_far_slower_device_loses_its_workers_and_is_tried_again_later() {
        assert_eq!(depths([50, 2000], 999, 23), [8, 0]);
        assert_eq!(depths([50, 2000], 999, 25), [8, 1]);
    }

    #[test]
    fn no_queue_outlasts_the_job_or_comes_near_the_time_out() {
        assert_eq!(depths([100, 800], 999, 30), [8, 1]);
        assert_eq!(depths([100, 800], 1, 10), [2, 0]);
        assert_eq!(depths([2000], 999, 60), [5]);
        assert_eq!(depths([20_000], 999, 200), [2]);
    }
}

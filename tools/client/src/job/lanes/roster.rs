// SPDX-License-Identifier: MIT OR Apache-2.0
//! How many lanes each device gets.
//!
//! Lanes take units as they become free, so a quick device does more than a slow one. But units end
//! in order, and a slow device with many of them would hold up all the rest. So a device starts with
//! few lanes and earns one more with each unit, and a lane rests after a unit that was slow.
//!
//! A unit also takes long if it queues behind the job's other units. That is no reason to rest, so a
//! slow device is one whose units both take long and end seldom. But it earns no lane while there are
//! other devices, since a long queue on one leaves them waiting for their turn.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// A device is slow if it takes this many times as long for a unit as the quickest.
const SLOW: u32 = 2;
/// A lane of a slow device rests this many times as long as it may have held up the others.
const REST: u32 = 16;
const LONGEST_REST: Duration = Duration::from_secs(20);
/// Units end in bursts, so the mean of their spacing is over about this many.
const SPACINGS: u32 = 16;

pub(super) struct Roster {
    /// How many more lanes the job could use.
    vacancies: u64,
    teams: Vec<Team>,
}

/// The lanes of one device.
struct Team {
    node: PathBuf,
    /// All that were ever started, so that one which found no room is not tried again and again.
    lanes: usize,
    depth: usize,
    /// The time for its first unit, which had the shortest queue.
    first: Option<Duration>,
    /// A running mean of the time for a unit.
    pace: Option<Duration>,
    /// The same for the time from one unit's end to the next's, and how many it is over.
    spacing: (Duration, u32),
    last_unit: Option<Instant>,
    rests_until: Option<Instant>,
}

/// What a lane does after a unit.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Next {
    GoOn,
    /// Start another lane on its device.
    Grow,
    Rest(Duration),
}

impl Roster {
    pub(super) fn new(max_lanes: u64) -> Self {
        Self {
            vacancies: max_lanes,
            teams: Vec::new(),
        }
    }

    pub(super) fn vacancies(&self) -> u64 {
        self.vacancies
    }

    /// The time that a unit has lately taken, if the job has only one device.
    pub(super) fn pace_alone(&self) -> Option<Duration> {
        match &self.teams[..] {
            [team] => team.pace,
            _ => None,
        }
    }

    /// Adds a device that takes at most `depth` lanes, and gives how many of `wanted` to start.
    pub(super) fn enlist(&mut self, node: &Path, depth: usize, wanted: usize) -> usize {
        let lanes = self.vacancies.min(wanted.min(depth) as u64);
        self.vacancies -= lanes;
        self.teams.push(Team {
            node: node.to_owned(),
            lanes: lanes as usize,
            depth,
            first: None,
            pace: None,
            spacing: (Duration::ZERO, 0),
            last_unit: None,
            rests_until: None,
        });
        lanes as usize
    }

    /// Notes a unit that ended `now`, and that took `busy` apart from waiting for other units.
    pub(super) fn after_unit(&mut self, node: &Path, busy: Duration, now: Instant) -> Next {
        let Some(index) = self.teams.iter().position(|team| team.node == node) else {
            return Next::GoOn;
        };
        let (pace, spacing) = self.teams[index].note(busy, now);
        // The pace of a device that rests or has left is old news, and so some lane always works.
        let is_rival = |team: &&Team| {
            let is_at_work = team.last_unit.is_some_and(|end| now <= end + 2 * busy);
            let does_more = SLOW * team.spacing.0 < spacing;
            does_more && is_at_work && team.rests_until < Some(now)
        };
        let rivals = self.teams.iter().filter(is_rival);
        let quickest = rivals.filter_map(|team| team.pace).min();
        let is_alone = self.teams.len() == 1;
        let team = &mut self.teams[index];
        let has_queued = 4 * busy > 5 * *team.first.get_or_insert(busy);
        if let Some(excess) = quickest.and_then(|other| pace.min(busy).checked_sub(SLOW * other)) {
            let rest = LONGEST_REST.min(REST * excess);
            team.rests_until = team.rests_until.max(Some(now + rest));
            return Next::Rest(rest);
        }
        if team.lanes >= team.depth || self.vacancies == 0 || has_queued && !is_alone {
            return Next::GoOn;
        }
        team.lanes += 1;
        self.vacancies -= 1;
        Next::Grow
    }
}

impl Team {
    /// Counts a unit, and gives the new pace and spacing.
    fn note(&mut self, busy: Duration, now: Instant) -> (Duration, Duration) {
        let pace = self.pace.map_or(busy, |pace| (3 * pace + busy) / 4);
        let gap = self.last_unit.map_or(busy, |last| busy.min(now - last));
        let earlier = self.spacing.1.min(SPACINGS - 1);
        self.spacing = (
            (earlier * self.spacing.0 + gap) / (earlier + 1),
            earlier + 1,
        );
        (self.pace, self.last_unit) = (Some(pace), Some(now));
        (pace, self.spacing.0)
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::time::{Duration, Instant};

    use super::{Next, Roster};

    fn unit(roster: &mut Roster, node: &str, milliseconds: u64, now: Instant) -> Next {
        roster.after_unit(Path::new(node), Duration::from_millis(milliseconds), now)
    }

    fn two_devices(max_lanes: u64) -> Roster {
        let mut roster = Roster::new(max_lanes);
        assert_eq!(roster.enlist(Path::new("a"), 4, 2), 2);
        assert_eq!(roster.enlist(Path::new("b"), 3, 2), 2);
        roster
    }

    #[test]
    fn lanes_grow_to_the_device_s_depth_and_to_what_the_job_can_use() {
        let (mut roster, now) = (two_devices(6), Instant::now());
        let steps = ["b", "b", "a", "a"].map(|node| unit(&mut roster, node, 10, now));
        assert_eq!(steps, [Next::Grow, Next::GoOn, Next::Grow, Next::GoOn]);
        assert_eq!(roster.enlist(Path::new("c"), 4, 2), 0);
    }

    #[test]
    fn a_queue_grows_only_on_a_job_s_one_device() {
        let (mut roster, now) = (Roster::new(20), Instant::now());
        roster.enlist(Path::new("a"), 8, 2);
        let steps = [10, 20].map(|time| unit(&mut roster, "a", time, now));
        assert_eq!(steps, [Next::Grow, Next::Grow]);
        roster.enlist(Path::new("b"), 8, 2);
        let steps = [20, 12].map(|time| unit(&mut roster, "a", time, now));
        assert_eq!(steps, [Next::GoOn, Next::Grow]);
    }

    #[test]
    fn a_slow_device_rests_and_one_slow_unit_is_forgiven() {
        let (mut roster, now) = (two_devices(4), Instant::now());
        assert_eq!(unit(&mut roster, "a", 10, now), Next::GoOn);
        let rest = Next::Rest(Duration::from_millis(16 * 80));
        assert_eq!(unit(&mut roster, "b", 100, now), rest);

        let mut roster = two_devices(4);
        let steps = [("a", 10), ("b", 10), ("b", 40)];
        let steps = steps.map(|(node, time)| unit(&mut roster, node, time, now));
        assert_eq!(steps, [Next::GoOn, Next::GoOn, Next::GoOn]);
    }

    #[test]
    fn a_device_with_a_longer_queue_and_the_same_rate_does_not_rest() {
        let (mut roster, start) = (two_devices(4), Instant::now());
        for count in 1..40 {
            let now = start + Duration::from_millis(200 * count);
            assert_eq!(unit(&mut roster, "a", 200 * count.min(8), now), Next::GoOn);
            assert_eq!(unit(&mut roster, "b", 200, now), Next::GoOn);
        }
    }

    #[test]
    fn the_only_device_at_work_never_rests() {
        let (mut roster, now) = (two_devices(4), Instant::now());
        unit(&mut roster, "a", 10, now);
        assert!(matches!(unit(&mut roster, "b", 100, now), Next::Rest(_)));
        assert_eq!(unit(&mut roster, "a", 9000, now), Next::GoOn);

        let mut roster = two_devices(4);
        unit(&mut roster, "a", 10, now);
        let much_later = now + Duration::from_secs(10);
        assert_eq!(unit(&mut roster, "b", 100, much_later), Next::GoOn);
    }
}

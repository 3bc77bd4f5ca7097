// SPDX-License-Identifier: MIT OR Apache-2.0
//! The threads of one run. Each opens its own engine, so the first unit waits for no other lane.

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, Scope};
use std::time::{Duration, Instant};

use super::places::Places;
use super::roster::{Next, Roster};
use super::shares::{Seat, Shares};
use super::width::{self, MAX_WIDTH};
use super::{Flow, Turns, redo};
use crate::job::Error;
use crate::job::engine::{CpuEngine, Engine};
use crate::job::relay::{Relay, Turn};

/// A job's one device starts with enough that some lanes compute while others move data.
const FIRST_LANES: usize = 4;
/// Each of several starts with these, since it may be slow, and lanes decide its share of the work.
const TRIAL_LANES: usize = 2;
/// Bounds the memory of the `cpu` path on a large machine.
const MAX_CPU_LANES: usize = 16;

/// How long a lane stays out while its device has its share. The lanes that hold it go straight on.
const PAUSE: Duration = Duration::from_millis(100);

type Work<'a, T> = &'a (dyn Fn(&mut dyn Engine, &mut Turn<'_, T>) -> Flow<T> + Sync);

pub(super) struct Crew<'a, T> {
    places: &'a Places<'a>,
    buffers: &'a [usize],
    turns: Turns,
    work: Work<'a, T>,
    relay: Relay<T>,
    roster: Mutex<Roster>,
    shares: Shares,
}

impl<'a, T: Copy + Send> Crew<'a, T> {
    /// Runs units until one ends the job. This thread is the first lane, with `first`.
    pub(super) fn run(
        places: &'a Places<'a>,
        first: &mut Box<dyn Engine>,
        buffers: &'a [usize],
        turns: Turns,
        max_lanes: u64,
        baton: T,
        work: Work<'a, T>,
    ) -> Result<T, Error> {
        let crew = Self {
            places,
            buffers,
            turns,
            work,
            relay: Relay::new(baton, max_lanes),
            roster: Mutex::new(Roster::new(max_lanes)),
            shares: Shares::default(),
        };
        thread::scope(|scope| {
            match first.node() {
                Some(node) => crew.start_on_devices(scope, node, first.staging().is_none()),
                None => crew.start_on_the_cpu(scope, max_lanes),
            }
            let mut seat = crew.shares.seat();
            while crew.run_unit(scope, first, &mut seat) {}
        });
        crew.relay.into_outcome()
    }

    fn start_on_the_cpu<'s>(&'s self, scope: &'s Scope<'s, '_>, max_lanes: u64) {
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        for _ in 1..max_lanes.min(cores.min(MAX_CPU_LANES) as u64) {
            spawn(scope, move || {
                self.serve(scope, Box::new(CpuEngine::with_buffers(self.buffers)));
            });
        }
    }

    fn start_on_devices<'s>(&'s self, scope: &'s Scope<'s, '_>, home: &Path, is_p2p: bool) {
        let depth = self.places.depth(home, self.buffers);
        let is_large = self.roster().vacancies() > depth as u64;
        let will_spread = is_large && self.places.nodes().len() > 1;
        let first = if will_spread {
            TRIAL_LANES
        } else {
            FIRST_LANES
        };
        for _ in 1..self.roster().enlist(home, depth, first) {
            self.add_lane(scope, home.to_owned());
        }
        if self.roster().vacancies() == 0 {
            return;
        }
        let home = home.to_owned();
        spawn(scope, move || {
            // A job that one device can hold whole is not worth a lesser path.
            for node in self.places.others(&home, is_large || !is_p2p) {
                let depth = self.places.depth(&node, self.buffers);
                let lanes = self.roster().enlist(&node, depth, TRIAL_LANES);
                (0..lanes).for_each(|_| self.add_lane(scope, node.clone()));
            }
        });
    }

    /// A lane that gets no engine, for want of memory say, is one lane fewer.
    fn add_lane<'s>(&'s self, scope: &'s Scope<'s, '_>, node: PathBuf) {
        spawn(scope, move || {
            if !self.relay.has_ended()
                && let Some(engine) = self.places.another(&node, self.buffers)
            {
                self.serve(scope, engine);
            }
        });
    }

    /// A lane other than the first, which leaves when another job waits for its memory.
    fn serve<'s>(&'s self, scope: &'s Scope<'s, '_>, mut engine: Box<dyn Engine>) {
        let (mut has_worked, mut seat) = (false, self.shares.seat());
        while !engine.is_in_demand() && self.run_unit(scope, &mut engine, &mut seat) {
            has_worked = true;
        }
        // The path of an engine that came too late is not the job's.
        if has_worked {
            self.places.release(&mut engine);
        }
    }

    /// Says whether there may be another.
    fn run_unit<'s>(
        &'s self,
        scope: &'s Scope<'s, '_>,
        engine: &mut Box<dyn Engine>,
        seat: &mut Seat<'_>,
    ) -> bool {
        let (taken, units) = self.relay.progress();
        if !seat.take(engine.node(), units.saturating_sub(taken)) {
            self.relay.rest(PAUSE);
            return !self.relay.has_ended();
        }
        let width = self.next_width(engine.as_mut());
        let Some(mut turn) = self.relay.take_turn(width) else {
            return false;
        };
        let start = Instant::now();
        let ending = redo::until_done(self.places, engine, self.buffers, &mut turn, self.work);
        if let Some(ending) = ending.transpose() {
            turn.end(ending);
            return false;
        }
        if turn.is_superseded() {
            return false;
        }
        let busy = start.elapsed().saturating_sub(turn.waited());
        seat.finish(start..start + busy);
        if let Some(node) = engine.node() {
            let next = self
                .roster()
                .after_unit(node, busy / width as u32, Instant::now());
            match next {
                Next::GoOn => {}
                Next::Grow => self.add_lane(scope, node.to_owned()),
                Next::Rest(time) => self.relay.rest(time),
            }
        }
        true
    }

    /// How many units `engine` takes next. It then has the buffers for them.
    fn next_width(&self, engine: &mut dyn Engine) -> u64 {
        let (Turns::MayWiden, Some(pace)) = (self.turns, self.roster().pace_alone()) else {
            return 1;
        };
        let (taken, units) = self.relay.progress();
        let width = width::choose(units, taken, pace);
        let wide = self.buffers.iter().map(|size| size * MAX_WIDTH as usize);
        if width > 1 && !self.places.has_retried() && engine.widen(&wide.collect::<Vec<_>>()) {
            width
        } else {
            1
        }
    }

    fn roster(&self) -> MutexGuard<'_, Roster> {
        self.roster.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A thread that cannot start is one lane fewer.
fn spawn<'s>(scope: &'s Scope<'s, '_>, lane: impl FnOnce() + Send + 's) {
    let _ = thread::Builder::new().spawn_scoped(scope, lane);
}

// SPDX-License-Identifier: MIT OR Apache-2.0
//! Doing one unit of work, again and again if a device fails at it.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::Flow;
use super::places::Places;
use crate::job::engine::{Engine, Fault};
use crate::job::relay::Turn;
use crate::job::{Error, ErrorKind, Reason};

/// A device that fails this often at one unit is given up.
const MAX_FAILURES: u32 = 8;
/// So is one that fails this often, over more than [`SLOW`]: each stall costs a minute.
const MAX_SLOW_FAILURES: u32 = 3;
const SLOW: Duration = Duration::from_secs(60);

/// Calls `work` until the turn is done or no engine would do better, and gives the job's outcome if
/// the turn ends it. `engine` is replaced as often as it takes.
pub(super) fn until_done<T: Copy>(
    places: &Places<'_>,
    engine: &mut Box<dyn Engine>,
    buffers: &[usize],
    turn: &mut Turn<'_, T>,
    work: impl Fn(&mut dyn Engine, &mut Turn<'_, T>) -> Flow<T>,
) -> Result<Option<T>, Error> {
    let mut failures = Failures::default();
    loop {
        let given_up = engine.node().and_then(|node| places.why_given_up(node));
        let yielded = || places.why_yield(&**engine).filter(|_| turn.has_work());
        if let Some(why) = given_up.or_else(yielded) {
            turn.split();
            places.replace(engine, buffers, why, || turn.call_for_room())?;
        }
        let flow = work(engine.as_mut(), turn);
        if flow.is_err() {
            // The next engine has narrow buffers, and a flaky one may never finish a wide turn.
            turn.split();
        }
        let (why, has_buffers) = match flow {
            Ok(ControlFlow::Continue(())) if !turn.is_superseded() && turn.advance() => {
                failures = Failures::default();
                continue;
            }
            Err(Fault::TooWide) => continue,
            Err(Fault::Superseded) if turn.has_to_make_way() => {
                make_way(places, engine, buffers, turn)?;
                continue;
            }
            Ok(ControlFlow::Continue(())) | Err(Fault::Superseded) => return Ok(None),
            Ok(ControlFlow::Break(baton)) => return Ok(Some(baton)),
            Err(Fault::File(error)) => return Err(error),
            Err(Fault::Path(reason)) => return Err(ErrorKind::Required(reason).at(places.subject)),
            Err(Fault::Program(program, failure)) => (format!("{}: {failure}", program.name), true),
            Err(Fault::Ebpf(fault)) => (fault.kind.to_string(), true),
            Err(Fault::Engine(why)) => (why, false),
        };
        let Some(node) = engine.node().map(Path::to_owned) else {
            return Err(ErrorKind::Compute { why }.at(places.subject));
        };
        if turn.is_superseded() {
            return Ok(None);
        }
        places.count_retry(&node, &why);
        let reason = Reason::Failed {
            node: node.clone(),
            why,
        };
        if failures.add(&node, Instant::now()) {
            places.give_up(&node, reason);
        } else if !has_buffers {
            places.replace(engine, buffers, reason, || turn.call_for_room())?;
        }
    }
}

/// Frees the engine's memory for an earlier unit, and finds another engine once that one is done.
fn make_way<T: Copy>(
    places: &Places<'_>,
    engine: &mut Box<dyn Engine>,
    buffers: &[usize],
    turn: &mut Turn<'_, T>,
) -> Result<(), Error> {
    let Some(node) = engine.node().map(Path::to_owned) else {
        return Ok(());
    };
    places.release(engine);
    while turn.receive().is_err() && turn.has_to_make_way() {}
    let why = Reason::MemoryFull { node };
    places.replace(engine, buffers, why, || turn.call_for_room())
}

/// Where and when one unit has failed.
#[derive(Default)]
struct Failures(Vec<(PathBuf, Instant)>);

impl Failures {
    /// Says whether that was one too many for `node`.
    fn add(&mut self, node: &Path, now: Instant) -> bool {
        self.0.push((node.to_owned(), now));
        let mut own = self.0.iter().filter(|(other, _)| other == node);
        let count = own.clone().count() as u32;
        let slow = own.next().is_some_and(|&(_, first)| now - first > SLOW);
        count
            >= if slow {
                MAX_SLOW_FAILURES
            } else {
                MAX_FAILURES
            }
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::time::{Duration, Instant};

    use super::Failures;

    fn failures_borne(nodes: &[&str], seconds_each: u64) -> Option<usize> {
        let (mut failures, start) = (Failures::default(), Instant::now());
        nodes.iter().cycle().zip(0..100).position(|(node, n)| {
            failures.add(
                Path::new(node),
                start + Duration::from_secs(n * seconds_each),
            )
        })
    }

    #[test]
    fn a_device_is_given_up_at_its_eighth_quick_failure_or_its_third_slow_one() {
        assert_eq!(failures_borne(&["a"], 1), Some(7));
        assert_eq!(failures_borne(&["a"], 61), Some(2));
        assert_eq!(failures_borne(&["a", "b"], 1), Some(14));
    }
}

// SPDX-License-Identifier: GPL-2.0

//! How many large runs go to the device.

use crate::line::Line;
use kernel::prelude::*;

/// Has `count` large runs join, and gives how many of them may start.
fn offer(line: &mut Line, count: usize, now: i64) -> usize {
    let started = (0..count).filter(|_| {
        let ticket = line.join(now);
        line.try_start(ticket, now)
    });
    started.count()
}

/// An idle line, after a small run that found `ahead` large ones and saw `waited_for` of them end.
fn measured(ahead: usize, waited_for: usize) -> Line {
    let mut line = Line::default();
    offer(&mut line, ahead, 0);
    let mark = line.mark();
    (0..waited_for).for_each(|_| line.end_large(0));
    line.end_small(mark, 0);
    (waited_for..ahead).for_each(|_| line.end_large(0));
    line
}

#[kunit_tests(nvme_csd_pacing)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_is_the_number_of_engines_and_at_least_two() {
        assert_eq!(offer(&mut measured(8, 6), 20, 0), 3);
        assert_eq!(offer(&mut measured(8, 8), 20, 0), 2);
    }

    #[test]
    fn nothing_waits_unless_a_small_run_did_lately() {
        assert_eq!(offer(&mut Line::default(), 20, 0), 20);
        assert_eq!(offer(&mut measured(8, 0), 20, 0), 20);
        assert_eq!(offer(&mut measured(8, 6), 20, 1000), 20);
    }

    #[test]
    fn a_small_run_that_is_slow_by_itself_keeps_no_limit_in_force() {
        let mut line = measured(8, 6);
        line.end_small(Line::default().mark(), 900);
        assert_eq!(offer(&mut line, 20, 1000), 20);
    }

    #[test]
    fn a_free_engine_raises_the_limit() {
        let mut line = measured(8, 6);
        assert_eq!(offer(&mut line, 3, 0), 3);
        let mark = line.mark();
        line.end_small(mark, 0);
        assert_eq!(offer(&mut line, 20, 0), 1);
    }

    #[test]
    fn runs_start_in_order_and_stalled_ones_hold_nobody_up() {
        let mut line = measured(8, 7);
        assert_eq!(offer(&mut line, 2, 0), 2);
        let (first, second) = (line.join(0), line.join(0));
        let mark = line.mark();
        line.end_large(100);
        assert!(!line.try_start(second, 100) && line.try_start(first, 100));
        line.end_small(mark, 900);
        assert!(!line.try_start(second, 1099) && line.try_start(second, 1100));
    }
}

// SPDX-License-Identifier: MIT OR Apache-2.0
//! How many units a lane takes in one turn.
//!
//! What a job costs the host goes by its commands, so a wide turn is cheap. But whatever waits for a
//! turn waits longer: the job's end, its other devices, and the device's other clients.

use std::time::Duration;

pub(super) const MAX_WIDTH: u64 = 4;
/// A smaller job has no more wide turns than a device may have engines.
const MIN_UNITS: u64 = 32;
/// Turns get narrow toward the end, so that this many engines finish together.
const ENGINES: u64 = 4;
/// Far below the time after which the driver gives up a command.
const LONGEST_TURN: Duration = Duration::from_secs(2);

/// For a job of `units` of which `taken` have had their turns, on one device where a unit takes
/// `pace`, its time in the queue included.
pub(super) fn choose(units: u64, taken: u64, pace: Duration) -> u64 {
    if units < MIN_UNITS {
        return 1;
    }
    let by_time = LONGEST_TURN.div_duration_f32(pace) as u64;
    let by_rest = units.saturating_sub(taken).div_ceil(ENGINES);
    by_time.min(by_rest).clamp(1, MAX_WIDTH)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::choose;

    fn widths(units: u64, milliseconds: u64) -> Vec<u64> {
        let mut widths = Vec::new();
        while let taken = widths.iter().sum()
            && taken < units
        {
            widths.push(choose(units, taken, Duration::from_millis(milliseconds)));
        }
        widths
    }

    #[test]
    fn turns_are_wide_until_the_end_is_near() {
        assert_eq!(widths(32, 0), [4, 4, 4, 4, 4, 3, 3, 2, 1, 1, 1, 1]);
    }

    #[test]
    fn a_small_job_or_a_slow_device_has_narrow_turns() {
        assert_eq!(widths(31, 10), [1; 31]);
        assert_eq!(widths(40, 1200), [1; 40]);
        assert_eq!(widths(40, 800)[0], 2);
    }
}

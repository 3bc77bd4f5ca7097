// SPDX-License-Identifier: MIT OR Apache-2.0
//! The order that the relay keeps, whatever order the units run in.

use std::path::Path;
use std::thread;

use super::Relay;
use crate::job::ErrorKind;
use crate::job::engine::Fault;

#[test]
fn batons_go_in_unit_order() {
    let relay = Relay::new(0, 0);
    let turns: Vec<_> = (0..8).map(|_| relay.take_turn(1).unwrap()).collect();
    thread::scope(|scope| {
        for mut turn in turns.into_iter().rev() {
            scope.spawn(move || {
                let digits = turn.receive().unwrap();
                turn.pass(10 * digits + turn.unit());
            });
        }
    });
    assert_eq!(relay.take_turn(1).unwrap().receive().unwrap(), 1_234_567);
}

#[test]
fn the_earliest_unit_decides_how_the_job_ends() {
    for order in [[0, 1], [1, 0]] {
        let relay = Relay::new(0, 0);
        let mut turns = [relay.take_turn(1), relay.take_turn(1)];
        for unit in order {
            let failure = ErrorKind::CutOff.at(Path::new("file"));
            let outcome = if unit == 0 { Ok(7) } else { Err(failure) };
            turns[unit].take().unwrap().end(outcome);
        }
        drop(turns);
        assert!(relay.take_turn(1).is_none());
        assert_eq!(relay.into_outcome().unwrap(), 7);
    }
}

#[test]
fn a_unit_that_panics_releases_later_units_and_not_earlier_ones() {
    let relay = Relay::new(5, 0);
    let [mut earlier, turn, mut later] = [(); 3].map(|()| relay.take_turn(1).unwrap());
    thread::scope(|scope| {
        let waiting = scope.spawn(move || later.receive());
        let panicking = scope.spawn(move || panic!("in unit {}", turn.unit()));
        assert!(panicking.join().is_err());
        assert!(matches!(waiting.join().unwrap(), Err(Fault::Superseded)));
    });
    assert_eq!(earlier.receive().unwrap(), 5);
}

#[test]
fn a_call_for_room_reaches_only_later_units() {
    let relay = Relay::new(7, 0);
    let [mut first, mut second, third, mut fourth] = [(); 4].map(|()| relay.take_turn(1).unwrap());
    thread::scope(|scope| {
        let earlier = scope.spawn(|| second.receive().ok());
        let later = scope.spawn(|| fourth.receive().is_err() && fourth.has_to_make_way());
        while !later.is_finished() {
            third.call_for_room();
            thread::yield_now();
        }
        assert!(later.join().unwrap());
        first.pass(8);
        assert_eq!(earlier.join().unwrap(), Some(8));
    });
    assert!(!fourth.has_to_make_way());
}

#[test]
fn a_split_turn_keeps_its_batons_until_its_last_unit() {
    let relay = Relay::new(10, 0);
    let [mut wide, mut next] = [3, 1].map(|width| relay.take_turn(width).unwrap());
    assert_eq!(next.unit(), 3);
    wide.split();
    for unit in 0..3 {
        assert_eq!(relay.lock().holder, 0);
        assert_eq!((wide.unit(), wide.receive().unwrap()), (unit, 10 + unit));
        wide.pass(11 + unit);
        assert!(!wide.has_misled());
        assert_eq!(wide.advance(), unit < 2);
    }
    assert_eq!(next.receive().unwrap(), 13);
}

#[test]
fn a_turn_that_is_redone_knows_whether_it_has_misled_the_next() {
    for (last, has_misled) in [(2, false), (5, true)] {
        let relay = Relay::new(0, 0);
        let [mut wide, mut next] = [2, 1].map(|width| relay.take_turn(width).unwrap());
        wide.receive().unwrap();
        wide.pass(2);
        wide.split();
        wide.pass(1);
        assert!(!wide.has_misled() && wide.advance());
        wide.pass(last);
        assert_eq!(
            (wide.has_misled(), next.receive().unwrap()),
            (has_misled, 2)
        );
    }
}

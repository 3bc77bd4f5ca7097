// SPDX-License-Identifier: MIT OR Apache-2.0
//! The order that the sequencer keeps, whatever order the chunks run in.

use std::ops::ControlFlow;
use std::path::Path;
use std::thread;

use super::{Sequencer, Ticket};
use crate::backend::{Backend, Fault};
use crate::error::ErrorKind;
use crate::pipeline::Flow;

/// For the tests of jobs: a run on one backend, which retries a chunk in new buffers after each of
/// its first `retries` faults. Also gives the number of retries that it made.
pub(crate) fn run_serially<C: Copy>(
    backend: &mut dyn Backend,
    (buffers, cursor, retries): (&[usize], C, u32),
    work: impl Fn(&mut dyn Backend, &mut Ticket<'_, C>) -> Flow<C>,
) -> (Result<C, Fault>, u32) {
    let sequencer = Sequencer::new(cursor, 0);
    let (mut ticket, mut faults) = (sequencer.take().unwrap(), 0);
    loop {
        backend.allocate(buffers).unwrap();
        match work(backend, &mut ticket) {
            Ok(ControlFlow::Continue(())) => ticket = sequencer.take().unwrap(),
            Ok(ControlFlow::Break(cursor)) => return (Ok(cursor), faults),
            Err(Fault::Backend(_)) if faults < retries => faults += 1,
            Err(fault) => return (Err(fault), faults),
        }
    }
}

#[test]
fn cursors_go_in_chunk_order_and_only_the_first_pass_counts() {
    let sequencer = Sequencer::new(0, 0);
    let tickets: Vec<_> = (0..8).map(|_| sequencer.take().unwrap()).collect();
    thread::scope(|scope| {
        for mut ticket in tickets.into_iter().rev() {
            scope.spawn(move || {
                let digits = 10 * ticket.receive().unwrap() + ticket.index();
                ticket.pass(digits).unwrap();
                assert_eq!(ticket.pass(9).unwrap(), digits);
            });
        }
    });
    assert_eq!(sequencer.take().unwrap().receive().unwrap(), 1_234_567);
}

#[test]
fn the_earliest_chunk_decides_how_the_run_ends() {
    for order in [[0, 1], [1, 0]] {
        let sequencer = Sequencer::new(0, 0);
        let mut tickets = [sequencer.take(), sequencer.take()];
        for index in order {
            let failure = ErrorKind::CutOff.at(Path::new("file"));
            let outcome = if index == 0 { Ok(7) } else { Err(failure) };
            tickets[index].take().unwrap().end(outcome);
        }
        drop(tickets);
        assert!(sequencer.take().is_none());
        assert_eq!(sequencer.into_outcome().unwrap(), 7);
    }
}

#[test]
fn a_chunk_that_panics_releases_later_chunks_and_not_earlier_ones() {
    let sequencer = Sequencer::new(5, 0);
    let [mut earlier, ticket, mut later] = [(); 3].map(|()| sequencer.take().unwrap());
    thread::scope(|scope| {
        let waiting = scope.spawn(move || later.receive());
        let panicking = scope.spawn(move || panic!("in chunk {}", ticket.index()));
        assert!(panicking.join().is_err());
        assert!(matches!(waiting.join().unwrap(), Err(Fault::Superseded)));
    });
    assert_eq!(earlier.receive().unwrap(), 5);
}

#[test]
fn only_later_chunks_are_preempted() {
    let sequencer = Sequencer::new(7, 0);
    let [mut first, mut second, third, mut fourth] = [(); 4].map(|()| sequencer.take().unwrap());
    thread::scope(|scope| {
        let earlier = scope.spawn(|| second.receive().ok());
        let later = scope.spawn(|| fourth.receive());
        while !later.is_finished() {
            third.preempt_later_chunks();
            thread::yield_now();
        }
        assert!(matches!(later.join().unwrap(), Err(Fault::Preempted)));
        first.pass(8).unwrap();
        assert_eq!(earlier.join().unwrap(), Some(8));
    });
}

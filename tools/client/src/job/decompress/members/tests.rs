// SPDX-License-Identifier: MIT OR Apache-2.0
//! A wide turn on an engine that misbehaves.

use std::ops::ControlFlow;

use nvme_csd_programs::member::HEADER_BYTES;
use nvme_csd_programs::{Call, DEFLATE, Format, Framing, Members};

use super::Baton;
use crate::job::ErrorKind;
use crate::job::decompress::{Boundary, Stretch};
use crate::job::destination::Content;
use crate::job::engine::{CpuEngine, Done, Engine, Fault, Faulty, Step};
use crate::job::relay::Relay;
use crate::job::scratch::Scratch;
use crate::job::sink::Sink;
use crate::job::source::Source;

const EACH: usize = 64 << 10;

/// Does the first two of three members as a wide turn that has to be split. Gives the offset in
/// the output at which it ends the run, if it does.
fn split_turn(
    hook: impl FnMut(&mut CpuEngine, Step<'_>, &mut Done) -> Result<(), Fault> + Send,
) -> Option<u64> {
    let members = Members {
        pad_unit: 512,
        input_bytes: EACH as u32,
    };
    let mut packed = vec![0; 3 * EACH];
    let length = DEFLATE.run(Call {
        ranges: &mut [&mut vec![7; 3 * EACH], &mut packed],
        cparam1: Framing::Gzip.cparam1_with_level(1),
        cparam2: members.cparam2(),
        data: &[],
    });
    packed.truncate(length.unwrap() as usize);
    let scratch = Scratch::new();
    let stretch = Stretch {
        source: &Source::open(scratch.file("src", &packed).name()).unwrap(),
        end: packed.len() as u64,
        sink: &Sink::Device {
            head: Default::default(),
            file: scratch.file("dst", b""),
            size: u64::MAX,
            writes: Content::Any,
        },
        format: Format::Gzip,
        max_units: u64::MAX,
    };
    let first = Baton {
        at: Boundary {
            packed: 0,
            plain: 0,
            member_due: true,
        },
        header: Format::Gzip.sizes(&packed),
    };
    let mut engine = Faulty(CpuEngine::default(), hook);
    engine.allocate(&[4 * EACH; 2]).unwrap();
    let relay = Relay::new(first, 0);
    let mut turn = relay.take_turn(2).unwrap();
    let wide = stretch.turn(&mut engine, &mut turn, 0);
    assert!(matches!(wide, Err(Fault::TooWide)));
    turn.split();
    loop {
        match stretch.turn(&mut engine, &mut turn, 0).unwrap() {
            ControlFlow::Break(baton) => return Some(baton.at.plain),
            ControlFlow::Continue(()) if turn.advance() => {}
            ControlFlow::Continue(()) => return None,
        }
    }
}

#[test]
fn a_run_never_ends_past_where_a_misled_turn_may_store() {
    // The byte that makes the second member's input 64 KiB.
    for (lie, end) in [(0, 0), (2, 2 * EACH as u64)] {
        let mut lie = Some(lie);
        let ending = split_turn(|_, step, done| {
            if let Step::Fetch { .. } = step
                && let Some(lie) = lie.take()
            {
                let header = done.data.len() - HEADER_BYTES;
                done.data[header + 22] = lie;
            }
            Ok(())
        });
        assert_eq!(ending, Some(end));
    }
}

#[test]
fn a_load_that_fails_is_tried_again_a_member_at_a_time() {
    let ending = split_turn(|_, step, _| match step {
        Step::Load { file, to, .. } if to.length > 1024 => {
            Err(Fault::File(file.error(ErrorKind::Changed)))
        }
        _ => Ok(()),
    });
    assert_eq!(ending, None);
}

// SPDX-License-Identifier: MIT OR Apache-2.0
//! Large chunks on a backend that misbehaves.

use nvme_csd_programs::{Call, DEFLATE, Format, Framing, Members};

use super::{Cursor, LARGEST, LOOKAHEAD_BYTES};
use crate::backend::{CpuBackend, Done, Fault, Faulty, Step};
use crate::io::{Scratch, Sink, Source};
use crate::job::ErrorKind;
use crate::job::decompress::{Boundary, Output, Round};
use crate::pipeline::{HEAD, run_serially};

const EACH: usize = 64 << 10;
const MEMBERS: usize = 16;

/// Decodes with large chunks of two members, and one retry. `hook` sees the steps from the first
/// large chunk on. Gives how many members of those chunks it had done when the run ended.
fn members_done(
    mut hook: impl FnMut(&mut CpuBackend, Step<'_>, &mut Done) -> Result<(), Fault> + Send,
) -> usize {
    let members = Members {
        pad_unit: 512,
        input_bytes: EACH as u32,
    };
    let mut packed = vec![0; MEMBERS * EACH];
    let length = DEFLATE.run(Call {
        ranges: &mut [&mut vec![7; MEMBERS * EACH], &mut packed],
        cparam1: Framing::Gzip.cparam1_with_level(1),
        cparam2: members.cparam2(),
        data: &[],
    });
    packed.truncate(length.unwrap() as usize);
    let source = Source::of(Scratch::new().file("src", &packed)).unwrap();
    let (at, header) = (Boundary::START, Format::Gzip.sizes(&packed));
    let round = Round::at(at, &source, Output::Sink(&Sink::Nowhere), Format::Gzip).unwrap();
    let plan = (
        &[4 * EACH; 2][..],
        Cursor {
            at,
            header,
            largest: LARGEST,
        },
        1,
    );
    let mut loads = 0;
    let backend = &mut Faulty::new(&[], |cpu, step, done| {
        loads += u64::from(matches!(step, Step::Load(..)));
        if loads > HEAD {
            hook(cpu, step, done)
        } else {
            Ok(())
        }
    });
    let (end, _) = run_serially(backend, plan, |backend, ticket| {
        round.process(backend, ticket, 0, 2)
    });
    end.unwrap().at.plain as usize / EACH - HEAD as usize
}

#[test]
fn a_retry_that_finds_other_headers_ends_the_run_where_its_chunk_began() {
    // The byte that makes the second member's input 64 KiB is 1.
    for (byte, expected) in [(0, 0), (1, 12), (2, 0)] {
        let (mut byte, mut reset) = (Some(byte), Some(Fault::Backend("reset".into())));
        let done = members_done(|_, step, done| {
            if let Step::Fetch(_) = step {
                let at = done.data.len().saturating_sub(LOOKAHEAD_BYTES) + 22;
                byte.take().inspect(|&byte| done.data[at] = byte);
            }
            let fails = |_: &mut Fault| matches!(step, Step::Execute(..));
            reset.take_if(fails).map_or(Ok(()), Err)
        });
        assert_eq!(done, expected);
    }
}

#[test]
fn a_large_load_that_fails_ends_the_run_and_not_the_job() {
    let done = members_done(|_, step, _| match step {
        Step::Load(file, ..) => Err(file.error(ErrorKind::Changed).into()),
        _ => Ok(()),
    });
    assert_eq!(done, 0);
}

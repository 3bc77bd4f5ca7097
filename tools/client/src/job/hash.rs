// SPDX-License-Identifier: MIT OR Apache-2.0
//! Hashing a file. Chunks are loaded side by side, and the state is the baton.

use std::ops::ControlFlow;
use std::time::Instant;

use nvme_csd_programs::sha256::{DIGEST_BYTES, FIRST, LAST, STATE_BYTES};
use nvme_csd_programs::{CRC32C, Failure, Program, SHA256};

use super::engine::{Engine, Fault, Region, Step};
use super::lanes::{Flow, Lanes};
use super::relay::Turn;
use super::source::{Chunk, Round, Source};
use super::{Endpoint, Error, Options, Report};

const CRC_BYTES: usize = 4;

const INPUT: usize = 0;
const STATE: usize = 1;

/// What is known of the chunks so far. After the last, it starts with the digest.
type State = [u8; STATE_BYTES];

/// A hash function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Algorithm {
    /// SHA-256.
    Sha256,
    /// CRC-32C, as in iSCSI. Its digest has the most significant byte first.
    Crc32c,
}

/// The digest of `src`.
pub fn hash(
    src: impl Into<Endpoint>,
    algorithm: Algorithm,
    options: &Options,
) -> Result<(Vec<u8>, Report), Error> {
    let start = Instant::now();
    let source = Source::open_any(&src.into(), options)?;
    let (program, digest_bytes) = match algorithm {
        Algorithm::Sha256 => (&SHA256, DIGEST_BYTES),
        Algorithm::Crc32c => (&CRC32C, CRC_BYTES),
    };
    let (files, programs) = ([&source.file], [program]);
    let mut lanes = Lanes::open(source.file.name(), &files, &programs, options)?;
    let mut state = [0; STATE_BYTES];
    let hashed = source.in_rounds(false, |round| {
        let job = Job {
            source: &source,
            round,
            algorithm,
            program,
        };
        let buffers = [round.chunk_bytes(), STATE_BYTES];
        state = lanes.run(&buffers, round.units(), state, |engine, turn| {
            job.unit(engine, turn)
        })?;
        Ok(())
    });
    let course = lanes.close();
    source.expect_unchanged()?;
    hashed?;
    let report = Report::new(start, source.size(), 0, course);
    Ok((state[..digest_bytes].to_vec(), report))
}

struct Job<'a> {
    source: &'a Source,
    round: &'a Round,
    algorithm: Algorithm,
    program: &'static Program,
}

impl Job<'_> {
    fn unit(&self, engine: &mut dyn Engine, turn: &mut Turn<'_, State>) -> Flow<State> {
        let Some(chunk) = self.round.chunk(turn.unit()) else {
            return Ok(ControlFlow::Break(turn.receive()?));
        };
        let Chunk {
            position, length, ..
        } = chunk;
        let to = Region::start_of(INPUT, length);
        if length > 0 {
            let file = &self.source.file;
            engine.run(&[Step::Load { file, position, to }])?;
        }
        // Nothing later would show that a digest is wrong, so a state is passed on only once two
        // runs agree on it.
        let before = turn.receive()?;
        let after = self.advance(engine, chunk, to, &before)?;
        if after != self.advance(engine, chunk, to, &before)? {
            return Err(self.difference());
        }
        turn.pass(after);
        self.source.meter.reach(chunk.end());
        Ok(ControlFlow::Continue(()))
    }

    fn advance(
        &self,
        engine: &mut dyn Engine,
        chunk: Chunk,
        input: Region,
        before: &State,
    ) -> Result<State, Fault> {
        let execute = |operands, cparam1| Step::Execute {
            program: self.program,
            operands,
            cparams: [cparam1, 0],
        };
        let state = Region::start_of(STATE, STATE_BYTES);
        let operands = [input, state];
        let mut after = *before;
        match self.algorithm {
            Algorithm::Sha256 => {
                let first = if chunk.position == 0 { FIRST } else { 0 };
                let last = if chunk.last { LAST } else { 0 };
                let from = match last {
                    0 => state,
                    _ => Region::start_of(STATE, DIGEST_BYTES),
                };
                let put = Step::Put {
                    bytes: before,
                    to: state,
                };
                let done =
                    engine.run(&[put, execute(&operands, first | last), Step::Fetch { from }])?;
                after[..from.length].copy_from_slice(&done[2].data);
            }
            Algorithm::Crc32c => {
                let crc = &mut after.as_chunks_mut::<CRC_BYTES>().0[0];
                let done =
                    engine.run(&[execute(&operands[..1], u32::from_be_bytes(*crc).into())])?;
                let result = u32::try_from(done[0].result);
                *crc = result.map_err(|_| self.difference())?.to_be_bytes();
            }
        }
        Ok(after)
    }

    fn difference(&self) -> Fault {
        Fault::Program(self.program, Failure::Difference)
    }
}

// SPDX-License-Identifier: MIT OR Apache-2.0
//! Hashing a file. Chunks are loaded in parallel, and the hash function's state is the cursor.

use nvme_csd_programs::sha256::{DIGEST_BYTES, FIRST, LAST, STATE_BYTES};
use nvme_csd_programs::{CRC32C, Failure, Program, SHA256};

use super::custom::{self, Backend, Chunk, Fault, Job, Region, Step, Ticket};
use super::{Endpoint, Error, Options, Report};
use crate::io::crc_after_zeros;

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
    let (program, digest_bytes) = match algorithm {
        Algorithm::Sha256 => (&SHA256, DIGEST_BYTES),
        Algorithm::Crc32c => (&CRC32C, CRC_BYTES),
    };
    let job = Hash { algorithm, program };
    let (state, report) = custom::run(&job, &[program], [0; STATE_BYTES], src, None, options)?;
    Ok((state[..digest_bytes].to_vec(), report))
}

struct Hash {
    algorithm: Algorithm,
    program: &'static Program,
}

impl Job for Hash {
    type Cursor = State;

    fn buffers(&self, chunk_bytes: usize) -> Vec<usize> {
        vec![chunk_bytes, STATE_BYTES]
    }

    fn process(
        &self,
        backend: &mut dyn Backend,
        chunk: Chunk<'_>,
        ticket: &mut Ticket<'_, State>,
    ) -> Result<(), Fault> {
        if self.algorithm == Algorithm::Crc32c && chunk.is_hole() {
            let mut state = ticket.receive()?;
            let crc = &mut state.as_chunks_mut::<CRC_BYTES>().0[0];
            *crc = crc_after_zeros(u32::from_be_bytes(*crc), chunk.length as u64).to_be_bytes();
            return ticket.pass(state).map(drop);
        }
        backend.run(&[chunk.load(INPUT)])?;
        // Nothing later would show that a digest is wrong, so two runs must agree on each state.
        let before = ticket.receive()?;
        let after = self.advance(backend, chunk, before)?;
        if after != self.advance(backend, chunk, before)? {
            return Err(self.difference());
        }
        ticket.pass(after).map(drop)
    }

    fn output_bytes(&self, _: State) -> u64 {
        0
    }
}

impl Hash {
    fn advance(
        &self,
        backend: &mut dyn Backend,
        chunk: Chunk<'_>,
        mut state: State,
    ) -> Result<State, Fault> {
        let input = Region::start_of(INPUT, chunk.length);
        match self.algorithm {
            Algorithm::Sha256 => {
                let first = if chunk.position == 0 { FIRST } else { 0 };
                let (last, length) = match chunk.is_last {
                    true => (LAST, DIGEST_BYTES),
                    false => (0, STATE_BYTES),
                };
                let region = Region::start_of(STATE, STATE_BYTES);
                let done = backend.run(&[
                    Step::Put(&state, region),
                    Step::Execute(&SHA256, &[input, region], [first | last, 0]),
                    Step::Fetch(region.part(0..length)),
                ])?;
                state[..length].copy_from_slice(&done[2].data);
            }
            Algorithm::Crc32c => {
                let crc = &mut state.as_chunks_mut::<CRC_BYTES>().0[0];
                let cparams = [u32::from_be_bytes(*crc).into(), 0];
                let done = backend.run(&[Step::Execute(&CRC32C, &[input], cparams)])?;
                let result = u32::try_from(done[0].result);
                *crc = result.map_err(|_| self.difference())?.to_be_bytes();
            }
        }
        Ok(state)
    }

    fn difference(&self) -> Fault {
        Fault::Program(self.program, Failure::Difference)
    }
}

// SPDX-License-Identifier: MIT OR Apache-2.0
//! A new job: writes the CRC-32C of each 4 KiB block of SRC to DST, in 4 little-endian bytes each.
//!
//! `cargo run --example checksums -- SRC DST`
//!
//! The job only says what to do with one chunk. The library chooses the devices, keeps chunks in
//! flight, retries them, falls back to the CPU and publishes DST.

use std::env;
use std::process::ExitCode;

use nvme_csd::job::Options;
use nvme_csd::job::custom::{
    self, BLOCK_CRC32C, Backend, Chunk, Failure, Fault, Job, Region, Step, Ticket,
};

const BLOCK_BYTES: usize = 4096;

/// The buffers, as indices into what `buffers` returns.
const INPUT: usize = 0;
const TABLE: usize = 1;

struct Checksums;

fn table_bytes(input_bytes: usize) -> usize {
    input_bytes.div_ceil(BLOCK_BYTES) * 4
}

impl Job for Checksums {
    /// The position in DST at which a chunk's checksums go.
    type Cursor = u64;

    fn buffers(&self, chunk_bytes: usize) -> Vec<usize> {
        vec![chunk_bytes, table_bytes(chunk_bytes)]
    }

    fn process(
        &self,
        backend: &mut dyn Backend,
        chunk: Chunk<'_>,
        ticket: &mut Ticket<'_, u64>,
    ) -> Result<(), Fault> {
        let table = Region::start_of(TABLE, table_bytes(chunk.length));
        // The length of the output is already known, so the next chunk need not wait for this one.
        let position = ticket.receive()?;
        ticket.pass(position + table.length as u64)?;

        let operands = [Region::start_of(INPUT, chunk.length), table];
        let run = Step::Execute(&BLOCK_CRC32C, &operands, [BLOCK_BYTES as u64, 0]);
        let done = backend.run(&[chunk.load(INPUT), run, run, Step::Fetch(table)])?;
        // Each run gives a checksum of the table. Unless both match it, the chunk is retried.
        let crc = u64::from(crc32c::crc32c(&done[3].data));
        if done[1].result != crc || done[2].result != crc {
            return Err(Fault::Program(&BLOCK_CRC32C, Failure::Difference));
        }
        chunk.store(backend, table, position)
    }

    fn output_bytes(&self, position: u64) -> u64 {
        position
    }
}

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let [src, dst] = &*arguments else {
        eprintln!("usage: checksums SRC DST");
        return ExitCode::from(2);
    };
    let (dst, options) = (Some(dst.into()), Options::default());
    match custom::run(&Checksums, &[&BLOCK_CRC32C], 0, src, dst, &options) {
        Ok((_, report)) => {
            println!("{} bytes by the {} path", report.bytes_out, report.path());
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("checksums: {error}");
            ExitCode::FAILURE
        }
    }
}

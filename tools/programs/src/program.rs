// SPDX-License-Identifier: MIT OR Apache-2.0
//! The table of programs.

use crate::{Call, Failure, Format, crc32, flate, fletcher4, frame, parity, sha256, unpack, zero};

/// A device-defined program.
#[derive(Debug)]
pub struct Program {
    /// Its unique identifier (PUID).
    pub id: u64,
    /// Its name in the manual.
    pub name: &'static str,
    run: fn(Call<'_, '_>) -> Result<u64, Failure>,
    output: fn(&Call<'_, '_>, u64) -> Option<Output>,
}

/// The bytes that a successful run wrote. If it wrote to several ranges, only those in the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Output {
    /// An index into [`Call::ranges`], so 0 is range 1.
    pub range: usize,
    /// How many bytes, from the start of that range; never 0.
    pub bytes: usize,
}

impl Output {
    pub(crate) fn new(range: usize, bytes: usize) -> Option<Self> {
        (bytes > 0).then_some(Self { range, bytes })
    }
}

impl Program {
    /// Runs the program on this thread and returns its 64-bit result. No input makes it panic.
    pub fn run(&self, call: Call<'_, '_>) -> Result<u64, Failure> {
        (self.run)(call)
    }

    /// The bytes that a run of `call` wrote, if any, given that it returned `result`.
    pub fn output(&self, call: &Call<'_, '_>, result: u64) -> Option<Output> {
        (self.output)(call, result)
    }

    /// The program with this identifier.
    pub fn find(id: u64) -> Option<&'static Self> {
        PROGRAMS.iter().find(|program| program.id == id)
    }
}

/// Every built-in program.
pub const PROGRAMS: &[Program] = &[
    DEFLATE,
    INFLATE,
    DEFLATE_CHECK,
    DEFLATE_JOIN,
    CRC32,
    CRC32C,
    SHA256,
    PARITY_GENERATE,
    PARITY_CHECK,
    PARITY_REBUILD,
    FLETCHER4,
    IS_ZERO,
    FIND_ZEROS,
    BLOCK_CRC32C,
    BLOCK_SHA256,
    ZSTD,
    ZSTD_CHECK,
    UNZSTD,
    UNZSTD_CHECK,
    LZ4,
    LZ4_CHECK,
    UNLZ4,
    UNLZ4_CHECK,
    GUNZIP,
    GUNZIP_CHECK,
    INFLATE_PART,
    INFLATE_PART_CHECK,
    MATCH_LINES,
    SEQUENCE,
    COMPRESS_BATCH,
    COMPRESS_BATCH_CHECK,
];

/// Compresses range 1 into range 2.
pub const DEFLATE: Program = Program {
    id: 0x0243_5344_0000_0001,
    name: "deflate",
    run: flate::deflate::run,
    output: start_of_range_2,
};

/// Decompresses range 1 into range 2.
pub const INFLATE: Program = Program {
    id: 0x0243_5344_0000_0002,
    name: "inflate",
    run: flate::inflate::run,
    output: start_of_range_2,
};

/// Checks that range 2 is what [`DEFLATE`] may write for range 1.
pub const DEFLATE_CHECK: Program = Program {
    id: 0x0243_5344_0000_0003,
    name: "deflate-check",
    run: flate::check::run,
    output: |_, _| None,
};

/// Checks the gzip members that [`DEFLATE`] wrote in range 2, and makes them a part of one member.
pub const DEFLATE_JOIN: Program = Program {
    id: 0x0243_5344_0000_002c,
    name: "deflate-join",
    run: flate::join::run,
    output: flate::join::output,
};

/// The CRC-32 of range 1.
pub const CRC32: Program = Program {
    id: 0x0243_5344_0000_0004,
    name: "crc32",
    run: crc32::gzip,
    output: |_, _| None,
};

/// The CRC-32C of range 1.
pub const CRC32C: Program = Program {
    id: 0x0243_5344_0000_0005,
    name: "crc32c",
    run: crc32::castagnoli,
    output: |_, _| None,
};

/// Adds range 1 to the SHA-256 state in range 2.
pub const SHA256: Program = Program {
    id: 0x0243_5344_0000_0006,
    name: "sha256",
    run: sha256::run,
    output: |call, _| sha256::output(call),
};

/// Computes the parity columns from the data columns.
pub const PARITY_GENERATE: Program = Program {
    id: 0x0243_5344_0000_0007,
    name: "parity-generate",
    run: parity::generate,
    output: |call, _| parity::generated(call),
};

/// Reports which parity columns do not match the data columns.
pub const PARITY_CHECK: Program = Program {
    id: 0x0243_5344_0000_0008,
    name: "parity-check",
    run: parity::check,
    output: |_, _| None,
};

/// Computes lost columns from the others.
pub const PARITY_REBUILD: Program = Program {
    id: 0x0243_5344_0000_0009,
    name: "parity-rebuild",
    run: parity::rebuild,
    output: |call, _| parity::rebuilt(call),
};

/// Writes ZFS's Fletcher-4 sums of range 1 to range 2.
pub const FLETCHER4: Program = Program {
    id: 0x0243_5344_0000_000a,
    name: "fletcher4",
    run: fletcher4::run,
    output: |_, _| Output::new(1, fletcher4::SUMS_BYTES),
};

/// Says whether range 1 holds only zeros.
pub const IS_ZERO: Program = Program {
    id: 0x0243_5344_0000_000b,
    name: "is-zero",
    run: zero::run,
    output: |_, _| None,
};

/// Says where the first long run of zeros in range 1 is.
pub const FIND_ZEROS: Program = Program {
    id: 0x0243_5344_0000_0018,
    name: "find-zeros",
    run: zero::find,
    output: |_, _| None,
};

/// Writes to the last range the CRC-32C of each block of the others.
pub const BLOCK_CRC32C: Program = Program {
    id: 0x0243_5344_0000_000c,
    name: "block-crc32c",
    run: crc32::blocks,
    output: |call, _| crc32::table(call),
};

/// Writes to range 2 the SHA-256 of each block of range 1.
pub const BLOCK_SHA256: Program = Program {
    id: 0x0243_5344_0000_0010,
    name: "block-sha256",
    run: crate::block_sha256::run,
    output: |call, _| crate::block_sha256::table(call),
};

/// Compresses range 1 into range 2, as zstd.
pub const ZSTD: Program = Program {
    id: 0x0243_5344_0000_0020,
    name: "zstd",
    run: |call| frame::compress(Format::Zstd, call),
    output: start_of_range_2,
};

/// Checks that range 2 is what [`ZSTD`] may write for range 1.
pub const ZSTD_CHECK: Program = Program {
    id: 0x0243_5344_0000_0021,
    name: "zstd-check",
    run: |call| frame::check(Format::Zstd, call),
    output: |_, _| None,
};

/// Decodes into range 2 as many zstd frames of range 1 as fit.
pub const UNZSTD: Program = Program {
    id: 0x0243_5344_0000_0022,
    name: "unzstd",
    run: |call| unpack::run(Format::Zstd, call),
    output: unpack::output,
};

/// Checks that range 1 is what [`UNZSTD`] must write for range 2.
pub const UNZSTD_CHECK: Program = Program {
    id: 0x0243_5344_0000_0023,
    name: "unzstd-check",
    run: |call| unpack::check(Format::Zstd, call),
    output: |_, _| None,
};

/// Compresses range 1 into range 2, as lz4.
pub const LZ4: Program = Program {
    id: 0x0243_5344_0000_0024,
    name: "lz4",
    run: |call| frame::compress(Format::Lz4, call),
    output: start_of_range_2,
};

/// Checks that range 2 is what [`LZ4`] may write for range 1.
pub const LZ4_CHECK: Program = Program {
    id: 0x0243_5344_0000_0025,
    name: "lz4-check",
    run: |call| frame::check(Format::Lz4, call),
    output: |_, _| None,
};

/// Decodes into range 2 as many lz4 frames of range 1 as fit.
pub const UNLZ4: Program = Program {
    id: 0x0243_5344_0000_0026,
    name: "unlz4",
    run: |call| unpack::run(Format::Lz4, call),
    output: unpack::output,
};

/// Checks that range 1 is what [`UNLZ4`] must write for range 2.
pub const UNLZ4_CHECK: Program = Program {
    id: 0x0243_5344_0000_0027,
    name: "unlz4-check",
    run: |call| unpack::check(Format::Lz4, call),
    output: |_, _| None,
};

/// Decodes into range 2 as many gzip members of range 1 as fit.
pub const GUNZIP: Program = Program {
    id: 0x0243_5344_0000_0028,
    name: "gunzip",
    run: |call| unpack::run(Format::Gzip, call),
    output: unpack::output,
};

/// Checks that range 1 is what [`GUNZIP`] must write for range 2.
pub const GUNZIP_CHECK: Program = Program {
    id: 0x0243_5344_0000_0029,
    name: "gunzip-check",
    run: |call| unpack::check(Format::Gzip, call),
    output: |_, _| None,
};

/// Decodes a part of a deflate stream from range 1 into range 2. It resumes from the state in range
/// 3, and writes the next to range 4.
pub const INFLATE_PART: Program = Program {
    id: 0x0243_5344_0000_002a,
    name: "inflate-part",
    run: flate::part::run,
    output: flate::part::output,
};

/// Checks that ranges 1 and 4 are what [`INFLATE_PART`] must write for ranges 2 and 3.
pub const INFLATE_PART_CHECK: Program = Program {
    id: 0x0243_5344_0000_002b,
    name: "inflate-part-check",
    run: flate::part::check,
    output: |_, _| None,
};

/// Writes to range 3 the lines of range 1 that the pattern in range 2 selects.
pub const MATCH_LINES: Program = Program {
    id: 0x0243_5344_0000_0030,
    name: "match-lines",
    run: crate::match_lines::run,
    output: crate::match_lines::output,
};

/// Does the runs and writes that its program data lists, on parts of its ranges.
pub const SEQUENCE: Program = Program {
    id: 0x0243_5344_0000_0040,
    name: "sequence",
    run: crate::sequence::run,
    output: |_, _| None,
};

/// Compresses each record of range 1 by itself, into range 2.
pub const COMPRESS_BATCH: Program = Program {
    id: 0x0243_5344_0000_0041,
    name: "compress-batch",
    run: crate::batch::compress,
    output: start_of_range_2,
};

/// Checks that range 2 is what [`COMPRESS_BATCH`] may write for range 1.
pub const COMPRESS_BATCH_CHECK: Program = Program {
    id: 0x0243_5344_0000_0042,
    name: "compress-batch-check",
    run: crate::batch::check,
    output: |_, _| None,
};

fn start_of_range_2(call: &Call<'_, '_>, result: u64) -> Option<Output> {
    let bytes = (result as u32 as usize).min(call.ranges.get(1)?.len());
    Output::new(1, bytes)
}

// SPDX-License-Identifier: MIT OR Apache-2.0
//! Running a program that decodes many members, and its check.

use nvme_csd_programs::{
    Failure, Format, GUNZIP, GUNZIP_CHECK, Program, Skips, UNLZ4, UNLZ4_CHECK, UNZSTD, UNZSTD_CHECK,
};

use super::{PACKED, PLAIN};
use crate::backend::{Backend, Fault, Region, Step};

/// Lengths in the two buffers, after their skips.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(in crate::job) struct Lengths {
    pub(in crate::job) packed: usize,
    pub(in crate::job) plain: usize,
}

impl Lengths {
    /// What a run with this result read and wrote.
    pub(super) fn of(result: u64) -> Self {
        Self {
            packed: (result >> 32) as usize,
            plain: result as u32 as usize,
        }
    }
}

/// The program that decodes, and its check.
pub(in crate::job) fn programs(format: Format) -> [&'static Program; 2] {
    match format {
        Format::Gzip => [&GUNZIP, &GUNZIP_CHECK],
        Format::Zstd => [&UNZSTD, &UNZSTD_CHECK],
        Format::Lz4 => [&UNLZ4, &UNLZ4_CHECK],
    }
}

/// Decodes as many loaded members as fit within `most`, and says what was read and written; `None`
/// if the first is not whole, not valid or too large.
pub(in crate::job) fn run(
    backend: &mut dyn Backend,
    format: Format,
    skips: Skips,
    most: Lengths,
) -> Result<Option<Lengths>, Fault> {
    let [decode, check] = programs(format);
    let regions = |lengths: Lengths| {
        let packed = Region::start_of(PACKED, usize::from(skips.packed) + lengths.packed);
        (
            packed,
            Region::start_of(PLAIN, usize::from(skips.plain) + lengths.plain),
        )
    };
    let cparams = skips.cparams();
    let is_device = backend.node().is_some();
    let mut execute = |program, operands: &[Region]| {
        let done = backend.run(&[Step::Execute(program, operands, cparams)]);
        done.map(|done| done[0].result)
    };

    let (packed, plain) = regions(most);
    let result = match execute(decode, &[packed, plain]) {
        Err(Fault::Program(_, Failure::InvalidInput | Failure::NoRoom)) => return Ok(None),
        result => result?,
    };
    let used = Lengths::of(result);
    let (packed, plain) = regions(used);
    let is_sound = (1..=most.packed).contains(&used.packed)
        && used.plain <= most.plain
        && (!is_device || execute(check, &[plain, packed])? == result);
    if !is_sound {
        return Err(Fault::Program(decode, Failure::Difference));
    }
    Ok(Some(used))
}

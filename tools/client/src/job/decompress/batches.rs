// SPDX-License-Identifier: MIT OR Apache-2.0
//! Decoding anyone's members on the device: one unit of work for as many as fit its buffers.
//!
//! Only decoding a member shows where the next one starts, so there is a single lane.

use std::ops::ControlFlow;

use nvme_csd_programs::Skips;

use super::unpack::{self, Lengths};
use super::{Boundary, MAX_PACKED_BYTES, MAX_PLAIN_BYTES, PACKED, PLAIN, Stretch};
use crate::job::Error;
use crate::job::engine::{Engine, Fault, Region, Step};
use crate::job::lanes::{Flow, Lanes};
use crate::job::relay::Turn;

/// Loads and stores start at a multiple of this, in a buffer and in a file alike.
const DWORD: usize = 4;
const FIRST_LOAD_BYTES: usize = 1 << 20;
const MIN_LOAD_BYTES: usize = 64 << 10;

#[derive(Clone, Copy)]
struct Baton {
    at: Boundary,
    /// How much input will probably fill the output. Any more would be loaded twice.
    load_bytes: usize,
}

/// Decodes from `at` for as long as members are sound and fit.
pub(super) fn decode(
    lanes: &mut Lanes<'_>,
    stretch: &Stretch<'_>,
    at: Boundary,
) -> Result<Boundary, Error> {
    let packed = (stretch.end - at.packed).min(MAX_PACKED_BYTES as u64) as usize;
    let buffers = [DWORD + packed, DWORD + MAX_PLAIN_BYTES];
    let start = Baton {
        at,
        load_bytes: FIRST_LOAD_BYTES,
    };
    let end = lanes.run(&buffers, 1, start, |engine, turn| {
        unit(stretch, engine, turn)
    })?;
    Ok(end.at)
}

fn unit(stretch: &Stretch<'_>, engine: &mut dyn Engine, turn: &mut Turn<'_, Baton>) -> Flow<Baton> {
    let baton = turn.receive()?;
    let Baton { at, load_bytes } = baton;
    let most = (stretch.end - at.packed).min(MAX_PACKED_BYTES as u64) as usize;
    if most == 0 || turn.unit() >= stretch.max_units {
        return Ok(ControlFlow::Break(baton));
    }
    let mut used = load_and_unpack(stretch, engine, at, load_bytes.min(most))?;
    if used.is_none() && load_bytes < most {
        used = load_and_unpack(stretch, engine, at, most)?;
    }
    let Some(used) = used else {
        return Ok(ControlFlow::Break(baton));
    };
    store(stretch, engine, at.plain, used.plain)?;
    let to_fill = used.packed as u64 * MAX_PLAIN_BYTES as u64 / used.plain.max(1) as u64;
    let at = Boundary {
        packed: at.packed + used.packed as u64,
        plain: at.plain + used.plain as u64,
        member_due: false,
    };
    stretch.source.meter.reach(at.packed);
    turn.pass(Baton {
        at,
        load_bytes: to_fill.clamp(MIN_LOAD_BYTES as u64, MAX_PACKED_BYTES as u64) as usize,
    });
    Ok(ControlFlow::Continue(()))
}

fn skip(position: u64) -> u8 {
    (position % DWORD as u64) as u8
}

fn load_and_unpack(
    stretch: &Stretch<'_>,
    engine: &mut dyn Engine,
    at: Boundary,
    packed: usize,
) -> Result<Option<Lengths>, Fault> {
    let skips = Skips {
        packed: skip(at.packed),
        plain: skip(at.plain),
    };
    engine.run(&[Step::Load {
        file: &stretch.source.file,
        position: at.packed - u64::from(skips.packed),
        to: Region::start_of(PACKED, usize::from(skips.packed) + packed),
    }])?;
    let plain = MAX_PLAIN_BYTES;
    unpack::run(engine, stretch.format, skips, Lengths { packed, plain })
}

/// What completes the block that the last unit left partial goes through host memory, as that did.
/// The rest is then aligned, and can go peer-to-peer.
fn store(
    stretch: &Stretch<'_>,
    engine: &mut dyn Engine,
    position: u64,
    length: usize,
) -> Result<(), Fault> {
    let Some(file) = stretch.sink.file() else {
        return Ok(());
    };
    let block = engine.store_alignment(file).max(DWORD) as u64;
    let head = length.min((position.next_multiple_of(block) - position) as usize);
    let skip = usize::from(skip(position));
    if head > 0 {
        let from = Region::start_of(PLAIN, skip + head);
        file.write(
            position,
            &engine.run(&[Step::Fetch { from }])?[0].data[skip..],
        )?;
    }
    let rest = Region {
        buffer: PLAIN,
        offset: skip + head,
        length: length - head,
    };
    stretch.sink.store(engine, rest, position + head as u64)
}

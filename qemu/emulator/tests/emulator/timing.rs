// SPDX-License-Identifier: MIT OR Apache-2.0

//! Rates and latency. A busy machine only makes things slower, so these are all lower bounds.

use std::time::{Duration, Instant};

use nvme_csd_emulator::controller::Selection;
use nvme_csd_emulator::namespace::ComputeLimits;
use nvme_csd_emulator::timing::{Rate, Timing};

use crate::direct_host::{Device, DirectHost, Pending};
use crate::wire::{CRC32, DEFLATE, INFLATE, block_io, memory_read, memory_write};

/// Each of these takes 50 ms at `RATE`.
const LEN: u32 = 64 << 10;
const RATE: Option<Rate> = Some(Rate(std::num::NonZeroU64::new(20 * LEN as u64).unwrap()));
const EACH: Duration = Duration::from_millis(50);

fn host(timing: Timing) -> DirectHost {
    let device = Device::timed(ComputeLimits::default(), 1, 512, timing);
    DirectHost::on(device, Selection::All)
}

/// How long it takes to start some commands and to see them all succeed.
fn time<const N: usize>(start: impl FnOnce() -> [Pending; N]) -> Duration {
    let began = Instant::now();
    for pending in start() {
        pending.wait().0.unwrap();
    }
    began.elapsed()
}

#[test]
fn an_engine_is_no_faster_than_its_rate_on_the_uncompressed_side() {
    let host = host(Timing {
        engine_rate: RATE,
        ..Timing::default()
    });
    let [crc, deflate, inflate] = [CRC32, DEFLATE, INFLATE].map(|id| host.activate(id));
    let (plain, other, packed) = ((0, LEN), (1 << 20, LEN), (2 << 20, 1024));
    let both = || [plain, other].map(|range| host.start_program(crc, 0, &[range]));
    assert!(time(both) >= 2 * EACH);
    assert!(time(|| [host.start_program(deflate, 1 << 8, &[plain, packed])]) >= EACH);
    assert!(time(|| [host.start_program(inflate, 0, &[packed, other])]) >= EACH);
}

#[test]
fn transfers_share_the_link_whatever_their_namespace() {
    let host = host(Timing {
        link_rate: RATE,
        ..Timing::default()
    });
    let data = [7; LEN as usize];
    let writes = [memory_write(0, LEN), block_io(0x01, 0, LEN / 512)];
    assert!(time(|| writes.map(|sqe| host.start(1, sqe, &data))) >= 2 * EACH);
    assert_eq!(host.peek(0, LEN), data);
}

#[test]
fn latency_comes_on_top_of_the_transfer() {
    let host = host(Timing {
        link_rate: RATE,
        latency: EACH,
        ..Timing::default()
    });
    let data = [0; LEN as usize];
    assert!(time(|| [host.start(1, memory_read(0, LEN), &data)]) >= 2 * EACH);
}

#[test]
fn a_command_that_waits_out_its_latency_holds_up_no_other() {
    let host = host(Timing {
        latency: Duration::from_secs(86_400),
        ..Timing::default()
    });
    let pending = [(); 3].map(|()| host.start(1, memory_write(0, 4), b"data"));
    host.activate(CRC32);
    assert!(pending.iter().all(Pending::is_outstanding));
}

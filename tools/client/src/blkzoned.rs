// SPDX-License-Identifier: MIT OR Apache-2.0
//! The ioctls of a zoned block device, from `linux/blkzoned.h`.

use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};

const SECTOR_BYTES: u64 = 512;
const REPORT_ZONES: usize = 128;
/// `BLK_ZONE_TYPE_CONVENTIONAL`.
const CONVENTIONAL: u8 = 1;
/// `BLK_ZONE_COND_EXP_OPEN`, and with it `IMP_OPEN` and `CLOSED`.
const EXPLICITLY_OPEN: u8 = 3;
const ACTIVE: [u8; 3] = [2, EXPLICITLY_OPEN, 4];
/// `BLK_ZONE_COND_READONLY`, `FULL` and `OFFLINE`, in which the write pointer is undefined.
const WITHOUT_POINTER: [u8; 3] = [0xd, 0xe, 0xf];

/// `struct blk_zone`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct RawZone {
    start: u64,
    length: u64,
    pointer: u64,
    kind: u8,
    condition: u8,
    flags: [u8; 6],
    capacity: u64,
    reserved: [u8; 24],
}

/// `struct blk_zone_report`, with room for its zones.
#[repr(C)]
struct Report {
    sector: u64,
    count: u32,
    flags: u32,
    zones: [RawZone; REPORT_ZONES],
}

// The size in the request's number leaves out the zones.
nix::ioctl_readwrite_bad!(
    report_zones,
    nix::request_code_readwrite!(0x12, 130, 16),
    Report
);
// Their argument is `struct blk_zone_range`: the first sector, and a number of sectors.
nix::ioctl_write_ptr!(reset_zone, 0x12, 131, [u64; 2]);
nix::ioctl_write_ptr!(close_zone, 0x12, 135, [u64; 2]);
nix::ioctl_write_ptr!(finish_zone, 0x12, 136, [u64; 2]);

/// One zone, in bytes.
#[derive(Clone, Debug, Default)]
pub(crate) struct Zone {
    /// Its place on the device.
    pub(crate) range: Range<u64>,
    /// How much of it can be written.
    pub(crate) capacity: u64,
    /// How much of it may hold data. That is its capacity unless it has a write pointer.
    pub(crate) written: u64,
    pub(crate) is_conventional: bool,
    /// Whether it is open or closed, which is to say neither empty nor full.
    pub(crate) is_active: bool,
    /// The drive closes any other open zone when it has to make room.
    pub(crate) is_explicitly_open: bool,
}

/// A change of a zone's state.
#[derive(Clone, Copy)]
pub(crate) enum Action {
    Reset,
    Close,
    Finish,
}

/// Asks the drive for at most `most` zones from `offset` on. It gives `ENOTTY` if there are no zones.
///
/// After a failed write, the kernel refuses further writes to that zone until it has been reported.
pub(crate) fn report(
    device: BorrowedFd<'_>,
    mut offset: u64,
    most: usize,
) -> nix::Result<Vec<Zone>> {
    let mut zones = Vec::new();
    while zones.len() < most {
        let mut request = Report {
            sector: offset / SECTOR_BYTES,
            count: REPORT_ZONES.min(most - zones.len()) as u32,
            flags: 0,
            zones: [RawZone::default(); REPORT_ZONES],
        };
        // SAFETY: `request` has the kernel's layout, and room for as many zones as it asks for.
        unsafe { report_zones(device.as_raw_fd(), &mut request) }?;
        let found = request.zones.iter().take(request.count as usize);
        zones.extend(found.map(Zone::from));
        match zones.last() {
            Some(last) if last.range.end > offset => offset = last.range.end,
            _ => break,
        }
    }
    Ok(zones)
}

/// Changes the state of `zone`.
pub(crate) fn manage(device: BorrowedFd<'_>, zone: &Zone, action: Action) -> nix::Result<()> {
    let Range { start, end } = zone.range;
    let sectors = [start / SECTOR_BYTES, (end - start) / SECTOR_BYTES];
    let ioctl = match action {
        Action::Reset => reset_zone,
        Action::Close => close_zone,
        Action::Finish => finish_zone,
    };
    // SAFETY: Each of the three only reads a range, and `sectors` has its layout.
    unsafe { ioctl(device.as_raw_fd(), &sectors) }.map(drop)
}

impl From<&RawZone> for Zone {
    fn from(raw: &RawZone) -> Self {
        let is_conventional = raw.kind == CONVENTIONAL;
        let written = match is_conventional || WITHOUT_POINTER.contains(&raw.condition) {
            true => raw.capacity,
            false => raw.pointer.saturating_sub(raw.start).min(raw.capacity),
        };
        Self {
            range: raw.start * SECTOR_BYTES..(raw.start + raw.length) * SECTOR_BYTES,
            capacity: raw.capacity * SECTOR_BYTES,
            written: written * SECTOR_BYTES,
            is_conventional,
            is_active: ACTIVE.contains(&raw.condition),
            is_explicitly_open: raw.condition == EXPLICITLY_OPEN,
        }
    }
}

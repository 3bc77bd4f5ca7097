// SPDX-License-Identifier: GPL-2.0

//! Identify data, checked as it is read: the rest of the driver trusts these values.

use super::{
    command::{Cns, Csi},
    field, Invalid,
};
use crate::align::Align;

/// The most ranges that the standard allows in one list.
pub(crate) const MAX_RANGES: u32 = 128;

const MAX_RANGE_UNIT: u32 = 1 << 20;
const MIN_MEMORY_BYTES: u64 = 1 << 16;
const MAX_MEMORY_BYTES: u64 = 1 << 48;

/// From Identify Controller.
pub(crate) struct Identity {
    pub(crate) serial: [u8; 20],
    pub(crate) model: [u8; 40],
    pub(crate) firmware: [u8; 8],
    pub(crate) subsystem: [u8; 256],
    pub(crate) has_compare: bool,
    pub(crate) has_memory_copy: bool,
    /// Whether it offers the descriptor format for Memory Copy from blocks.
    pub(crate) copies_from_blocks: bool,
    pub(crate) has_nvm_copy: bool,
    pub(crate) reports_reachability: bool,
}

impl Identity {
    pub(crate) fn parse(data: &[u8]) -> Self {
        let has = |offset, bit: u32| u16::from_le_bytes(field(data, offset)) & (1 << bit) != 0;
        Self {
            serial: field(data, 4),
            model: field(data, 24),
            firmware: field(data, 64),
            subsystem: field(data, 768),
            has_compare: has(520, 0),
            has_memory_copy: has(534, 4),
            copies_from_blocks: has(534, 2),
            has_nvm_copy: has(520, 8),
            reports_reachability: has(134, 0),
        }
    }

    /// The serial number without its padding, which some devices make of NULs.
    pub(crate) fn serial_text(&self) -> &[u8] {
        let text = self.serial.split(|&byte| byte == 0).next();
        text.unwrap_or_default().trim_ascii()
    }
}

/// Whether a namespace may be attached to other controllers too (NMIC bit 0), from the structure
/// that `cns` names.
pub(crate) fn is_shared(cns: Cns, data: &[u8]) -> bool {
    let [nmic] = match cns {
        Cns::AnyNamespace => field(data, 1),
        _ => field(data, 30),
    };
    nmic & 1 != 0
}

/// Finds the command set in a namespace's identification descriptors.
pub(crate) fn command_set(mut descriptors: &[u8]) -> Csi {
    while let [kind, length @ 1..=u8::MAX, _, _, rest @ ..] = descriptors {
        if let (4, [csi, ..]) = (kind, rest) {
            return Csi(*csi);
        }
        descriptors = rest.get(usize::from(*length)..).unwrap_or_default();
    }
    Csi::NVM
}

/// From a compute namespace.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct ComputeLimits {
    /// What a range's start and length are multiples of.
    pub(crate) range_unit: Align,
    pub(crate) max_ranges: u32,
    pub(crate) max_active: usize,
    /// What the pieces of a downloaded program are multiples of. `None` if that is absurd.
    pub(crate) load_unit: Option<Align>,
    /// The room for all downloaded programs together.
    pub(crate) program_bytes: u64,
}

impl ComputeLimits {
    pub(crate) fn parse(data: &[u8]) -> Result<Self, Invalid> {
        let granularity = u16::from_le_bytes(field(data, 4));
        let range_unit = (1u32.checked_shl(granularity.into()))
            .filter(|&unit| unit <= MAX_RANGE_UNIT)
            .and_then(Align::new)
            .ok_or(Invalid("the range unit (MRSG) exceeds 1 MiB"))?;
        let [load_granularity] = field(data, 16);
        let load_unit = 1u32
            .checked_shl(load_granularity.into())
            .and_then(Align::new);
        Ok(Self {
            range_unit: range_unit.max(Align::DWORD),
            load_unit: load_unit.map(|unit| unit.max(Align::DWORD)),
            program_bytes: match u64::from_le_bytes(field(data, 8)) {
                0 => u64::MAX,
                mebibytes => mebibytes.saturating_mul(1 << 20),
            },
            max_active: match u16::from_le_bytes(field(data, 0)) {
                0 => usize::MAX,
                programs => programs.into(),
            },
            max_ranges: match field(data, 6) {
                [0] => MAX_RANGES,
                [ranges] => MAX_RANGES.min(ranges.into()),
            },
        })
    }
}

/// From a memory namespace.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct MemoryLimits {
    pub(crate) bytes: u64,
    /// The most that one Memory Copy moves from one source: a multiple of 4, possibly 0.
    pub(crate) max_copy_bytes: u64,
}

impl MemoryLimits {
    pub(crate) fn parse(data: &[u8]) -> Result<Self, Invalid> {
        let bytes = u64::from_le_bytes(field(data, 0));
        if !(MIN_MEMORY_BYTES..=MAX_MEMORY_BYTES).contains(&bytes) {
            return Err(Invalid(
                "the memory size (NSZE) is not from 64 KiB to 256 TiB",
            ));
        }
        let per_command = u64::from_le_bytes(field(data, 13));
        let per_source = u32::from_le_bytes(field(data, 21)).into();
        let limit = [per_command, per_source]
            .into_iter()
            .filter(|&limit| limit != 0)
            .min();
        Ok(Self {
            bytes,
            max_copy_bytes: Align::DWORD.down(limit.unwrap_or(u64::MAX)),
        })
    }
}

/// From a block namespace.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct BlockLimits {
    pub(crate) block: Align,
    /// The most that one NVM Copy moves from one source; not 0.
    pub(crate) max_copy_blocks: u32,
}

impl BlockLimits {
    /// `None` if it is inactive, or its blocks have metadata, which local memory has no place for.
    pub(crate) fn parse(data: &[u8]) -> Option<Self> {
        let [format] = field(data, 26);
        let index = usize::from((format & 0xf) | ((format >> 1) & 0x30));
        let [0, 0, shift @ 9..=16, _] = field(data, 128 + 4 * index) else {
            return None;
        };
        let per_source = u16::from_le_bytes(field(data, 74)).into();
        let per_command = u32::from_le_bytes(field(data, 76));
        let limits = [per_source, per_command, u16::MAX.into()].into_iter();
        Some(Self {
            block: Align::new(1 << shift)?,
            max_copy_blocks: limits.filter(|&limit| limit != 0).min()?,
        })
    }
}

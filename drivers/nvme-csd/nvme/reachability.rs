// SPDX-License-Identifier: GPL-2.0

//! Whether two namespaces can use each other's data: the Reachability Associations log (1Bh).

use super::field;

/// As much of the log as the driver reads.
pub(crate) const LOG_BYTES: usize = 2048;

const HEADER_BYTES: usize = 16;
const DESCRIPTOR_BYTES: usize = 32;

/// A namespace's group (RGRPID), from its Identify data that is independent of the command set.
pub(crate) fn group(identify: &[u8]) -> u32 {
    u32::from_le_bytes(field(identify, 20))
}

/// Whether `log` says that different namespaces in these groups do not reach each other. If it is
/// cut short it says nothing, and the device is left to refuse.
pub(crate) fn keeps_apart(log: &[u8], [a, b]: [u32; 2]) -> bool {
    let mut rest = log.get(HEADER_BYTES..).unwrap_or_default();
    for _ in 0..u16::from_le_bytes(field(log, 8)) {
        let count = u32::from_le_bytes(field(rest, 4)) as usize;
        let list = rest.get(DESCRIPTOR_BYTES..);
        let Some((list, after)) = list.and_then(|it| it.split_at_checked(count.saturating_mul(4)))
        else {
            return false;
        };
        let has = |group: u32| list.chunks_exact(4).any(|id| id == group.to_le_bytes());
        // The members of one group reach each other only if it is listed alone.
        if has(a) && has(b) && (a != b || count == 1) {
            return false;
        }
        rest = after;
    }
    true
}

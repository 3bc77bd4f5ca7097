// SPDX-License-Identifier: GPL-2.0

//! The module parameter `shared_memory=SERIAL:OFFSET:LENGTH[,...]`.
//!
//! NVMe has no command that allocates local memory. So where another host can reach a memory
//! namespace, only the administrator can say which part of it is this host's.

use core::ops::Range;

/// What is wrong with the parameter.
type Complaint = &'static str;

/// Checks the whole parameter, including the entries for devices that are not present.
pub(crate) fn check(text: &[u8]) -> Result<(), Complaint> {
    for (n, entry) in entries(text).enumerate() {
        let (serial, _) = entry?;
        let mut earlier = entries(text).take(n).flatten();
        if earlier.any(|(other, _)| other == serial) {
            return Err("a serial number is given twice");
        }
    }
    Ok(())
}

/// The bytes of local memory that this host owns on the device with that serial number.
pub(crate) fn part(text: &[u8], serial: &[u8]) -> Option<Range<u64>> {
    let mut entries = entries(text).flatten();
    entries.find_map(|(other, part)| (other == serial).then_some(part))
}

fn entries(text: &[u8]) -> impl Iterator<Item = Result<(&[u8], Range<u64>), Complaint>> {
    let entries = text.split(|&byte| byte == b',').map(<[u8]>::trim_ascii);
    entries.filter(|text| !text.is_empty()).map(entry)
}

fn entry(text: &[u8]) -> Result<(&[u8], Range<u64>), Complaint> {
    // From the right, since a serial number may have a colon.
    let mut fields = text.rsplitn(3, |&byte| byte == b':');
    let (Some(length), Some(offset), Some(serial @ [_, ..])) =
        (fields.next(), fields.next(), fields.next())
    else {
        return Err("an entry is not SERIAL:OFFSET:LENGTH");
    };
    let offset = size(offset).ok_or("an offset is not a number of bytes, such as 0 or 64M")?;
    let length = size(length).ok_or("a length is not a number of bytes, such as 64M")?;
    match offset.checked_add(length) {
        _ if length == 0 => Err("a length is 0"),
        None => Err("a part ends beyond 2^64"),
        Some(end) => Ok((serial, offset..end)),
    }
}

/// Decimal, or hexadecimal after `0x`, and then an optional K, M or G.
fn size(text: &[u8]) -> Option<u64> {
    let (digits, unit) = match text {
        [digits @ .., b'K' | b'k'] => (digits, 1 << 10),
        [digits @ .., b'M' | b'm'] => (digits, 1 << 20),
        [digits @ .., b'G' | b'g'] => (digits, 1 << 30),
        digits => (digits, 1),
    };
    let digits = core::str::from_utf8(digits).ok()?;
    let number = match digits.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => digits.parse(),
    };
    number.ok()?.checked_mul(unit)
}

// SPDX-License-Identifier: MIT OR Apache-2.0
//! The part of a shared memory namespace that the administrator gives to this host.

use std::ops::Range;

pub(super) const VARIABLE: &str = "NVME_CSD_SHARED_MEMORY";

/// The part for `serial` in a list of `SERIAL:OFFSET:LENGTH`, or what is wrong with the list.
pub(super) fn part(list: &str, serial: &str) -> Result<Option<Range<u64>>, String> {
    let mut parts: Vec<(&str, Range<u64>)> = Vec::new();
    for entry in list
        .split(',')
        .map(str::trim)
        .filter(|entry| !entry.is_empty())
    {
        let (name, range) = parse(entry).ok_or_else(|| {
            format!(
                "{VARIABLE} has {entry:?}, which is not SERIAL:OFFSET:LENGTH with a length above 0"
            )
        })?;
        if parts.iter().any(|(other, _)| *other == name) {
            return Err(format!("{VARIABLE} names {name:?} twice"));
        }
        parts.push((name, range));
    }
    Ok(parts
        .into_iter()
        .find(|(name, _)| *name == serial)
        .map(|(_, range)| range))
}

/// A serial number may contain colons.
fn parse(entry: &str) -> Option<(&str, Range<u64>)> {
    let mut fields = entry.rsplitn(3, ':');
    let (length, offset) = (size(fields.next()?)?, size(fields.next()?)?);
    let serial = fields
        .next()
        .filter(|serial| !serial.is_empty() && length > 0)?;
    Some((serial, offset..offset.checked_add(length)?))
}

/// Decimal or hexadecimal, with an optional K, M or G, as the module's parameter has them.
fn size(text: &str) -> Option<u64> {
    let text = text.to_ascii_lowercase();
    let suffixes = [('k', 1 << 10), ('m', 1 << 20), ('g', 1 << 30)].into_iter();
    let mut scaled = suffixes.filter_map(|(suffix, unit)| Some((text.strip_suffix(suffix)?, unit)));
    let (digits, unit) = scaled.next().unwrap_or((&text, 1));
    let (digits, radix) = digits
        .strip_prefix("0x")
        .map_or((digits, 10), |hex| (hex, 16));
    u64::from_str_radix(digits, radix).ok()?.checked_mul(unit)
}

#[cfg(test)]
mod tests {
    use super::part;

    #[test]
    fn a_list_gives_one_serial_number_s_part_or_names_its_own_fault() {
        let list = "A:0:1M, B:1:0x1000:64k\r\n";
        assert_eq!(part(list, "A"), Ok(Some(0..1 << 20)));
        assert_eq!(part(list, "B:1"), Ok(Some(4096..4096 + 65_536)));
        assert_eq!([part(list, "B"), part("", "A")], [Ok(None), Ok(None)]);
        for bad in ["A:1M", "A:0:0", ":0:1", "A:0:1T", "A:1:0xffffffffffffffff"] {
            assert!(part(bad, "Z").unwrap_err().contains(bad), "{bad}");
        }
        assert!(part("A:0:1,A:1:1", "Z").unwrap_err().ends_with("twice"));
    }
}

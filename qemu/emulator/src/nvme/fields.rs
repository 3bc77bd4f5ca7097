// SPDX-License-Identifier: MIT OR Apache-2.0

//! Little-endian fields at fixed offsets. An offset never comes from the host.

fn array_at<const N: usize>(bytes: &[u8], offset: usize) -> [u8; N] {
    std::array::from_fn(|index| bytes[offset + index])
}

pub(crate) fn u16_at(bytes: &[u8], offset: usize) -> u16 {
    u16::from_le_bytes(array_at(bytes, offset))
}

pub(crate) fn u32_at(bytes: &[u8], offset: usize) -> u32 {
    u32::from_le_bytes(array_at(bytes, offset))
}

pub(crate) fn u64_at(bytes: &[u8], offset: usize) -> u64 {
    u64::from_le_bytes(array_at(bytes, offset))
}

pub(crate) fn put(bytes: &mut [u8], offset: usize, field: impl AsRef<[u8]>) {
    let field = field.as_ref();
    bytes[offset..][..field.len()].copy_from_slice(field);
}

/// Writes ASCII `text`, cut or padded with spaces to `width`.
pub(crate) fn put_text(bytes: &mut [u8], offset: usize, width: usize, text: &str) {
    put(bytes, offset, format!("{text:width$.width$}"));
}

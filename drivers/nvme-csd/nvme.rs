// SPDX-License-Identifier: GPL-2.0

//! Wire formats. Nothing here touches a device, and byte order goes no further than this module.

pub(crate) mod command;
pub(crate) mod effects;
pub(crate) mod identify;
pub(crate) mod program_list;
pub(crate) mod program_types;
pub(crate) mod reachability;
pub(crate) mod status;

/// What is invalid in a structure that the device sent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Invalid(pub(crate) &'static str);

/// `N` bytes of a structure that the device sent; zeros past its end.
fn field<const N: usize>(data: &[u8], offset: usize) -> [u8; N] {
    let bytes = data.get(offset..).and_then(<[u8]>::first_chunk);
    bytes.copied().unwrap_or([0; N])
}

// SPDX-License-Identifier: GPL-2.0

//! Copies to and from the caller's memory.

use kernel::{prelude::*, uaccess::UserSlice};
use zerocopy::Immutable;

/// The address of entry `index` of an array of `T`.
pub(super) fn entry<T>(array: u64, index: u32) -> Result<UserPtr> {
    let address = array.checked_add(u64::from(index) * size_of::<T>() as u64);
    pointer(address.ok_or(EFAULT)?)
}

pub(super) fn pointer(address: u64) -> Result<UserPtr> {
    Ok(UserPtr::from_addr(address.try_into().map_err(|_| EFAULT)?))
}

pub(super) fn read<T: FromBytes + IntoBytes>(from: UserPtr) -> Result<T> {
    let mut value = T::new_zeroed();
    read_bytes(from, value.as_mut_bytes())?;
    Ok(value)
}

pub(super) fn write<T: IntoBytes + Immutable + ?Sized>(to: UserPtr, value: &T) -> Result {
    let bytes = value.as_bytes();
    UserSlice::new(to, bytes.len()).writer().write_slice(bytes)
}

pub(super) fn read_bytes(from: UserPtr, to: &mut [u8]) -> Result {
    UserSlice::new(from, to.len()).reader().read_slice(to)
}

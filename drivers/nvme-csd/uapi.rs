// SPDX-License-Identifier: GPL-2.0

//! `include/uapi/linux/nvme_csd.h`, as bindgen reads it.

#![allow(dead_code, non_camel_case_types, unreachable_pub, unsafe_code)]
#![allow(clippy::undocumented_unsafe_blocks)]

use kernel::ioctl::{_IOR, _IOW, _IOWR};

include!(concat!(env!("NVME_CSD_GENERATED"), "/uapi_generated.rs"));

// bindgen cannot expand these macros.
const TYPE: u32 = NVME_CSD_IOC_TYPE as u32;
pub(crate) const IOC_INFO: u32 = _IOR::<nvme_csd_info>(TYPE, 0xc0);
pub(crate) const IOC_PROGRAMS: u32 = _IOWR::<nvme_csd_programs>(TYPE, 0xc1);
pub(crate) const IOC_ALLOC: u32 = _IOWR::<nvme_csd_alloc>(TYPE, 0xc2);
pub(crate) const IOC_FREE: u32 = _IOW::<u32>(TYPE, 0xc3);
pub(crate) const IOC_ADD_FILE: u32 = _IOWR::<nvme_csd_file>(TYPE, 0xc4);
pub(crate) const IOC_REMOVE_FILE: u32 = _IOW::<u32>(TYPE, 0xc5);
pub(crate) const IOC_SUBMIT: u32 = _IOWR::<nvme_csd_submit>(TYPE, 0xc6);
pub(crate) const IOC_REAP: u32 = _IOW::<nvme_csd_reap>(TYPE, 0xc7);
pub(crate) const IOC_COUNTERS: u32 = _IOR::<nvme_csd_counters>(TYPE, 0xc8);
pub(crate) const IOC_COUNT_JOB: u32 = _IOW::<nvme_csd_job>(TYPE, 0xc9);
pub(crate) const IOC_PROGRAM_TYPES: u32 = _IOWR::<nvme_csd_programs>(TYPE, 0xca);
pub(crate) const IOC_LOAD_PROGRAM: u32 = _IOWR::<nvme_csd_load_program>(TYPE, 0xcb);
pub(crate) const IOC_UNLOAD_PROGRAM: u32 = _IOW::<u32>(TYPE, 0xcc);
pub(crate) const IOC_PROVE_FILE: u32 = _IOWR::<nvme_csd_file>(TYPE, 0xcd);
pub(crate) const IOC_PROGRAM_LIST: u32 = _IOWR::<nvme_csd_programs>(TYPE, 0xce);

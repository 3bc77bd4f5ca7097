// SPDX-License-Identifier: MIT OR Apache-2.0
// Made by tools/sys/generate. Do not edit.

pub const NVME_CSD_TRANSPORT_PCIE: u32 = 1;
pub const NVME_CSD_TRANSPORT_FABRICS: u32 = 2;
pub const NVME_CSD_FEATURE_LOAD_PROGRAM: u32 = 1;
pub const NVME_CSD_FEATURE_PROVE_FILE: u32 = 2;
pub const NVME_CSD_FEATURE_PROGRAM_INDEX: u32 = 4;
pub const NVME_CSD_FEATURE_DISCARD: u32 = 8;
pub const NVME_CSD_PROGRAM_HAS_ID: u32 = 1;
pub const NVME_CSD_PATH_NONE: u32 = 0;
pub const NVME_CSD_PATH_P2P: u32 = 1;
pub const NVME_CSD_PATH_HOST_MEMORY: u32 = 2;
pub const NVME_CSD_PATH_CPU: u32 = 3;
pub const NVME_CSD_REASON_NONE: u32 = 0;
pub const NVME_CSD_REASON_NO_CMB: u32 = 1;
pub const NVME_CSD_REASON_FABRICS: u32 = 2;
pub const NVME_CSD_REASON_FILESYSTEM: u32 = 3;
pub const NVME_CSD_REASON_FILE: u32 = 4;
pub const NVME_CSD_REASON_INTEGRITY: u32 = 5;
pub const NVME_CSD_REASON_DRIVE: u32 = 6;
pub const NVME_CSD_REASON_NO_ROUTE: u32 = 7;
pub const NVME_CSD_REASON_UNALIGNED: u32 = 8;
pub const NVME_CSD_REASON_CMB_BUSY: u32 = 9;
pub const NVME_CSD_REASON_INPUT: u32 = 10;
pub const NVME_CSD_REASON_DEVICE: u32 = 11;
pub const NVME_CSD_REASON_CMB_LOST: u32 = 12;
pub const NVME_CSD_REASON_UNREACHABLE: u32 = 13;
pub const NVME_CSD_REASON_UNPROVEN: u32 = 14;
pub const NVME_CSD_REASON_DROPPED: u32 = 15;
pub const NVME_CSD_REASON_IO_ERROR: u32 = 16;
pub const NVME_CSD_REASON_CMB_DEAD: u32 = 17;
pub const NVME_CSD_REASON_MERGING: u32 = 18;
pub const NVME_CSD_OP_LOAD_FILE: u32 = 1;
pub const NVME_CSD_OP_LOAD_MEMORY: u32 = 2;
pub const NVME_CSD_OP_STORE_FILE: u32 = 3;
pub const NVME_CSD_OP_STORE_MEMORY: u32 = 4;
pub const NVME_CSD_OP_EXECUTE: u32 = 5;
pub const NVME_CSD_OP_FILL: u32 = 6;
pub const NVME_CSD_OP_COPY: u32 = 7;
pub const NVME_CSD_F_LINK: u32 = 1;
pub const NVME_CSD_F_LENGTH_FROM_RESULT: u32 = 2;
pub const NVME_CSD_F_REQUIRE_P2P: u32 = 4;
pub const NVME_CSD_F_LOADED_PROGRAM: u32 = 8;
pub const NVME_CSD_F_PROGRAM_INDEX: u32 = 16;
pub const NVME_CSD_F_DISCARD: u32 = 32;
pub const NVME_CSD_DONE: u32 = 0;
pub const NVME_CSD_CANCELED: u32 = 1;
pub const NVME_CSD_FILE_ERROR: u32 = 2;
pub const NVME_CSD_END_OF_FILE: u32 = 3;
pub const NVME_CSD_DEVICE_ERROR: u32 = 4;
pub const NVME_CSD_RESET: u32 = 5;
pub const NVME_CSD_GONE: u32 = 6;
pub const NVME_CSD_NOT_P2P: u32 = 7;
pub const NVME_CSD_TOO_LONG: u32 = 8;
pub const NVME_CSD_NO_PROGRAM: u32 = 9;
pub const NVME_CSD_HOST_ERROR: u32 = 10;
pub const NVME_CSD_WAIT_FOREVER: u32 = 4294967295;
pub const NVME_CSD_IOC_TYPE: u8 = 78u8;
pub type __u8 = ::core::ffi::c_uchar;
pub type __s32 = ::core::ffi::c_int;
pub type __u32 = ::core::ffi::c_uint;
pub type __u64 = ::core::ffi::c_ulonglong;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct nvme_csd_info {
    pub features: __u64,
    pub memory_bytes: __u64,
    pub memory_free: __u64,
    pub cmb_bytes: __u64,
    pub resets: __u64,
    pub max_memory_bytes: __u64,
    pub max_staged_bytes: __u64,
    pub controller: __u32,
    pub transport: __u32,
    pub compute_nsid: __u32,
    pub memory_nsid: __u32,
    pub alignment: __u32,
    pub max_transfer_bytes: __u32,
    pub max_operands: __u32,
    pub max_params_bytes: __u32,
    pub max_ops: __u32,
    pub max_buffers: __u32,
    pub max_files: __u32,
    pub reserved0: __u32,
    pub model: [__u8; 48usize],
    pub serial: [__u8; 24usize],
    pub firmware: [__u8; 16usize],
    pub address: [__u8; 32usize],
    pub max_programs: __u32,
    pub max_program_bytes: __u32,
    pub lender: [__u8; 32usize],
    pub reserved: [__u64; 15usize],
}
impl Default for nvme_csd_info {
    fn default() -> Self {
        let mut s = ::core::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::core::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct nvme_csd_program {
    pub id: __u64,
    pub reserved: __u64,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct nvme_csd_program_entry {
    pub id: __u64,
    pub index: __u32,
    pub code: __u32,
    pub flags: __u32,
    pub reserved: __u32,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct nvme_csd_program_type {
    pub code: __u8,
    pub version: __u8,
    pub reserved: [__u8; 6usize],
    pub detail: [__u8; 24usize],
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct nvme_csd_programs {
    pub programs: __u64,
    pub capacity: __u32,
    pub count: __u32,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct nvme_csd_load_program {
    pub image: __u64,
    pub size: __u32,
    pub code: __u32,
    pub flags: __u32,
    pub program: __u32,
    pub reserved: [__u64; 2usize],
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct nvme_csd_alloc {
    pub size: __u64,
    pub flags: __u32,
    pub buffer: __u32,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct nvme_csd_file {
    pub fd: __s32,
    pub flags: __u32,
    pub file: __u32,
    pub path: __u32,
    pub reason: __u32,
    pub load_alignment: __u32,
    pub store_alignment: __u32,
    pub distance: __u32,
    pub reserved: [__u64; 2usize],
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct nvme_csd_operand {
    pub buffer: __u32,
    pub reserved: __u32,
    pub offset: __u64,
    pub length: __u64,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct nvme_csd_op {
    pub opcode: __u32,
    pub flags: __u32,
    pub user_data: __u64,
    pub operands: __u64,
    pub nr_operands: __u32,
    pub file: __u32,
    pub position: __u64,
    pub program: __u64,
    pub cparam1: __u64,
    pub cparam2: __u64,
    pub params: __u64,
    pub params_len: __u32,
    pub reserved0: __u32,
    pub reserved: [__u64; 2usize],
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct nvme_csd_submit {
    pub ops: __u64,
    pub count: __u32,
    pub flags: __u32,
    pub refused: __u32,
    pub reserved: __u32,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct nvme_csd_completion {
    pub user_data: __u64,
    pub result: __u64,
    pub outcome: __u32,
    pub error: __u32,
    pub status: __u32,
    pub path: __u32,
    pub reason: __u32,
    pub reserved: [__u32; 3usize],
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct nvme_csd_reap {
    pub completions: __u64,
    pub capacity: __u32,
    pub min: __u32,
    pub timeout_ms: __u32,
    pub flags: __u32,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct nvme_csd_job {
    pub path: __u32,
    pub reason: __u32,
    pub bytes: __u64,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct nvme_csd_counters {
    pub operations: [__u64; 32usize],
    pub file_bytes: [__u64; 4usize],
    pub memory_bytes: __u64,
    pub staged: [__u64; 32usize],
    pub resets: __u64,
    pub jobs: [__u64; 4usize],
    pub job_bytes: [__u64; 4usize],
    pub job_reasons: [__u64; 32usize],
    pub kernel_ok: __u64,
    pub kernel_no_room: __u64,
    pub kernel_fallbacks: [__u64; 16usize],
    pub reserved: [__u64; 32usize],
}

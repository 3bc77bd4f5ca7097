// SPDX-License-Identifier: MIT OR Apache-2.0
//! The request numbers, which bindgen cannot expand, and a function for each.

use nix::sys::ioctl::ioctl_num_type;

use crate::bindings::{
    NVME_CSD_IOC_TYPE, nvme_csd_alloc, nvme_csd_counters, nvme_csd_file, nvme_csd_info,
    nvme_csd_job, nvme_csd_load_program, nvme_csd_programs, nvme_csd_reap, nvme_csd_submit,
};

macro_rules! requests {
    ($($function:ident: $name:ident = $direction:ident($number:literal, $argument:ty);)*) => {$(
        #[doc = concat!("The request number of [`", stringify!($function), "`].")]
        pub const $name: ioctl_num_type =
            nix::$direction!(NVME_CSD_IOC_TYPE, $number, size_of::<$argument>());

        nix::ioctl_readwrite_bad!(
            #[doc = concat!("Calls [`", stringify!($name), "`].")]
            ///
            /// # Safety
            ///
            /// `fd` is a node of the driver. `data`, and every address that the call reaches
            /// through it, is valid for the access that the header describes, when it happens.
            $function,
            $name,
            $argument
        );
    )*};
}

requests! {
    info: NVME_CSD_IOC_INFO = request_code_read(0xc0, nvme_csd_info);
    programs: NVME_CSD_IOC_PROGRAMS = request_code_readwrite(0xc1, nvme_csd_programs);
    alloc: NVME_CSD_IOC_ALLOC = request_code_readwrite(0xc2, nvme_csd_alloc);
    free: NVME_CSD_IOC_FREE = request_code_write(0xc3, u32);
    add_file: NVME_CSD_IOC_ADD_FILE = request_code_readwrite(0xc4, nvme_csd_file);
    remove_file: NVME_CSD_IOC_REMOVE_FILE = request_code_write(0xc5, u32);
    submit: NVME_CSD_IOC_SUBMIT = request_code_readwrite(0xc6, nvme_csd_submit);
    reap: NVME_CSD_IOC_REAP = request_code_write(0xc7, nvme_csd_reap);
    counters: NVME_CSD_IOC_COUNTERS = request_code_read(0xc8, nvme_csd_counters);
    count_job: NVME_CSD_IOC_COUNT_JOB = request_code_write(0xc9, nvme_csd_job);
    program_types: NVME_CSD_IOC_PROGRAM_TYPES = request_code_readwrite(0xca, nvme_csd_programs);
    load_program: NVME_CSD_IOC_LOAD_PROGRAM = request_code_readwrite(0xcb, nvme_csd_load_program);
    unload_program: NVME_CSD_IOC_UNLOAD_PROGRAM = request_code_write(0xcc, u32);
    prove_file: NVME_CSD_IOC_PROVE_FILE = request_code_readwrite(0xcd, nvme_csd_file);
    program_list: NVME_CSD_IOC_PROGRAM_LIST = request_code_readwrite(0xce, nvme_csd_programs);
}

// SPDX-License-Identifier: MIT OR Apache-2.0
//! The bindings against the header, as the rig's bindgen and C compiler read it.

use std::io::Write;
use std::process::{Command, Stdio};

use nvme_csd_sys::{bindings, ioctl};

const TOP: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// Each name as C spells it, with the value that Rust gives it.
macro_rules! sizes {
    ($($name:ident),*) => {
        [$((concat!("sizeof(struct ", stringify!($name), ")"), size_of::<bindings::$name>() as u64)),*]
    };
}
macro_rules! requests {
    ($($name:ident),*) => { [$((stringify!($name), u64::from(ioctl::$name as u32))),*] };
}

fn structure_sizes() -> [(&'static str, u64); 15] {
    sizes!(
        nvme_csd_info,
        nvme_csd_program,
        nvme_csd_programs,
        nvme_csd_alloc,
        nvme_csd_file,
        nvme_csd_operand,
        nvme_csd_op,
        nvme_csd_submit,
        nvme_csd_completion,
        nvme_csd_reap,
        nvme_csd_job,
        nvme_csd_counters,
        nvme_csd_program_type,
        nvme_csd_load_program,
        nvme_csd_program_entry
    )
}

fn assert_in_c(options: &[&str], values: &[(&str, u64)]) {
    let mut clang = Command::new(format!("{TOP}/qemu/enter"))
        .args(["clang", "-fsyntax-only", "-Werror", "-Wpadded", "-xc", "-"])
        .args(["-include", &format!("{TOP}/include/uapi/linux/nvme_csd.h")])
        .args(options)
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    let mut source = clang.stdin.take().unwrap();
    for (expression, value) in values {
        writeln!(source, "_Static_assert({expression} == {value}, \"\");").unwrap();
    }
    drop(source);
    assert!(clang.wait().unwrap().success());
}

#[test]
fn the_committed_bindings_are_what_bindgen_makes() {
    let mut generate = Command::new(format!("{TOP}/tools/sys/generate"));
    let made = generate.stderr(Stdio::inherit()).output().unwrap();
    assert!(made.status.success());
    assert!(
        made.stdout == include_bytes!("../src/bindings.rs"),
        "run: tools/sys/generate >tools/sys/src/bindings.rs"
    );
}

#[test]
fn structures_keep_their_sizes() {
    let sizes = structure_sizes().map(|(_, size)| size);
    assert_eq!(
        sizes,
        [
            384, 16, 16, 16, 48, 24, 96, 24, 48, 24, 16, 1280, 32, 40, 24
        ]
    );
}

#[test]
fn structures_have_no_hidden_padding_and_one_size_for_32_and_64_bits() {
    assert_in_c(&[], &structure_sizes());
    let for_32_bits = ["-m32", "-isystem", "/usr/include/x86_64-linux-gnu"];
    assert_in_c(&for_32_bits, &structure_sizes());
}

#[test]
fn request_numbers_are_the_headers() {
    let requests = requests!(
        NVME_CSD_IOC_INFO,
        NVME_CSD_IOC_PROGRAMS,
        NVME_CSD_IOC_ALLOC,
        NVME_CSD_IOC_FREE,
        NVME_CSD_IOC_ADD_FILE,
        NVME_CSD_IOC_REMOVE_FILE,
        NVME_CSD_IOC_SUBMIT,
        NVME_CSD_IOC_REAP,
        NVME_CSD_IOC_COUNTERS,
        NVME_CSD_IOC_COUNT_JOB,
        NVME_CSD_IOC_PROGRAM_TYPES,
        NVME_CSD_IOC_LOAD_PROGRAM,
        NVME_CSD_IOC_UNLOAD_PROGRAM,
        NVME_CSD_IOC_PROVE_FILE,
        NVME_CSD_IOC_PROGRAM_LIST
    );
    assert_in_c(&[], &requests);
}

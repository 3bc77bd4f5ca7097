// SPDX-License-Identifier: MIT OR Apache-2.0
//! The examples in Rust and C build and work, and so does the library's reference.

use std::env;

use anyhow::Result;
use nvme_csd_harness::command::Run;
use nvme_csd_harness::{checkout, cmd};

use crate::registry::tests;
use crate::support::scratch::Scratch;

tests! {
    both_examples_go_peer_to_peer_and_agree_with_gzip: [HOST],
    the_library_s_reference_has_no_broken_link: [HOST],
}

/// The last eight bytes of a gzip file are the CRC-32 and the size.
const SCRIPT: &str = r#"
    seq 400000 >/mnt/src/plain
    pack /mnt/src/plain /mnt/dst/packed.gz
    gzip -dc /mnt/dst/packed.gz | cmp - /mnt/src/plain
    crc32 /dev/nvme-csd* /mnt/src/plain
    gzip -1 </mnt/src/plain | tail -c 8 | od -An -N4 -tx4
"#;

fn both_examples_go_peer_to_peer_and_agree_with_gzip() -> Result<()> {
    let scratch = Scratch::new()?;
    let (pack, crc32) = (
        env::current_exe()?.with_file_name("examples/pack"),
        scratch.path("crc32"),
    );
    // With csdctl, the library's dependencies get the features that they were already built with.
    cmd!(
        "cargo",
        "build",
        "--release",
        "-p",
        "csdctl",
        "-p",
        "nvme-csd"
    )
    .args(["--example", "pack"])
    .current_dir(checkout::path(""))
    .succeed()?;
    checkout::native("gcc")
        .args(["-Wall", "-Wextra", "-Werror", "-Iinclude/uapi", "-o"])
        .args([&crc32, &checkout::path("tools/client/examples/crc32.c")])
        .current_dir(checkout::path(""))
        .bytes()?;

    let mut guest = checkout::rig();
    guest.arg("--program").arg(pack).arg("--program").arg(crc32);
    let output = guest.args(["--", "sh", "-ec", SCRIPT]).text()?;
    let lines: Vec<_> = output.lines().map(str::trim).collect();
    assert!(
        matches!(*lines, [packed, ours, gzip_s]
            if packed.ends_with("by the p2p path") && ours == format!("{gzip_s} p2p")),
        "{output}"
    );
    Ok(())
}

fn the_library_s_reference_has_no_broken_link() -> Result<()> {
    cmd!("cargo", "doc", "--release", "--no-deps", "-p", "nvme-csd")
        .env("RUSTDOCFLAGS", "-D warnings")
        .current_dir(checkout::path(""))
        .succeed()
        .map(drop)
}

// SPDX-License-Identifier: MIT OR Apache-2.0
//! The examples in Rust and C build and work, and so does the library's reference.

use std::env;

use anyhow::Result;
use nvme_csd_harness::command::Run;
use nvme_csd_harness::{checkout, cmd};

use crate::registry::tests;
use crate::support::scratch::Scratch;

tests! {
    the_examples_go_peer_to_peer_and_agree_with_other_code: [HOST],
    without_its_ebpf_feature_the_library_needs_no_cranelift: [HOST],
    the_library_s_reference_has_no_broken_link: [HOST],
}

/// The last eight bytes of a gzip file are the CRC-32 and the size.
const SCRIPT: &str = r#"
    seq 400000 >/mnt/src/plain
    pack /mnt/src/plain /mnt/dst/packed.gz
    gzip -dc /mnt/dst/packed.gz | cmp - /mnt/src/plain
    crc32 /dev/nvme-csd* /mnt/src/plain
    gzip -1 </mnt/src/plain | tail -c 8 | od -An -N4 -tx4
    seq 2000000 >/mnt/src/long
    rigctl fault corrupt --after 2
    checksums /mnt/src/long /mnt/dst/sums
    od -An -v -w4 -tx4 /mnt/dst/sums
"#;

fn the_examples_go_peer_to_peer_and_agree_with_other_code() -> Result<()> {
    let scratch = Scratch::new()?;
    let (examples, crc32) = (
        env::current_exe()?.with_file_name("examples"),
        scratch.path("crc32"),
    );
    cmd!("cargo", "build", "--release", "--examples")
        .current_dir(checkout::path(""))
        .succeed()?;
    checkout::native("gcc")
        .args(["-Wall", "-Wextra", "-Werror", "-Iinclude/uapi", "-o"])
        .args([&crc32, &checkout::path("tools/client/examples/crc32.c")])
        .current_dir(checkout::path(""))
        .bytes()?;

    let mut guest = checkout::rig();
    for program in [examples.join("pack"), examples.join("checksums"), crc32] {
        guest.arg("--program").arg(program);
    }
    let output = guest.args(["--", "sh", "-ec", SCRIPT]).text()?;
    let lines: Vec<_> = output.lines().map(str::trim).collect();
    assert!(
        matches!(*lines, [packed, ours, gzip_s, summed, ..]
            if [packed, summed].iter().all(|line| line.ends_with("by the p2p path")) && ours == format!("{gzip_s} p2p")),
        "{output}"
    );
    let long: String = (1..=2_000_000).map(|n| format!("{n}\n")).collect();
    let sums = long
        .as_bytes()
        .chunks(4096)
        .map(|block| format!("{:08x}", crc32c::crc32c(block)));
    assert!(sums.eq(lines[4..].iter().copied()), "the checksums differ");
    Ok(())
}

fn without_its_ebpf_feature_the_library_needs_no_cranelift() -> Result<()> {
    for (features, expected) in [("--all-features", true), ("--no-default-features", false)] {
        let mut tree = cmd!(
            "cargo",
            "tree",
            "-p",
            "nvme-csd",
            "--edges=normal",
            features
        );
        let tree = tree.current_dir(checkout::path("")).text()?;
        assert_eq!(tree.contains("cranelift"), expected, "{tree}");
    }
    Ok(())
}

fn the_library_s_reference_has_no_broken_link() -> Result<()> {
    cmd!("cargo", "doc", "--release", "--no-deps", "-p", "nvme-csd")
        .env("RUSTDOCFLAGS", "-D warnings")
        .current_dir(checkout::path(""))
        .succeed()
        .map(drop)
}

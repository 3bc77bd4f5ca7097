// SPDX-License-Identifier: MIT OR Apache-2.0
//! The patch fits Debian's ZFS, and `nvme-csd-zfs` leaves alone a source that it does not fit.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use nvme_csd_harness::command::{Run, stderr};
use nvme_csd_harness::{checkout, cmd};

use crate::registry::tests;
use crate::support::scratch::Scratch;
use crate::support::system;

tests! {
    it_applies_to_debians_zfs_and_comes_out_again: [HOST],
    another_version_is_refused_before_anything_changes: [HOST],
}

fn nvme_csd_zfs(action: &str, tree: &Path) -> Command {
    let mut command = checkout::native("bash");
    command.arg(checkout::path("tools/packaging/nvme-csd-zfs"));
    command.args([action, "--source"]).arg(tree);
    command
}

fn differences(old: &Path, new: &Path) -> Result<String> {
    Ok(String::from_utf8(
        cmd!("diff", "-r", old, new).attempt()?.stdout,
    )?)
}

fn it_applies_to_debians_zfs_and_comes_out_again() -> Result<()> {
    let (scratch, stock) = (Scratch::new()?, system::zfs("packages")?.join("source"));
    let tree = scratch.path("a tree");
    cmd!("cp", "-a", &stock, &tree).succeed()?;

    nvme_csd_zfs("install", &tree).text()?;
    let changes = differences(&stock, &tree)?;
    let lines = changes.lines().filter(|line| line.starts_with(['<', '>']));
    assert!((1..=36).contains(&lines.count()), "{changes}");
    assert!(tree.join("module/os/linux/zfs/zfs_csd.c").exists());
    nvme_csd_zfs("install", &tree).text()?;
    assert_eq!(differences(&stock, &tree)?, changes);
    nvme_csd_zfs("remove", &tree).text()?;
    assert_eq!(differences(&stock, &tree)?, "");

    // Reinstalling the package puts its own files back, and leaves ours.
    nvme_csd_zfs("install", &tree).text()?;
    cmd!("cp", "-aT", &stock, &tree).succeed()?;
    nvme_csd_zfs("install", &tree).text()?;
    assert_eq!(differences(&stock, &tree)?, changes);
    Ok(())
}

fn another_version_is_refused_before_anything_changes() -> Result<()> {
    let (scratch, stock) = (Scratch::new()?, system::zfs("packages")?.join("source"));
    let tree = scratch.path("tree");
    for (file, old, new, cause) in [
        ("META", " 2.4.", " 2.5.", "the patch is for 2.4"),
        ("META", " 2.4.", " 2.4.0-", "from 2.4.5 on"),
        (
            "module/zfs/zio_compress.c",
            "int err;",
            "int e;",
            "does not fit",
        ),
    ] {
        cmd!("cp", "-aT", &stock, &tree).succeed()?;
        let text = fs::read_to_string(tree.join(file))?;
        fs::write(tree.join(file), text.replace(old, new))?;
        let before = differences(&stock, &tree)?;

        let output = nvme_csd_zfs("install", &tree).attempt()?;
        assert_eq!(output.status.code(), Some(1));
        assert!(stderr(&output).contains(cause), "{}", stderr(&output));
        assert_eq!(differences(&stock, &tree)?, before);
    }
    Ok(())
}

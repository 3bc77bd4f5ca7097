// SPDX-License-Identifier: MIT OR Apache-2.0
//! The commands of the manual's page on backing up do what it says.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use anyhow::{Result, ensure};
use nvme_csd_harness::cmd;
use nvme_csd_harness::command::{Run, stderr};

use crate::registry::tests;
use crate::support::data::{MIB, expect_same, random, text};

tests! {
    the_commands_of_the_manual_print_what_it_shows: [STANDARD],
}

const PAGE: &str = include_str!("../../../../Documentation/backup.md");

/// Each command of the page, and the lines that follow it.
fn examples(page: &str) -> impl Iterator<Item = (&str, &str)> {
    let blocks = page.split("```").skip(1).step_by(2);
    let examples = blocks.flat_map(|block| block.split("\n$ ").skip(1));
    examples.map(|example| example.split_once('\n').unwrap_or((example, "")))
}

fn the_commands_of_the_manual_print_what_it_shows() -> Result<()> {
    // One SSD stands in for the page's seven.
    let page = PAGE.replace("/mnt/d", "/mnt/dst/d");
    let page = page.replace("/backup", "/mnt/dst/backup");
    let folders = "mkdir /mnt/dst/d{0..5} /mnt/dst/backup /mnt/src/{data,db}";
    cmd!("bash", "-c", folders).succeed()?;
    std::env::set_current_dir("/mnt/src")?;
    fs::write("data/notes", "notes\n")?;
    fs::write("data/log", text(MIB)?)?;
    let data = random(MIB);
    fs::write("db/table", &data)?;
    let image = File::create("disk.img")?;
    image.set_len(100 << 30)?;
    image.write_all_at(&data, 1 << 30)?;

    let mut count = 0;
    for (command, shown) in examples(&page) {
        let output = cmd!("bash", "-o", "pipefail", "-c", command).attempt()?;
        let status = command.split_once("# exits with ").map_or("0", |it| it.1);
        // Standard error has notes that the page leaves out.
        let (notes, lines): (Vec<_>, _) = shown.lines().partition(|it| it.starts_with("csdctl: "));
        let is_as_shown = output.status.code() == Some(status.parse()?)
            && str::from_utf8(&output.stdout)?.lines().eq(lines)
            && notes.iter().all(|note| stderr(&output).contains(note));
        ensure!(is_as_shown, "{command}: {output:?}");
        count += 1;
    }
    assert_eq!(count, PAGE.matches("\n$ ").count());

    let mut restored = vec![0; MIB];
    File::open("restored/disk.img")?.read_exact_at(&mut restored, 1 << 30)?;
    expect_same("the restored image", &restored, &data)
}

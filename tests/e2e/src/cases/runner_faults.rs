// SPDX-License-Identifier: MIT OR Apache-2.0
//! A fault in the guest's kernel fails the run and shows the log, whatever the command's status.

use anyhow::Result;
use nvme_csd_harness::checkout::bare_rig;
use nvme_csd_harness::command::{Run, stderr};

use crate::registry::tests;

tests! {
    a_report_in_the_log_fails_the_run: [HOST],
    a_warning_s_taint_fails_the_run: [HOST],
    a_hung_task_ends_the_run: [HOST],
    a_frozen_guest_ends_the_run: [HOST],
}

fn expect_failure(options: &[&str], script: &str, words: &[&str]) -> Result<()> {
    let output = bare_rig()
        .args(options)
        .args(["--", "sh", "-c", script])
        .attempt()?;
    let message = stderr(&output);
    assert_eq!(output.status.code(), Some(125), "{message}");
    assert!(
        words.iter().all(|word| message.contains(word)) && output.stdout.is_empty(),
        "{output:?}"
    );
    Ok(())
}

fn a_report_in_the_log_fails_the_run() -> Result<()> {
    let script =
        "echo '<6>what led up to it' >/dev/kmsg; echo '<3>BUG: KASAN: only a drill' >/dev/kmsg";
    expect_failure(
        &[],
        script,
        &["what led up to it", "reported", "only a drill"],
    )
}

fn a_warning_s_taint_fails_the_run() -> Result<()> {
    expect_failure(
        &[],
        "echo 512 >/proc/sys/kernel/tainted",
        &["tainted the guest's kernel"],
    )
}

/// This also covers a panic, which is how the kernel ends it.
fn a_hung_task_ends_the_run() -> Result<()> {
    let script = "fsfreeze --freeze /mnt/src; echo 2 >/proc/sys/kernel/hung_task_timeout_secs; touch /mnt/src/file";
    expect_failure(&[], script, &["blocked for more than", "Call Trace"])
}

fn a_frozen_guest_ends_the_run() -> Result<()> {
    expect_failure(
        &["--qemu-arg", "-S", "--silence=5"],
        "true",
        &["no sign of life"],
    )
}

// SPDX-License-Identifier: MIT OR Apache-2.0
//! The device's output is checked before it is stored, unless the user says not to.

use std::fs;
use std::path::Path;

use anyhow::Result;
use nvme_csd_harness::cmd;
use nvme_csd_harness::command::Run;

use crate::registry::tests;
use crate::support::csdctl::{PACKED, PLAIN, best_path, expect_gunzip, run_on};
use crate::support::data::{MIB, text};

tests! {
    a_flipped_bit_never_reaches_the_destination: [STANDARD, DEBUG, TCP],
    no_verify_lets_a_flipped_bit_through: [STANDARD],
}

/// Writes an input of one chunk, and has the device corrupt its first run, which is then the compression.
fn corrupt_the_next_job() -> Result<Vec<u8>> {
    let data = text(MIB)?;
    fs::write(PLAIN, &data)?;
    cmd!("rigctl", "fault", "corrupt", "--after", "1").succeed()?;
    Ok(data)
}

/// The job may fail, or do the work again.
fn a_flipped_bit_never_reaches_the_destination() -> Result<()> {
    let data = corrupt_the_next_job()?;
    let status = cmd!("csdctl", "compress", PLAIN, PACKED).attempt()?.status;
    if status.success() {
        return expect_gunzip(PACKED, &data);
    }
    assert_eq!(status.code(), Some(1));
    assert!(!Path::new(PACKED).exists());
    Ok(())
}

fn no_verify_lets_a_flipped_bit_through() -> Result<()> {
    let data = corrupt_the_next_job()?;
    run_on(best_path(), &["compress", "--no-verify"], PLAIN, PACKED)?;
    assert!(
        expect_gunzip(PACKED, &data).is_err(),
        "the output is whole, so something checked it"
    );
    Ok(())
}

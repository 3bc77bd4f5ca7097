// SPDX-License-Identifier: MIT OR Apache-2.0
//! `compress --skip-incompressible` on the device.

use std::fs;

use anyhow::Result;
use nvme_csd_harness::cmd;
use nvme_csd_harness::command::Run;

use crate::registry::tests;
use crate::support::csdctl::{PACKED, PLAIN, require_best, run_on};
use crate::support::data::{expect_file, expect_same, random};
use crate::support::faults::arm;
use crate::support::machine::hide_devices;

tests! {
    stored_chunks_are_verified_and_the_same_on_all_paths: [STANDARD],
}

fn stored_chunks_are_verified_and_the_same_on_all_paths() -> Result<()> {
    // Repeated noise would shrink if it were tried.
    let data = random(20_001).repeat(10);
    fs::write(PLAIN, &data)?;
    let formats = ["gzip", "zstd", "lz4"];
    let compress = |format| {
        [
            "compress",
            "-f",
            "--skip-incompressible",
            "--format",
            format,
        ]
    };
    let reference = |format| format!("/tmp/{format}");
    for format in formats {
        run_on("host-memory", &compress(format), PLAIN, &reference(format))?;
        let stored = fs::read(reference(format))?;
        assert!(stored.len() > data.len(), "{format}");
        expect_same(
            format,
            &cmd!(format, "-dc", reference(format)).bytes()?,
            &data,
        )?;

        let flipped = arm("corrupt")?;
        let mut job = cmd!("csdctl");
        job.args(compress(format))
            .args([require_best(), PLAIN, PACKED]);
        job.succeed()?;
        assert!(flipped.has_struck()?);
        expect_file(PACKED, &stored)?;
    }
    hide_devices()?;
    for format in formats {
        run_on("cpu", &compress(format), PLAIN, PACKED)?;
        expect_file(PACKED, &fs::read(reference(format))?)?;
    }
    Ok(())
}

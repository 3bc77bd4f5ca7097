// SPDX-License-Identifier: MIT OR Apache-2.0
//! Holding `csdctl doctor` to its word.

use std::fs;

use anyhow::{Context, Result, ensure};
use nvme_csd_harness::cmd;
use nvme_csd_harness::command::Run;
use serde_json::{Value, json};

use super::csdctl::run_on;

/// Asks the doctor about a source that exists, and then compresses it. The job must take the path
/// of the verdict, for the same reason, and a lesser path must come with advice.
pub fn expect_true_verdict(src: &str, dst: &str) -> Result<Value> {
    let verdict: Value = cmd!("csdctl", "doctor", "--json", src, dst).json()?;
    ensure!(!fs::exists(dst)?, "the doctor made {dst}");
    let path = verdict["path"].as_str().context("no path")?;
    let job = run_on(path, &["compress", "-l1"], src, dst);
    let reason = job.with_context(|| verdict.to_string())?.report.reason;
    ensure!(verdict["reason"] == json!(reason), "{verdict}: {reason:?}");
    ensure!(
        path == "p2p" || verdict["changes"] != json!([]),
        "no advice: {verdict}"
    );
    Ok(verdict)
}

// SPDX-License-Identifier: MIT OR Apache-2.0
//! Bare instructions on a device, and programs that it has to stop.

use std::fs;
use std::process::Stdio;

use anyhow::{Context, Result};
use nvme_csd_ebpf::{Instruction, Object, shipped};
use nvme_csd_harness::cmd;
use nvme_csd_harness::command::Run;

use crate::registry::tests;
use crate::support::csdctl::{PACKED, PLAIN, expect_gunzip, expect_refusal, require_best};
use crate::support::data::{MIB, public, text};
use crate::support::faults::{arm, clear};

tests! {
    conformance_cases_pass_on_the_device: [STANDARD],
    a_bad_program_is_stopped_and_another_client_is_unharmed: [STANDARD],
}

const CODE: &str = "/tmp/code";
const EXIT: Instruction = Instruction::new(0x95, 0, 0, 0, 0);
const FOR_EVER: Instruction = Instruction::new(0x05, 0, 0, -1, 0);

/// The host's tests run them all, on the code that the device has.
fn conformance_cases_pass_on_the_device() -> Result<()> {
    let unhex = |text: &str| -> Result<Vec<u8>> {
        let byte = |at| Ok(u8::from_str_radix(&text[at..at + 2], 16)?);
        (0..text.len()).step_by(2).map(byte).collect()
    };
    let table = fs::read_to_string(public("ebpf/conformance.tsv"))?;
    for case in table.lines().skip(1).step_by(11) {
        let fields: Vec<_> = case.split('\t').collect();
        fs::write(CODE, unhex(fields[1])?)?;
        fs::write(PLAIN, unhex(fields[2])?)?;
        let r0 = cmd!("csdctl", "run", require_best(), "--raw", CODE, PLAIN).succeed()?;
        assert_eq!(
            str::from_utf8(&r0.stdout)?.trim_end(),
            fields[3],
            "{}",
            fields[0]
        );
    }
    Ok(())
}

/// The shipped filter, with another first instruction in `csd_chunk`.
fn filter_that_starts_with(instruction: Instruction) -> Result<Vec<u8>> {
    let mut file = shipped::find("filter")
        .context("no filter")?
        .object
        .to_vec();
    let object = Object::parse(&file)?;
    let start = 8 * object.function("csd_chunk").context("no csd_chunk")?;
    let at = memchr::memmem::find(&file, &object.code()[start..][..32]);
    file[at.context("no code")?..][..8].copy_from_slice(&instruction.to_bytes());
    Ok(file)
}

fn a_bad_program_is_stopped_and_another_client_is_unharmed() -> Result<()> {
    let data = text(MIB)?;
    fs::write(PLAIN, &data)?;
    // The other client's first run stays on the device throughout.
    let held = arm("hold")?;
    let mut other = cmd!(
        "csdctl",
        "compress",
        "--json",
        require_best(),
        PLAIN,
        PACKED
    );
    let other = other.stdout(Stdio::piped()).spawn()?;
    held.wait()?;

    let stray = Instruction::new(0x7a, 2, 0, -8, 0);
    for (instruction, words) in [
        (FOR_EVER, "used up its instruction budget at instruction 0"),
        (stray, "8 bytes at address 0xffff8"),
        (Instruction::new(0x85, 0, 1, 0, -1), "more than 32 deep"),
        (Instruction::new(0x85, 0, 0, 0, 999), "calls helper 999"),
    ] {
        fs::write(CODE, [instruction.to_bytes(), EXIT.to_bytes()].concat())?;
        let raw = cmd!("csdctl", "run", require_best(), "--raw", CODE, PLAIN);
        expect_refusal(raw, &[CODE, words])?;
    }
    fs::write(CODE, filter_that_starts_with(stray)?)?;
    let mut filter = cmd!("csdctl", "run", require_best(), "--chunk-size=64K");
    filter.args(["-o", "/mnt/dst/found", CODE, PLAIN, "word"]);
    let place = "(in csd_chunk), in the chunk at byte 0: 8 bytes at offset -8 of the input";
    expect_refusal(filter, &[CODE, place])?;

    clear()?;
    let report = String::from_utf8(other.wait_with_output()?.stdout)?;
    assert!(report.contains(r#""retries":0"#), "{report}");
    expect_gunzip(PACKED, &data)
}

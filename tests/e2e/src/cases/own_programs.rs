// SPDX-License-Identifier: MIT OR Apache-2.0
//! `csdctl programs` and `csdctl exec`, with the module and without it.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};
use nvme_csd_ebpf::{Image, Instruction};
use nvme_csd_harness::command::Run;
use nvme_csd_harness::{cmd, counters};
use nvme_csd_programs::{CRC32, PARITY_REBUILD, Program};
use serde_json::{Value, json};

use crate::registry::tests;
use crate::support::csdctl::{expect_gunzip, expect_refusal};
use crate::support::data::{expect_file, random, text};
use crate::support::faults::{arm, clear, unload_when_idle};
use crate::support::machine::Controller;

tests! {
    the_list_is_what_nvme_cli_reads: [STANDARD, PLAIN],
    a_vendors_programs_run_peer_to_peer: [PLAIN],
    a_run_that_cannot_succeed_says_why_and_writes_nothing: [PLAIN],
    our_programs_get_their_ranges_in_order_and_their_data: [ODD_LIMITS],
    an_image_is_downloaded_and_run: [STANDARD],
}

fn with_the_module_and_without(test: impl Fn() -> Result<()>) -> Result<()> {
    test().context("with the module")?;
    unload_when_idle()?;
    test().context("without the module")
}

fn exec(words: &str) -> Command {
    let mut command = cmd!("csdctl", "exec");
    command.args(words.split(' '));
    command
}

fn result_of(words: &str) -> Result<u64> {
    let printed = exec(words).text()?;
    let digits = printed.trim().strip_prefix("0x").context("no 0x")?;
    Ok(u64::from_str_radix(digits, 16)?)
}

fn the_list_is_what_nvme_cli_reads() -> Result<()> {
    let mut log = cmd!("nvme", "get-log", Controller::csd()?.nvme_node());
    log.args("--namespace-id=2 --log-id=0x82 --csi=4 --log-len=4096 --raw-binary".split(' '));
    let log = log.bytes()?;
    let entries = log[64..].chunks(64).enumerate();
    let expected = entries.filter(|(_, it)| it[0] & 3 == 2).map(|(index, it)| {
        let id = u64::from_le_bytes(it.as_chunks().0[1]);
        let id = Some(id).filter(|_| it[0] & 0x38 != 0);
        let name = id.and_then(Program::find).map(|ours| ours.name);
        json!([index, id.map(|id| format!("{id:#018x}")), it[1], name])
    });
    let expected = Vec::from_iter(expected);
    assert!(expected.len() >= 5);
    with_the_module_and_without(|| {
        let mut listed = Vec::new();
        for line in cmd!("csdctl", "programs", "--json").text()?.lines() {
            let it: Value = serde_json::from_str(line)?;
            listed.push(json!([it["index"], it["id"], it["type"], it["name"]]));
        }
        assert_eq!(listed, expected);
        let table = cmd!("csdctl", "programs").text()?;
        assert_eq!(table.lines().count(), 2 + expected.len(), "{table}");
        Ok(())
    })
}

fn a_vendors_programs_run_peer_to_peer() -> Result<()> {
    let input = text(1_500_001)?;
    let length = input.len();
    fs::write("/mnt/src/in", &input)?;
    fs::write("/mnt/src/short", "foobar")?;
    with_the_module_and_without(|| {
        let on_input = format!("--require p2p --cparam1 {length:#x} --in /mnt/src/in");
        let deflate =
            format!("--index 2 {on_input} --cparam2 6 --out /mnt/dst/raw:500K --trim -f --json");
        let (report, moved) = counters::during(|| exec(&deflate).json::<Value>())?;
        let stream = fs::read("/mnt/dst/raw")?;
        assert_eq!(report["result"], format!("{:#018x}", stream.len()));
        assert_eq!(report["path"], "p2p");
        assert_eq!(moved.program_runs, 1);
        let traffic = 2 * (length + stream.len() - 4096) as u64;
        assert!(moved.peer_bytes >= traffic, "{moved:?}");
        // Identify data, logs and the filesystems' metadata are less than either file.
        assert!(moved.host_bytes < stream.len() as u64, "{moved:?}");

        let crc = result_of(&format!("--index 4 {on_input}"))? as u32;
        let trailer = [crc, length as u32].map(u32::to_le_bytes);
        let header = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 3];
        fs::write(
            "/tmp/out.gz",
            [&header[..], &stream, trailer.as_flattened()].concat(),
        )?;
        expect_gunzip("/tmp/out.gz", &input)?;

        // The published test vector of FNV-1a, whose upper half a 32-bit result would lose.
        let short = "--cparam1 6 --in /mnt/src/short";
        assert_eq!(
            result_of(&format!("--index 1 {short}"))?,
            0x8594_4171_f739_67e8
        );

        // The runs above have left data where this output is.
        assert_eq!(
            result_of(&format!("--index 0 {short} -f --out /mnt/dst/a:b:1000001"))?,
            6
        );
        expect_file(
            "/mnt/dst/a:b",
            &[&b"foobar"[..], &vec![0; 999_995]].concat(),
        )?;
        let mut piped = cmd!("sh", "-c");
        piped.arg("printf abc | csdctl exec --index 0 --cparam1 3 --in - --out -:16 --trim");
        assert_eq!(piped.succeed()?.stdout, b"abc");
        Ok(())
    })
}

fn a_run_that_cannot_succeed_says_why_and_writes_nothing() -> Result<()> {
    fs::write("/mnt/src/in", "foobar")?;
    fs::write("/mnt/dst/old", "old")?;
    let input = "--in /mnt/src/in";
    let copy = format!("--index 0 --cparam1 6 {input}");
    for (rest, says) in [
        ("--out /mnt/dst/old:6", "use --force"),
        ("--out /mnt/src/in:6 -f", "same file"),
        ("--out /mnt/dst/new:6 --out /mnt/dst/./new:6", "two ranges"),
        ("--out /tmp/new:6 --require p2p", "required path"),
        // The range is rounded up, so the program can write more than SIZE.
        ("--out /mnt/dst/new:5 --trim", "0x6, since it has only 5"),
    ] {
        expect_refusal(exec(&format!("{copy} {rest}")), &[says])?;
    }
    with_the_module_and_without(|| {
        let inflate = format!("--index 3 --cparam1 6 {input} --out /mnt/dst/old:4K -f");
        for (words, says) in [
            (inflate, "Invalid Field in Command (status 0x002)"),
            (format!("--index 5 {input}"), "has no such program"),
            ([&copy, input, input, input, input].join(" "), "allows 4"),
            (format!("{copy} --out /mnt/dst/new:5M"), "5243392 bytes"),
            ("--load /mnt/src/in --type 0xc0".into(), "takes no programs"),
        ] {
            expect_refusal(exec(&words), &[says])?;
        }
        let (run, before) = (format!("{copy} --out /mnt/dst/new:6"), counters::read()?);
        arm("fail --every 1")?;
        let refused = expect_refusal(exec(&run), &["Internal Error"]);
        clear()?;
        assert_eq!(counters::read()?.program_runs, before.program_runs + 1);
        refused
    })
}

fn our_programs_get_their_ranges_in_order_and_their_data() -> Result<()> {
    let (first, second) = (random(1001), text(1001)?);
    let parity = Vec::from_iter(first.iter().zip(&second).map(|(a, b)| a ^ b));
    fs::write("/mnt/src/first", &first)?;
    fs::write("/mnt/src/parity", &parity)?;
    fs::write("/mnt/src/digits", "1234567890")?;
    fs::write("/mnt/src/nine", 9_u32.to_le_bytes())?;
    with_the_module_and_without(|| {
        // RAID-6 with two data columns and P, of which the second is lost.
        let rebuild = format!(
            "--id {:#x} --cparam1 0x202 --cparam2 2 -f",
            PARITY_REBUILD.id
        );
        let ranges = "--in /mnt/src/first --out /mnt/dst/second:1001 --in /mnt/src/parity";
        assert_eq!(result_of(&format!("{rebuild} {ranges} --read-back"))?, 0);
        expect_file("/mnt/dst/second", &second)?;

        let crc = format!("--id {} --in /mnt/src/digits", CRC32.id);
        assert_eq!(result_of(&crc)?, 0x261d_aee5);
        assert_eq!(
            result_of(&format!("{crc} --data /mnt/src/nine"))?,
            0xcbf4_3926
        );

        // Inflate gives the bytes that it read in the upper half of its result.
        let packed = cmd!("gzip", "-c", "/mnt/src/first").bytes()?;
        fs::write("/mnt/src/first.gz", &packed)?;
        let inflate =
            "--id inflate --cparam1 2 --in /mnt/src/first.gz -f --trim --out /mnt/dst/first";
        let result = result_of(&format!("{inflate}:8K"))?;
        assert_eq!(result, (packed.len() as u64) << 32 | 1001);
        expect_file("/mnt/dst/first", &first)?;
        expect_refusal(exec(&format!("{inflate}:1000")), &["0x701", "does not fit"])
    })
}

fn an_image_is_downloaded_and_run() -> Result<()> {
    let code = [
        Instruction::new(0x79, 0, 1, 0, 0), // r0 = *(u64 *)r1
        Instruction::new(0x0f, 0, 4, 0, 0), // r0 += CPARAM2
        Instruction::new(0x95, 0, 0, 0, 0), // exit
    ];
    let image = Image::from_code(code.map(Instruction::to_bytes).as_flattened())?;
    fs::write("/mnt/src/image", image.to_bytes())?;
    fs::write("/mnt/src/word", (7_u64 << 40).to_le_bytes())?;
    with_the_module_and_without(|| {
        let run = "--load /mnt/src/image --in /mnt/src/word --cparam2 5 --type";
        assert_eq!(result_of(&format!("{run} 0xc0"))?, 7 << 40 | 5);
        expect_refusal(exec(&format!("{run} 0xc1")), &["type 0xc1"])?;
        expect_refusal(
            exec("--load /mnt/src/word --type 0xc0"),
            &["Invalid Program Data"],
        )
    })
}

// SPDX-License-Identifier: MIT OR Apache-2.0
//! The output is gzip that anyone can read, and `decompress` reads anyone's gzip.

use std::fs;

use anyhow::Result;
use nvme_csd_harness::cmd;
use nvme_csd_harness::command::Run;
use nvme_csd_harness::job::Report;

use crate::registry::tests;
use crate::support::csdctl::{PACKED, PLAIN, UNPACKED, best_path, compress, expect_gunzip, run_on};
use crate::support::data::{self, MIB, expect_file, expect_same, random, text};
use crate::support::members;

tests! {
    gzip_pigz_and_python_read_the_output_without_a_warning: [STANDARD],
    members_record_their_sizes_and_all_but_the_last_are_aligned: [STANDARD, ODD_LIMITS],
    each_level_decodes_and_higher_ones_are_smaller: [STANDARD],
    each_pair_of_files_gets_its_own_report: [STANDARD],
    stock_gzip_s_output_decodes_on_the_device: [STANDARD],
    the_public_gzip_samples_decode: [STANDARD],
}

const PYTHON: &str = "import gzip, sys; sys.stdout.buffer.write(gzip.open(sys.argv[1]).read())";

fn gzip_pigz_and_python_read_the_output_without_a_warning() -> Result<()> {
    for data in [Vec::new(), text(9 * MIB + 1)?] {
        fs::write(PLAIN, &data)?;
        compress(PLAIN, PACKED)?;
        for mut reader in [
            cmd!("gzip", "-dc"),
            cmd!("pigz", "-dc"),
            cmd!("python3", "-Werror", "-c", PYTHON),
        ] {
            let output = reader.arg(PACKED).bytes()?;
            expect_same(&format!("the output of {reader:?}"), &output, &data)?;
        }
        fs::remove_file(PACKED)?;
    }
    Ok(())
}

fn members_record_their_sizes_and_all_but_the_last_are_aligned() -> Result<()> {
    let data = text(9 * MIB + 1)?;
    fs::write(PLAIN, &data)?;
    compress(PLAIN, PACKED)?;
    let file = fs::read(PACKED)?;
    let members = members::split(&file)?;
    let [full @ .., last] = &members[..] else {
        panic!("there is no member")
    };
    assert!(!full.is_empty(), "one member cannot be decoded in parallel");
    for member in full {
        assert_eq!(member.bytes.len() % 4096, 0);
        assert!(member.input_bytes >= MIB);
    }
    assert!(last.padding.is_empty());

    fs::write("/tmp/last.gz", last.bytes)?;
    expect_gunzip(
        "/tmp/last.gz",
        &data[full.iter().map(|member| member.input_bytes).sum()..],
    )
}

fn each_level_decodes_and_higher_ones_are_smaller() -> Result<()> {
    let data = text(MIB)?;
    fs::write(PLAIN, &data)?;
    let mut sizes = Vec::new();
    for level in 1..=9 {
        let packed = format!("/mnt/dst/{level}.gz");
        sizes.push(
            run_on(
                best_path(),
                &["compress", "-l", &level.to_string()],
                PLAIN,
                &packed,
            )?
            .report
            .bytes_out,
        );
        expect_gunzip(&packed, &data)?;
    }
    assert!(sizes[0] > sizes[5] && sizes[5] > sizes[8], "{sizes:?}");
    compress(PLAIN, PACKED)?;
    expect_file(PACKED, &fs::read("/mnt/dst/6.gz")?)
}

fn each_pair_of_files_gets_its_own_report() -> Result<()> {
    let pairs = [
        ("/mnt/src/a b", "/mnt/dst/a b.gz", random(70_000)),
        ("/mnt/dst/\"é\n", "/mnt/src/c.gz", text(MIB)?),
    ];
    let mut command = cmd!("csdctl", "compress", "--json");
    for (src, dst, data) in &pairs {
        fs::write(src, data)?;
        command.args([src, dst]);
    }
    let reports = command.text()?;
    assert_eq!(reports.lines().count(), pairs.len(), "{reports}");
    for (line, (src, dst, data)) in reports.lines().zip(&pairs) {
        assert_eq!(serde_json::from_str::<Report>(line)?.src, *src);
        expect_gunzip(dst, data)?;
    }
    Ok(())
}

fn stock_gzip_s_output_decodes_on_the_device() -> Result<()> {
    let data = text(MIB)?;
    fs::write(PLAIN, &data)?;
    fs::write(PACKED, cmd!("gzip", "-c", PLAIN).bytes()?)?;
    run_on(best_path(), &["decompress"], PACKED, UNPACKED)?;
    expect_file(UNPACKED, &data)
}

fn the_public_gzip_samples_decode() -> Result<()> {
    let folder = data::public("gzip");
    for (packed, plain) in [
        ("good-file.gz", "good-file.txt"),
        ("multi.gz", "multi.txt"),
        ("bgziptest.txt.gz", "bgziptest.txt"),
    ] {
        fs::copy(folder.join(packed), PACKED)?;
        run_on(best_path(), &["decompress"], PACKED, UNPACKED)?;
        expect_file(UNPACKED, &fs::read(folder.join(plain))?)?;
        fs::remove_file(UNPACKED)?;
    }
    Ok(())
}

// SPDX-License-Identifier: MIT OR Apache-2.0
//! Zstd and lz4: ours read by the stock tools, and theirs read by us.

use crate::support::{CHUNK, Folder, noise, text};

const SAMPLES: [&[u8]; 2] = [
    include_bytes!("../../../programs/tests/programs/sample.zst"),
    include_bytes!("../../../programs/tests/programs/sample.lz4"),
];
const FORMATS: [&str; 2] = ["zstd", "lz4"];

#[test]
fn every_boundary_size_comes_back_from_us_and_the_stock_tool() {
    let folder = Folder::new();
    let all = [noise(CHUNK), text(CHUNK + 1)].concat();
    for format in FORMATS {
        for length in [0, 1, CHUNK - 1, CHUNK, CHUNK + 1, all.len()] {
            let (plain, packed) = (&all[..length], folder.compressed_as(format, &all[..length]));
            assert!(folder.decompressed(&packed) == plain, "{format} {length}");
            folder.write("z", packed);
            for script in [format!("{format} -dc z"), format!("cat z | {format} -d")] {
                assert!(folder.shell(&script) == plain, "{script} {length}");
            }
        }
    }
}

#[test]
fn what_the_stock_tools_write_decodes() {
    let folder = Folder::new();
    let input = [text(9_000_000), noise(300_000)].concat();
    folder.write("a", &input);
    let skippable = r"printf '\x5f\x2a\x4d\x18\3\0\0\0abc'";
    for compressor in [
        "zstd -c a",
        "zstd --no-check --long=27 <a",
        "pzstd -q -1 -p 2 -c a",
        "lz4 -c a",
        "lz4 -q -B4 -BD -BX --content-size -c a",
        "lz4 -q -B5 -3 --no-frame-crc -c a",
        "lz4 -l -c a",
        "head -c 9 a | lz4 -l; tail -c +10 a | lz4 -l; head -c 999 /dev/zero",
        &format!("{skippable}; lz4 </dev/null; lz4 <a; {skippable}; zstd </dev/null"),
        "head -c 9 a | gzip; head -c 99 a | tail -c +10 | zstd; tail -c +100 a | lz4",
        "zstd <a; head -c 300000 /dev/zero",
    ] {
        assert!(
            folder.decompressed(&folder.shell(compressor)) == input,
            "{compressor}"
        );
    }
}

#[test]
fn the_samples_decode_and_are_refused_if_cut_off_at_any_byte() {
    let folder = Folder::new();
    for sample in SAMPLES {
        assert_eq!(folder.decompressed(sample), b"hello, world\n");
        for length in 0..sample.len() {
            folder.write("bad", &sample[..length]);
            folder.fails("test bad", "bad", "cut off");
        }
    }
}

#[test]
fn damage_is_found_and_false_sizes_change_nothing() {
    let folder = Folder::new();
    let input = text(CHUNK + 100_000);
    for format in FORMATS {
        let packed = folder.compressed_as(format, &input);
        // Where the first header has the member's size and its input's.
        let fields = if format == "zstd" { [17, 20] } else { [16, 20] };
        let first = u32::from_le_bytes(*packed[fields[0]..].first_chunk().unwrap()) as usize;
        assert_eq!(first % 4096, 0);
        for position in [first / 2, first - 1, packed.len() - 100] {
            let mut damaged = packed.clone();
            damaged[position] ^= 0x55;
            folder.write("bad", damaged);
            for command in ["test bad", "decompress bad out"] {
                folder.fails(command, "bad", &format!("in the {format} frame at byte"));
            }
        }
        for (field, claim) in fields
            .into_iter()
            .flat_map(|at| [0, 9999, packed.len() as u32, u32::MAX].map(|n| (at, n)))
        {
            let mut lying = packed.clone();
            lying[field..][..4].copy_from_slice(&claim.to_le_bytes());
            assert!(folder.decompressed(&lying) == input, "{claim} at {field}");
        }
    }
}

#[test]
fn what_a_header_claims_is_never_allocated() {
    let folder = Folder::new();
    for (header, cause) in [
        // A window of 2 GiB, a content of 1 EiB, a block of 2 GiB and a skippable frame of 4 GiB.
        (
            &b"\x28\xb5\x2f\xfd\x00\xa8\x01\0\0"[..],
            "more than 128 MiB",
        ),
        (
            b"\x28\xb5\x2f\xfd\xe0\0\0\0\0\0\0\0\x10\x01\0\0",
            "zstd frame",
        ),
        (
            b"\x04\x22\x4d\x18\x64\x40\xa7\xff\xff\xff\x7f",
            "data is invalid",
        ),
        (b"\x50\x2a\x4d\x18\xff\xff\xff\xff", "cut off"),
        (
            b"\x28\xb5\x2f\xfd\x01\x00\x07\x01\0\0",
            "needs a dictionary",
        ),
    ] {
        folder.write("bad", header);
        let said = folder.shell("ulimit -v 500000; ! \"$CSDCTL\" test bad 2>&1");
        let said = String::from_utf8(said).unwrap();
        assert!(
            said.starts_with("csdctl: bad: ") && said.contains(cause),
            "{said}"
        );
    }
}

#[test]
fn one_huge_frame_is_tested_in_little_memory_and_without_a_write() {
    for format in FORMATS {
        let said = Folder::new().shell(&format!(
            "head -c 200M /dev/zero | {format} >z; ulimit -f 1
             command time -o peak -f %M \"$CSDCTL\" test --json z 2>/dev/null; cat peak"
        ));
        let (report, peak_kib) = str::from_utf8(&said).unwrap().split_once('\n').unwrap();
        assert!(report.contains(r#""bytes_out":209715200"#), "{report}");
        assert!(
            peak_kib.trim().parse::<u32>().unwrap() < 24 << 10,
            "{peak_kib}"
        );
    }
}

// SPDX-License-Identifier: MIT OR Apache-2.0
//! Right and wrong profiles, for a vendor's device that the CPU plays.

use std::path::Path;
use std::sync::Arc;

use nvme_csd_programs::sha256::{FIRST, LAST, STATE_BYTES};
use nvme_csd_programs::{CRC32, CRC32C, DEFLATE, Framing, INFLATE, SHA256};

use super::{Profiled, parse};
use crate::backend::{Backend, CpuBackend, Done, Fault, Region, Step, Target};
use crate::device::ProgramEntry;
use crate::error::Error;
use crate::io::JobFile;
use crate::report::Reason;

pub(crate) const PLAIN: &str = include_str!("../../../../profiles/plain.toml");

const HASHES: &str = r#"[drive]
model = "Other"
[crc32c]
id = "0xfeed000000000007"
ranges = ["input"]
cparam1 = "input-bytes"
result = "crc << 32"
[sha256]
index = 8
ranges = ["state", "input"]
cparam1 = "input-bytes"
cparam2 = "first << 4 | last << 5 | 0x100"
"#;

/// Indexes 2 to 4 are the plain device's, 5 and 6 are zlib's deflate and inflate, 7 is CRC-32C and 8
/// is SHA-256. The hook sees each run afterwards.
struct Vendor<F>(CpuBackend, Vec<ProgramEntry>, F);

impl<F: FnMut(u16, &mut CpuBackend, &[Region], &mut u64) + Send> Vendor<F> {
    fn step(&mut self, step: Step<'_>) -> Result<Done, Fault> {
        let Step::Vendor(target, ranges, [length, other], _) = step else {
            if let Step::Put(_, it) | Step::Fetch(it) | Step::Fill(it) | Step::Store(it, ..) = step
            {
                assert_eq!(it.offset % 4, 0, "{step:?}");
            }
            return Ok(self.0.run(&[step])?.remove(0));
        };
        assert!(ranges.iter().all(|range| range.offset % 4 == 0));
        let index = match target {
            Target::Index(index) => index,
            _ => 7,
        };
        let (program, cparam1) = match index {
            2 => (&DEFLATE, Framing::Raw.cparam1_with_level(other as u8)),
            3 => (&INFLATE, Framing::Raw.cparam1()),
            4 => (&CRC32, other),
            5 => (&DEFLATE, Framing::Zlib.cparam1_with_level(other as u8)),
            6 => (&INFLATE, Framing::Zlib.cparam1()),
            7 => (&CRC32C, 0),
            _ => (&SHA256, (other >> 4) ^ 0x10),
        };
        let mut operands = ranges.to_vec();
        if index == 8 {
            operands.reverse();
        }
        operands[0].length = length as usize;
        let done = self
            .0
            .run(&[Step::Execute(program, &operands, [cparam1, 0])]);
        let mut done = done.map_err(|_| Fault::Status(2))?.remove(0);
        done.result = u64::from(done.result as u32) << if index == 7 { 32 } else { 0 };
        (self.2)(index, &mut self.0, ranges, &mut done.result);
        Ok(done)
    }
}

impl<F: FnMut(u16, &mut CpuBackend, &[Region], &mut u64) + Send> Backend for Vendor<F> {
    fn run(&mut self, chain: &[Step<'_>]) -> Result<Vec<Done>, Fault> {
        chain.iter().map(|&step| self.step(step)).collect()
    }

    fn node(&self) -> Option<&Path> {
        None
    }

    fn allocate(&mut self, sizes: &[usize]) -> Result<(), Reason> {
        self.0.allocate(sizes)?;
        for (buffer, &size) in sizes.iter().enumerate() {
            let noise = Step::Put(&vec![0xa5; size], Region::start_of(buffer, size));
            self.0.run(&[noise]).unwrap();
        }
        Ok(())
    }

    fn store_alignment(&self, _: &JobFile) -> usize {
        1
    }

    fn programs(&self) -> &[ProgramEntry] {
        &self.1
    }
}

/// The vendor's device with this profile around it.
pub(crate) fn device(
    profile: &str,
    hook: impl FnMut(u16, &mut CpuBackend, &[Region], &mut u64) + Send + 'static,
) -> Result<Box<dyn Backend>, Error> {
    let profile = parse::parse(Path::new("p.toml"), profile.as_bytes())?;
    let entry = |index| ProgramEntry {
        index,
        id: (index == 7).then_some(0xfeed_0000_0000_0007),
        kind: 0,
    };
    let vendor = Vendor(CpuBackend::default(), (2..=8).map(entry).collect(), hook);
    let mut backend = Profiled::new(Box::new(vendor), &Arc::new(profile));
    backend.allocate(&[1000, STATE_BYTES]).unwrap();
    Ok(Box::new(backend))
}

/// The plain profile with zlib's programs in place of the first so many of deflate and inflate.
pub(crate) fn with_zlib(count: usize) -> String {
    let swaps = [("index = 2", "index = 5"), ("index = 3", "index = 6")];
    let text = PLAIN.replacen("\"raw\"", "\"zlib\"", count);
    let swaps = swaps.into_iter().take(count);
    swaps.fold(text, |text, (from, to)| text.replace(from, to))
}

/// What is wrong with the profile, by its text or by the probe.
fn complaint(profile: &str) -> Option<String> {
    match device(profile, |_, _, _, _| {}).map(|mut backend| backend.run(&[])) {
        Ok(Ok(_)) => None,
        Ok(Err(Fault::File(error))) | Err(error) => Some(error.to_string()),
        Ok(Err(other)) => panic!("{other:?}"),
    }
}

#[test]
fn right_profiles_pass_however_they_were_saved() {
    let from_windows = format!("\u{feff}{}", PLAIN.replace('\n', "\r\n"));
    for profile in [PLAIN, HASHES, &from_windows, &with_zlib(1), &with_zlib(2)] {
        assert_eq!(complaint(profile), None);
    }
}

#[test]
fn a_wrong_profile_is_refused_with_its_line_and_cause() {
    #[rustfmt::skip]
    let cases = [
        ("model =", "modle =", 6, "unknown field `modle`"),
        ("index = 2", "index = 65536", 9, "u16"),
        ("index = 2", "index = 2\nid = 1", 8, "either `index` or `id`"),
        ("index = 2", "index = 99", 9, "no such program"),
        ("index = 2", "index = 3", 9, "as deflate: it fails with"),
        ("index = 2", "index = 5", 9, "does not decode to its input"),
        ("index = 3", "index = 2", 17, "as inflate: it fails with"),
        ("index = 4", "index = 7", 24, "as crc32: it gives 0x00000000 where"),
        ("\"raw\"", "\"gzip\"", 10, "unknown variant `gzip`"),
        ("\"input\", \"output\"", "\"input\"", 11, "the ranges must be"),
        ("\"level\"", "\"levle\"", 13, "\"levle\" is not a number or one of"),
        ("\"level\"", "\"level << 61\"", 13, "0 to 60"),
        ("\"level\"", "-1", 13, "not negative"),
        ("\"level\"", "\"level", 13, "string"),
        ("cparam1 = \"input-bytes\"", "cparam1 = 201", 8, "must hold \"input-bytes\""),
        ("\"output-bytes\"", "\"output-bytes << 32\"", 9, "it wrote 0 bytes"),
        ("\"output-bytes\"", "7", 14, "the result must be \"output-bytes\""),
        ("result = \"crc\"", "cparam2 = 1\nresult = \"crc\"", 24, "as crc32: it gives"),
        ("\"input-bytes\"\nresult = \"crc", "\"input-bytes | 8\"\nresult = \"crc", 24, "as crc32: it gives"),
        ("[crc32]", "[crc32c]", 8, "needs a [crc32]"),
        ("3\nframing = \"raw\"", "6\nframing = \"zlib\"", 16, "cannot check a raw deflate"),
    ];
    for (from, to, line, words) in cases {
        let complaint = complaint(&PLAIN.replacen(from, to, 1)).expect(to);
        let is_placed = complaint.starts_with(&format!("p.toml: line {line}: "));
        assert!(is_placed && complaint.contains(words), "{to}: {complaint}");
    }
    let swapped = HASHES.replace("first << 4 | last << 5", "first << 5 | last << 4");
    assert!(
        complaint(&swapped)
            .unwrap()
            .contains("line 9: this program does not work as sha256")
    );
    assert!(
        complaint("[drive]\nmodel = \"x\"")
            .unwrap()
            .contains("maps no program")
    );
}

#[test]
fn a_program_that_takes_only_16_bits_of_a_length_is_refused() {
    for (culprit, name) in [(2, "deflate"), (4, "crc32")] {
        let narrow = move |index, cpu: &mut CpuBackend, ranges: &[Region], result: &mut u64| {
            if index == culprit && ranges[0].length > 0xffff {
                let mut operands = ranges.to_vec();
                operands[0].length &= 0xffff;
                let run = match index {
                    2 => Step::Execute(&DEFLATE, &operands, [6 << 8, 0]),
                    _ => Step::Execute(&CRC32, &operands, [0, 0]),
                };
                *result = cpu.run(&[run]).unwrap()[0].result;
            }
        };
        let mut backend = device(PLAIN, narrow).unwrap();
        backend.run(&[]).unwrap();
        backend.allocate(&[70_000, 80_000]).unwrap();
        let Err(Fault::File(error)) = backend.run(&[]) else {
            panic!("{name} passed");
        };
        assert!(error.to_string().contains(&format!("work as {name}")));
    }
}

#[test]
fn hashes_go_on_from_chunk_to_chunk_as_the_built_in_ones_do() {
    let results = |backend: &mut dyn Backend| {
        let operands = [Region::start_of(0, 777), Region::start_of(1, STATE_BYTES)];
        let done = backend.run(&[
            Step::Put(&[7; 777], operands[0]),
            Step::Execute(&CRC32C, &operands[..1], [0x1234_5678, 0]),
            Step::Execute(&SHA256, &operands, [FIRST, 0]),
            Step::Execute(&SHA256, &operands, [LAST, 0]),
            Step::Fetch(Region::start_of(1, 32)),
        ]);
        Vec::from_iter(done.unwrap().into_iter().map(|it| (it.result, it.data)))
    };
    let expected = results(&mut CpuBackend::with_buffers(&[1000, STATE_BYTES]));
    assert_eq!(
        results(&mut *device(HASHES, |_, _, _, _| {}).unwrap()),
        expected
    );
}

#[test]
fn a_sha256_without_a_state_takes_only_whole_messages() {
    let profile = HASHES.replace("\"state\"", "\"output\"");
    let mut backend = device(&profile, |_, _, _, _| {}).unwrap();
    let operands = [Region::start_of(0, 777), Region::start_of(1, STATE_BYTES)];
    let mut run = |flags| backend.run(&[Step::Execute(&SHA256, &operands, [flags, 0])]);
    assert!(run(FIRST | LAST).is_ok());
    assert!(matches!(run(FIRST), Err(Fault::Unsuitable(_))));
}

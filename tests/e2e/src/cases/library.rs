// SPDX-License-Identifier: MIT OR Apache-2.0
//! The sources and destinations that only the library takes: descriptors, ranges and memory.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::thread;

use anyhow::Result;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nvme_csd::job::{self, Algorithm, Compression, DataPath, Endpoint, Error, ErrorKind};
use nvme_csd::job::{Memory, Options, Reason};
use nvme_csd_harness::command::Run;
use nvme_csd_harness::{cmd, counters};

use crate::registry::tests;
use crate::support::csdctl::{PACKED, PLAIN, UNPACKED, expect_gunzip};
use crate::support::data::{MIB, expect_file, expect_same, random, text};

tests! {
    descriptors_go_peer_to_peer_and_keep_their_position_and_flags: [STANDARD],
    a_descriptor_is_overwritten_only_by_force_and_never_if_it_is_the_source: [STANDARD],
    pipes_and_appending_descriptors_are_streams: [STANDARD],
    a_range_is_read_and_written_at_any_offset_and_nothing_else_changes: [STANDARD],
    a_range_that_is_outside_its_file_or_too_short_is_refused: [STANDARD],
    memory_is_a_source_and_a_destination: [STANDARD],
}

const LENGTH: usize = 9 * MIB + 5;

fn options(require: DataPath) -> Options {
    let mut options = Options::default();
    (options.require, options.read_back) = (Some(require), true);
    options
}

fn open(name: &str, flags: OFlag) -> io::Result<File> {
    let mut options = File::options();
    options.read(true).write(true).create(true);
    options.custom_flags(flags.bits()).open(name)
}

fn endpoint(file: &File) -> io::Result<Endpoint> {
    file.try_clone().map(Endpoint::descriptor)
}

fn kind<T: std::fmt::Debug>(outcome: Result<T, Error>) -> ErrorKind {
    outcome.unwrap_err().kind
}

fn descriptors_go_peer_to_peer_and_keep_their_position_and_flags() -> Result<()> {
    let (data, mut options) = (text(LENGTH)?, options(DataPath::P2p));
    fs::write(PLAIN, &data)?;
    (options.force, options.read_back) = (true, false);
    for flags in [OFlag::empty(), OFlag::O_DIRECT] {
        fs::write(PACKED, [b"\x1f\x8b\x08", &*random(LENGTH)].concat())?;
        let mut files = [open(PLAIN, flags)?, open(PACKED, flags)?];
        files[0].seek(SeekFrom::Start(4096))?;
        let (src, dst) = (endpoint(&files[0])?, endpoint(&files[1])?);
        let compress = || Ok(job::compress(src, dst, &Compression::default(), &options)?);
        let (report, moved) = counters::during(compress)?;
        let traffic = report.bytes_in + report.bytes_out;
        assert!(moved.peer_bytes * 10 >= traffic * 19, "{moved:?}");
        expect_gunzip(PACKED, &data)?;
        assert_eq!(fs::metadata(PACKED)?.len(), report.bytes_out);
        for (mut file, position) in files.into_iter().zip([4096, 0]) {
            let now = OFlag::from_bits_retain(fcntl(&file, FcntlArg::F_GETFL)?);
            assert_eq!(now & OFlag::O_DIRECT, flags);
            assert_eq!(file.stream_position()?, position);
        }
    }
    Ok(())
}

fn a_descriptor_is_overwritten_only_by_force_and_never_if_it_is_the_source() -> Result<()> {
    fs::write(PLAIN, "new")?;
    fs::write(UNPACKED, "older")?;
    let mut options = options(DataPath::HostMemory);
    let dst = endpoint(&open(UNPACKED, OFlag::empty())?)?;
    let refusal = kind(job::copy(PLAIN, dst.clone(), &options));
    assert!(matches!(refusal, ErrorKind::Exists), "{refusal}");
    options.force = true;
    for same in [dst.clone(), dst.clone().range(0..1)] {
        let refusal = kind(job::copy(UNPACKED, same, &options));
        assert!(matches!(refusal, ErrorKind::SameFile), "{refusal}");
    }
    // No job that is refused may cost the destination its content.
    let unreadable = Endpoint::descriptor(File::options().write(true).open(PLAIN)?);
    job::copy(unreadable, dst.clone(), &options).unwrap_err();
    job::copy(PLAIN, Endpoint::descriptor(File::open(UNPACKED)?), &options).unwrap_err();
    let how = Compression::default();
    let refusal = kind(job::compress(PLAIN, dst.clone(), &how, &options));
    assert!(
        matches!(refusal, ErrorKind::LooksLikeInput { .. }),
        "{refusal}"
    );
    let refusal = kind(job::decompress(PLAIN, dst, &options));
    assert!(matches!(refusal, ErrorKind::NotCompressed), "{refusal}");
    expect_file(UNPACKED, b"older")?;
    let dst = Endpoint::descriptor(File::options().write(true).open(UNPACKED)?);
    job::copy(PLAIN, dst, &options)?;
    expect_file(UNPACKED, b"new")
}

fn pipes_and_appending_descriptors_are_streams() -> Result<()> {
    let (data, (reader, mut writer)) = (random(LENGTH), io::pipe()?);
    fs::write(UNPACKED, "start")?;
    let (src, dst) = (
        Endpoint::descriptor(reader),
        open(UNPACKED, OFlag::O_APPEND)?,
    );
    let report = thread::scope(|scope| {
        let data = &data;
        scope.spawn(move || writer.write_all(data));
        job::copy(src, Endpoint::descriptor(dst), &Options::default())
    })?;
    assert!(
        matches!(report.reason, Some(Reason::Stream { .. })),
        "{report:?}"
    );
    expect_file(UNPACKED, &[b"start", &*data].concat())?;

    let (mut reader, writer) = io::pipe()?;
    let (part, mut bytes) = (Endpoint::from(UNPACKED).range(1..4), String::new());
    job::copy(part, Endpoint::descriptor(writer), &Options::default())?;
    reader.read_to_string(&mut bytes)?;
    assert_eq!(bytes, "tar");
    Ok(())
}

fn a_range_is_read_and_written_at_any_offset_and_nothing_else_changes() -> Result<()> {
    let (data, old) = (text(LENGTH + MIB)?, random(LENGTH + MIB));
    fs::write(PLAIN, &data)?;
    for (from, to, path) in [
        (8192, 65536, DataPath::P2p),
        (1, 4096, DataPath::HostMemory),
        (4096, 4099, DataPath::HostMemory),
    ] {
        fs::write(PACKED, &old)?;
        let range = |name, start| Endpoint::from(name).range(start as u64..(start + LENGTH) as u64);
        let (src, dst, options) = (range(PLAIN, from), range(PACKED, to), options(path));
        let part = &data[from..][..LENGTH];
        assert_eq!(job::copy(src.clone(), dst.clone(), &options)?.path(), path);
        expect_file(PACKED, &[&old[..to], part, &old[to + LENGTH..]].concat())?;

        let length = job::compress(src, dst.clone(), &Compression::default(), &options)?.bytes_out;
        job::decompress(dst.range(0..length), UNPACKED, &options)?;
        expect_file(UNPACKED, part)?;
        let written = fs::read(PACKED)?;
        expect_same("the start", &written[..to], &old[..to])?;
        expect_same("the end", &written[to + LENGTH..], &old[to + LENGTH..])?;
        fs::write(UNPACKED, &written[to..][..length as usize])?;
        expect_gunzip(UNPACKED, part)?;
        fs::remove_file(UNPACKED)?;
    }
    Ok(())
}

fn a_range_that_is_outside_its_file_or_too_short_is_refused() -> Result<()> {
    let (old, options) = (random(LENGTH), options(DataPath::HostMemory));
    fs::write(PLAIN, &old)?;
    fs::write(PACKED, &old)?;
    let size = LENGTH as u64;
    for (start, end) in [(0, size + 1), (size + 1, size + 1), (2, 1), (1, u64::MAX)] {
        let outside = || Endpoint::from(PACKED).range(start..end);
        let reading = kind(job::copy(outside(), UNPACKED, &options));
        let writing = kind(job::copy(PLAIN, outside(), &options));
        for refusal in [reading, writing] {
            assert!(matches!(refusal, ErrorKind::OutOfRange { .. }), "{refusal}");
        }
    }
    let (end, how) = (5 * MIB, Compression::default());
    let short = || Endpoint::from(PACKED).range(0..end as u64);
    let copying = kind(job::copy(PLAIN, short(), &options));
    for refusal in [copying, kind(job::compress(PLAIN, short(), &how, &options))] {
        assert!(refusal.to_string().contains("No space left"), "{refusal}");
    }
    expect_same("the rest", &fs::read(PACKED)?[end..], &old[end..])
}

fn memory_is_a_source_and_a_destination() -> Result<()> {
    let (data, options) = (text(LENGTH)?, options(DataPath::HostMemory));
    let (plain, packed) = (Memory::new(data.clone()), Memory::new(b"old".to_vec()));
    let report = job::compress(&plain, PACKED, &Compression::default(), &options)?;
    assert_eq!(report.reason, Some(Reason::InMemory));
    assert_eq!(fs::metadata(PACKED)?.permissions().mode() & 0o111, 0);
    expect_gunzip(PACKED, &data)?;

    let cut_off = Endpoint::from(PACKED).range(0..report.bytes_out - 1);
    assert!(matches!(
        kind(job::decompress(cut_off, &packed, &options)),
        ErrorKind::CutOff
    ));
    assert_eq!(packed.take(), b"old");
    job::decompress(PACKED, &packed, &options)?;
    expect_same("the memory", &packed.take(), &data)?;

    fs::write(PLAIN, &data[7..99])?;
    let (digest, _) = job::hash(
        Endpoint::from(&plain).range(7..99),
        Algorithm::Sha256,
        &options,
    )?;
    let digest: String = digest.iter().map(|byte| format!("{byte:02x}")).collect();
    assert!(cmd!("sha256sum", PLAIN).text()?.starts_with(&digest));
    Ok(())
}

// SPDX-License-Identifier: MIT OR Apache-2.0
//! Reading a compressed file of ours one member at a time, in any order.

use std::fs::File;
use std::ops::Range;
use std::path::Path;

use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use nvme_csd_programs::{Call, Format, Skips};
use parking_lot::Mutex;

use super::unpack::{self, Lengths};
use super::{MAX_PACKED_BYTES, MAX_PLAIN_BYTES, PACKED, PLAIN, index};
use crate::backend::{Backend, CpuBackend, DWORD, Fault, Needs, Region, Step};
use crate::io::JobFile;
use crate::job::{Compression, DataPath, Error, ErrorKind, Options, Reason};
use crate::pipeline::{Pipeline, Pool};

/// For a member that holds less, the commands would cost the host more than decoding it does.
const MIN_DEVICE_BYTES: u64 = 128 << 10;

/// A gzip or zstd file from [`compress`](crate::job::compress()), or several that were joined.
pub struct MemberReader {
    file: JobFile,
    format: Format,
    /// Where each member that has been found ends, in the file and in the content.
    ends: Mutex<Vec<(u64, u64)>>,
}

/// Where one member is.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Member {
    /// How many come before it.
    pub index: usize,
    /// Its bytes in the file.
    pub stored: Range<u64>,
    /// Those in the content that it decodes to.
    pub content: Range<u64>,
}

/// Keeps devices open, with their buffers, from one member to the next.
#[derive(Default)]
pub struct Decoders(Pool);

impl Decoders {
    /// Gives the local memory back.
    pub fn release(&self) {
        drop(self.0.lock().split_off(0));
    }
}

impl MemberReader {
    /// It reads nothing yet.
    pub fn new(file: File, format: Format) -> Self {
        // Reading ahead of a header would bring the member through host memory.
        let _ = posix_fadvise(&file, 0, 0, PosixFadviseAdvice::POSIX_FADV_RANDOM);
        Self {
            file: JobFile::new(file, Path::new("the compressed file")),
            format,
            ends: Mutex::default(),
        }
    }

    /// Makes, on the CPU, a member that can be added to the end of a file; `None` for more than 4 MiB.
    pub fn encode(format: Format, content: &[u8]) -> Option<Vec<u8>> {
        let mut member =
            vec![0; format.bound(Some(content.len()).filter(|&it| it <= MAX_PLAIN_BYTES)?, 0)];
        let (programs, framing) = Compression::new(format).programs();
        let length = programs[0].run(Call {
            ranges: &mut [&mut content.to_vec(), &mut member],
            cparam1: framing | 1 << 8,
            cparam2: 0,
            data: &[],
        });
        member.truncate(length.ok()? as usize);
        Some(member)
    }

    /// The member that holds this byte of the content, among those in the first `file_bytes`. It
    /// reads the headers up to there, unless it has done so before.
    pub fn member_at(&self, offset: u64, file_bytes: u64) -> Result<Member, Error> {
        let mut ends = self.ends.lock();
        while let (stored, content) = ends.last().copied().unwrap_or_default()
            && content <= offset
        {
            let file_bytes = file_bytes.min(self.file.metadata()?.len());
            let sizes = match index::sizes_at((&self.file, file_bytes), self.format, stored)? {
                None if self.format == Format::Zstd => {
                    index::bare_frame_at((&self.file, file_bytes), stored)?
                }
                sizes => sizes,
            };
            let sizes = sizes.filter(|it| {
                it.member_bytes as usize <= MAX_PACKED_BYTES
                    && it.input_bytes as usize <= MAX_PLAIN_BYTES
            });
            let sizes = sizes.ok_or_else(|| {
                self.damaged(stored, "the header is invalid, or the file is cut off")
            })?;
            ends.push((
                stored + u64::from(sizes.member_bytes),
                content + u64::from(sizes.input_bytes),
            ));
        }
        let index = ends.partition_point(|&(_, content)| content <= offset);
        let (start, end) = (
            index.checked_sub(1).map_or((0, 0), |before| ends[before]),
            ends[index],
        );
        Ok(Member {
            index,
            stored: start.0..end.0,
            content: start.1..end.1,
        })
    }

    /// Gives the member's content once its checksum has confirmed it, and the path that decoding took.
    pub fn decode(
        &self,
        member: &Member,
        decoders: &Decoders,
        options: &Options,
    ) -> Result<(Vec<u8>, DataPath), Error> {
        let [packed, plain] =
            [&member.stored, &member.content].map(|it| (it.end - it.start) as usize);
        let (lengths, content) = (Lengths { packed, plain }, Mutex::new(None));
        let decode = |backend: &mut dyn Backend| {
            let skips = Skips {
                packed: (member.stored.start % DWORD as u64) as u8,
                plain: 0,
            };
            let to = Region::start_of(PACKED, usize::from(skips.packed) + packed);
            backend.run(&[Step::Load(
                &self.file,
                member.stored.start - u64::from(skips.packed),
                to,
            )])?;
            if unpack::run(backend, self.format, skips, lengths)? == Some(lengths) {
                *content.lock() = Some(backend.fetch(Region::start_of(PLAIN, plain))?);
            }
            Ok::<_, Fault>(())
        };
        let mut path = DataPath::Cpu;
        if plain as u64 >= MIN_DEVICE_BYTES {
            let needs = Needs::new([&self.file], &unpack::programs(self.format));
            let mut pipeline = Pipeline::open(self.file.name(), needs, options, Some(&decoders.0))?;
            // Buffers that suit every member can be kept for the next.
            let sizes = [
                [DWORD + MAX_PACKED_BYTES, MAX_PLAIN_BYTES],
                [DWORD + packed, plain],
            ];
            let buffers = sizes[usize::from(!pipeline.has_device() || !pipeline.fits(&sizes[0]))];
            let outcome = pipeline.for_each(&buffers, 1, |backend, _| decode(backend));
            path = Reason::path_of(pipeline.close().reason.as_ref());
            outcome?;
        }
        // The CPU also confirms any damage that a device finds.
        if content.lock().is_none() {
            let cpu = &mut CpuBackend::beside(&self.file, &[DWORD + packed, plain])?;
            decode(cpu).map_err(|fault| fault.on_the_cpu(&self.file))?;
            path = DataPath::Cpu;
        }
        let content = content.into_inner().map(|content| (content, path));
        content.ok_or_else(|| {
            self.damaged(
                member.stored.start,
                "the data is invalid, or fails its checksum",
            )
        })
    }

    fn damaged(&self, offset: u64, why: &'static str) -> Error {
        let format = self.format;
        self.file.error(ErrorKind::Damaged {
            format,
            offset,
            why,
        })
    }
}

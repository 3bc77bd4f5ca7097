// SPDX-License-Identifier: MIT OR Apache-2.0
//! Checking a profile against its device: each program gets small inputs, and the CPU knows the
//! answers. A wrong CRC, for example, would pass every later check and give a file that gzip refuses.

use nvme_csd_programs::sha256::{DIGEST_BYTES, FIRST, LAST, STATE_BYTES};
use nvme_csd_programs::{DEFLATE, INFLATE, Program};

use super::{Mapping, Problem, Profile, Role};
use crate::backend::{Backend, CpuBackend, Fault, Region, Step};
use crate::device::{ProgramEntry, Status};
use crate::error::Error;

/// The least that a probe needs.
pub(super) const BUFFERS: [usize; 2] = [512; 2];
/// The length of each short sample, and the level at which it is compressed. The lengths have no bit
/// in common, so a wrong constant in a parameter cannot hide behind both.
const SAMPLES: [(usize, u8); 2] = [(201, 1), (310, 9)];
/// A device's passing fault is not the profile's.
const ATTEMPTS: usize = 3;

/// An input, in a buffer of its own, and where its output goes.
struct Sample {
    bytes: Vec<u8>,
    plain: Region,
    room: Region,
    level: u8,
}

impl Profile {
    /// Checks each program that it maps, and gives their names with the outcomes.
    pub(crate) fn probe(&self, device: &mut dyn Backend) -> Vec<(&'static str, Result<(), Error>)> {
        let outcome = |mapping: &Mapping| {
            let allocated = device.allocate(&BUFFERS);
            let allocated = allocated.map_err(|reason| Fault::Backend(reason.to_string()));
            let outcome = allocated.and_then(|()| self.probe_one(mapping, device, BUFFERS));
            let outcome = outcome.map_err(|fault| match fault {
                Fault::File(error) => error,
                other => self.blame(mapping, &other.describe()),
            });
            (mapping.role.program().name, outcome)
        };
        self.mappings.iter().map(outcome).collect()
    }

    /// It overwrites the first two buffers, which have these sizes. A wrong answer is a [`Fault::File`].
    pub(super) fn probe_one(
        &self,
        mapping: &Mapping,
        device: &mut dyn Backend,
        buffers: [usize; 2],
    ) -> Result<(), Fault> {
        let is_named = |entry: &ProgramEntry| mapping.target.matches(entry);
        if !device.programs().iter().any(is_named) {
            let why = "the device has no such program; `csdctl programs` lists those it has";
            return Err(self.blame(mapping, why).into());
        }
        let mut why = String::new();
        for _ in 0..ATTEMPTS {
            let mut samples = mapping.samples(buffers);
            why = match samples.try_for_each(|sample| mapping.probe(device, &sample)) {
                Err(Fault::Input(why)) => why,
                Err(Fault::Status(status)) => {
                    format!("it fails with {}", Status(status))
                }
                outcome => return outcome,
            };
        }
        Err(self.blame(mapping, &why).into())
    }

    fn blame(&self, mapping: &Mapping, why: &str) -> Error {
        let name = mapping.role.program().name;
        Error::from(Problem {
            file: self.file.clone(),
            line: Some(mapping.line),
            why: format!("this program does not work as {name}: {why}"),
        })
    }
}

impl Sample {
    fn put(&self, backend: &mut dyn Backend) -> Result<(), Fault> {
        let step = match self.bytes.iter().all(|&byte| byte == 0) {
            true => Step::Fill(self.plain),
            false => Step::Put(&self.bytes, self.plain),
        };
        backend.run(&[step]).map(drop)
    }
}

impl Mapping {
    /// The short samples, and zeros as long as any chunk, which a program with a narrow length field
    /// would get wrong. Such an inflate only fails, and so needs no long sample.
    fn samples(&self, buffers: [usize; 2]) -> impl Iterator<Item = Sample> {
        let short = SAMPLES.map(|(length, level)| Sample {
            bytes: (0..length).map(|i| (i * i % 23 + length) as u8).collect(),
            plain: Region::start_of(0, length),
            room: Region::start_of(1, BUFFERS[1]),
            level,
        });
        // A deflate with less room than that is not in a job that compresses.
        let (buffer, wanted) = match self.role {
            Role::Deflate => (0, buffers[1] > buffers[0]),
            role => (usize::from(buffers[1] > buffers[0]), role != Role::Inflate),
        };
        let length = buffers[buffer] / 4 * 4;
        let long = (wanted && length > BUFFERS[0]).then(|| Sample {
            bytes: vec![0; length],
            plain: Region::start_of(buffer, length),
            room: Region::start_of(1 - buffer, buffers[1 - buffer]),
            level: 6,
        });
        short.into_iter().chain(long)
    }

    /// A wrong answer is a [`Fault::Input`].
    fn probe(&self, device: &mut dyn Backend, sample: &Sample) -> Result<(), Fault> {
        let (plain, room, level) = (sample.plain, sample.room, sample.level);
        let (length, framing) = (plain.length, self.framing);
        let on_the_cpu = |program, input: &[u8], cparam1| {
            on_the_cpu(program, input, length.max(BUFFERS[1]), cparam1)
        };
        let program = self.role.program();
        let fetch = |device: &mut dyn Backend, length: u32| match length as usize {
            length @ 1.. if length <= room.length => device.fetch(room.part(0..length)),
            _ => Err(Fault::Input(format!(
                "it says that it wrote {length} bytes"
            ))),
        };
        match self.role {
            Role::Deflate => {
                sample.put(device)?;
                let written = self.run(device, plain, room, framing.cparam1_with_level(level))?;
                let stream = fetch(device, written)?;
                let (result, output) = on_the_cpu(&INFLATE, &stream, framing.cparam1());
                let expected = u64::from(written) << 32 | length as u64;
                let is_right = result == Some(expected) && output.starts_with(&sample.bytes);
                expect(is_right, "its output does not decode to its input")
            }
            Role::Inflate => {
                let (result, output) =
                    on_the_cpu(&DEFLATE, &sample.bytes, framing.cparam1_with_level(level));
                let stream = &output[..result.unwrap_or(0) as usize];
                let packed = Region::start_of(0, stream.len());
                device.run(&[Step::Put(stream, packed)])?;
                let written = self.run(device, packed, room, 0)?;
                let is_right = fetch(device, written)? == sample.bytes;
                expect(is_right, "its output is not what the stream holds")?;
                match self.run(device, packed.part(0..stream.len() - 1), room, 0) {
                    Err(Fault::Status(_)) => Ok(()),
                    outcome => outcome.and(expect(false, "it accepts a stream that is cut off")),
                }
            }
            Role::Crc32 | Role::Crc32c => {
                sample.put(device)?;
                let found = self.run(device, plain, plain, 0)?;
                let expected = on_the_cpu(program, &sample.bytes, 0).0.unwrap_or(0);
                let why = format!("it gives {found:#010x} where {expected:#010x} is right");
                expect(u64::from(found) == expected, &why)
            }
            Role::Sha256 => {
                let steps: &[_] = match self.keeps_state() {
                    true => &[(FIRST, STATE_BYTES), (0, STATE_BYTES), (LAST, DIGEST_BYTES)],
                    false => &[(FIRST | LAST, DIGEST_BYTES)],
                };
                let state = room.part(0..STATE_BYTES);
                let cpu: &mut dyn Backend = &mut CpuBackend::with_buffers(&[length; 2]);
                sample.put(cpu)?;
                sample.put(device)?;
                steps.iter().try_for_each(|&(flags, bytes)| {
                    cpu.run(&[Step::Execute(program, &[plain, state], [flags, 0])])?;
                    self.run(device, plain, state, flags)?;
                    let written = state.part(0..bytes);
                    let is_right = device.fetch(written)? == cpu.fetch(written)?;
                    expect(is_right, "its digest or its state is wrong")
                })
            }
        }
    }
}

/// The built-in program's result, if it succeeds, and what its output range then holds.
fn on_the_cpu(
    program: &'static Program,
    input: &[u8],
    room: usize,
    cparam1: u64,
) -> (Option<u64>, Vec<u8>) {
    let (mut input, mut output) = (input.to_vec(), vec![0; room]);
    let count = if [DEFLATE.id, INFLATE.id].contains(&program.id) {
        2
    } else {
        1
    };
    let result = program.run(nvme_csd_programs::Call {
        ranges: &mut [&mut input[..], &mut output[..]][..count],
        cparam1,
        cparam2: 0,
        data: &[],
    });
    (result.ok(), output)
}

fn expect(is_right: bool, why: &str) -> Result<(), Fault> {
    is_right
        .then_some(())
        .ok_or_else(|| Fault::Input(why.into()))
}

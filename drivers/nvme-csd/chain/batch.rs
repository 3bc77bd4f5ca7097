// SPDX-License-Identifier: GPL-2.0

//! Compresses the records of many one-call callers with one load, one run and one store.
//!
//! The rule is Nagle's, for each codec: a full batch starts at once, and so does one that is not
//! full if no other such batch is in flight. So a lone call waits for nothing, and no call waits for
//! more than one short batch.
//!
//! The device compresses each record by itself, so no stream depends on another's data. Each caller
//! compares the CRCs of its own record and stream, as [`super::job`] does for other calls.

use super::{
    builtin::{Codec, COMPRESS_BATCH, COMPRESS_BATCH_CHECK},
    devices::Device,
    job::STAGING_FLAGS,
    op::{Length, Op},
    Expect, Step,
};
use crate::{
    align::Align,
    failure::{Failure, Outcome},
    module_parameters,
    nvme::status::Status,
    quota::Charge,
    sys::{
        checksums::crc32c, event::Event, for_writeback, memory::Lent, without_io, workers::KERNEL,
    },
};
use core::ops::Range;
use kernel::{
    prelude::*,
    sync::{Arc, SetOnce},
};

/// A batch is full at this many records, or at this much input or room. A device may run it on one
/// engine, so longer ones would leave its other engines idle.
const FULL_RECORDS: usize = 32;
const FULL_BYTES: u64 = 512 << 10;
/// A longer record gains nothing from the fewer commands of a batch, even one of its own.
const MAX_RECORD_BYTES: u64 = 1 << 20;
/// The output starts with this much for each record: its stream's length, or 0 if that did not fit,
/// and the CRCs of the record and of the stream.
const HEADER_BYTES: usize = 12;

/// For each codec that has a worker for batches that are not full, the one that it will take next.
pub(super) type Waiting = KVec<(Codec, Option<Batch>)>;

pub(super) struct Batch {
    codec: Codec,
    /// The records, each padded to a dword.
    input: KVVec<u8>,
    /// The length and the room of each, as the parameter block has them.
    list: KVec<[u8; 8]>,
    room: u64,
    charges: KVec<[Charge; 2]>,
    ending: Arc<Ending>,
}

/// What the callers of a batch wait for.
#[pin_data]
struct Ending {
    #[pin]
    done: Event,
    /// It stays empty if no worker could be had.
    outcome: SetOnce<Outcome<Copies>>,
    /// Set on a time-out. The device stays overdue until callers and worker have all dropped it.
    overdue: SetOnce<Option<Charge>>,
}

/// What was sent to the device, and what came back.
struct Copies {
    input: KVVec<u8>,
    output: KVVec<u8>,
    records: usize,
}

/// One caller's part in a batch.
struct Ticket {
    ending: Arc<Ending>,
    index: usize,
    record: Range<usize>,
}

/// Whether a record of this size, with this room for its stream, can go in a batch.
pub(crate) fn takes(device: &Device, size: u64, room: u64) -> bool {
    let epoch = device.controller.latest_epoch();
    size > 0
        && size.max(room) <= MAX_RECORD_BYTES
        && epoch.has_program(COMPRESS_BATCH)
        && epoch.has_program(COMPRESS_BATCH_CHECK)
}

/// Compresses a record that a batch [`takes`], and gives its stream's length. It waits at most
/// `call_timeout_ms`.
pub(crate) fn compress(device: &Arc<Device>, codec: Codec, to: &Lent, from: &Lent) -> Outcome<u64> {
    let ticket = join(device, codec, to.size(), from)?;
    let ending = &ticket.ending;
    let timeout_ms = module_parameters::call_timeout_ms.value();
    ending.done.wait_ms(timeout_ms).inspect_err(|_| {
        ending.overdue.populate(device.overdue.charge(1));
    })?;
    let copies = ending.outcome.as_ref().ok_or(ENOMEM)?;
    let stream = copies.as_ref().map_err(|failure| *failure)?.stream(&ticket);
    match stream.filter(|stream| stream.len() as u64 <= to.size()) {
        None => Err(Failure::Unconfirmed),
        Some([]) => Err(Failure::Device(Status::NO_ROOM)),
        Some(stream) => {
            to.write(stream);
            Ok(stream.len() as u64)
        }
    }
}

fn join(device: &Arc<Device>, codec: Codec, room: u64, from: &Lent) -> Result<Ticket> {
    let staged = device.staged.charge(from.size() + room);
    let charges = [device.admit()?, staged.ok_or(EDQUOT)?];
    // On a small device, a batch must not need more local memory than a few calls would.
    let most = FULL_BYTES.min(device.controller.memory_share() / 8);
    let is_full = |batch: &mut Batch| {
        batch.list.len() == FULL_RECORDS
            || (batch.input.len() as u64 + from.size()).max(batch.room + room) > most
    };
    let start = |batch: Batch| {
        let device = device.clone();
        // If this fails, dropping the batch tells its callers.
        let _ = KERNEL.spawn(move || batch.finish(&device));
    };
    if 2 * from.size().max(room) > most {
        let mut alone = Batch::new(codec)?;
        return alone.add(room, from, charges).inspect(|_| start(alone));
    }

    let mut waiting = device.waiting.lock();
    if !waiting.iter().any(|(its, _)| *its == codec) {
        let device = device.clone();
        waiting.reserve(1, GFP_KERNEL)?;
        KERNEL.spawn(move || serve(device, codec))?;
        // It cannot fail: the room was just reserved.
        let _ = waiting.push_within_capacity((codec, None));
    }
    let (_, next) = waiting
        .iter_mut()
        .find(|(its, _)| *its == codec)
        .ok_or(EIO)?;
    next.take_if(is_full).into_iter().for_each(start);
    let mut batch = next.take().map_or_else(|| Batch::new(codec), Ok)?;
    let ticket = batch.add(room, from, charges);
    *next = Some(batch).filter(|batch| !batch.list.is_empty());
    next.take_if(is_full).into_iter().for_each(start);
    ticket
}

/// Runs one codec's batches that are not full, until none is waiting.
fn serve(device: Arc<Device>, codec: Codec) {
    loop {
        let mut waiting = device.waiting.lock();
        let own = waiting.iter_mut().find(|(its, _)| *its == codec);
        let Some(batch) = own.and_then(|(_, next)| next.take()) else {
            return waiting.retain(|(its, _)| *its != codec);
        };
        drop(waiting);
        batch.finish(&device);

        // Work that never ended would hold up a flush of the workqueue, or its rescuer.
        let is_next = |(its, next): &(Codec, Option<Batch>)| *its == codec && next.is_some();
        let (has_next, device) = (device.waiting.lock().iter().any(is_next), device.clone());
        if has_next && without_io(|| KERNEL.spawn(move || serve(device, codec))).is_ok() {
            return;
        }
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        // A caller that is woken may call again at once, and must find its quota returned.
        self.charges.clear();
        self.ending.done.signal();
    }
}

impl Batch {
    fn new(codec: Codec) -> Result<Self> {
        let ending = pin_init!(Ending {
            done <- Event::new(),
            outcome: SetOnce::new(),
            overdue: SetOnce::new(),
        });
        Ok(Self {
            codec,
            input: KVVec::new(),
            list: KVec::new(),
            room: 0,
            charges: KVec::new(),
            ending: Arc::pin_init(ending, GFP_KERNEL)?,
        })
    }

    /// If this fails, the batch is as it was.
    fn add(&mut self, room: u64, from: &Lent, charges: [Charge; 2]) -> Result<Ticket> {
        let (index, start) = (self.list.len(), self.input.len());
        let record = start..start + from.size() as usize;
        self.list.reserve(1, GFP_KERNEL)?;
        self.charges.reserve(1, GFP_KERNEL)?;
        let (padded, flags) = (
            Align::DWORD.up(from.size()) as usize,
            STAGING_FLAGS | __GFP_NOWARN,
        );
        self.input.reserve(padded, flags)?;
        // None of these can fail: the room was just reserved.
        from.append_to(&mut self.input, flags)?;
        self.input.resize(start + padded, 0, flags)?;
        let entry = from.size() | (room << 32);
        let _ = self.list.push_within_capacity(entry.to_le_bytes());
        let _ = self.charges.push_within_capacity(charges);
        self.room += Align::DWORD.up(room);
        Ok(Ticket {
            ending: self.ending.clone(),
            index,
            record,
        })
    }

    fn finish(mut self, device: &Device) {
        let outcome = for_writeback(|| self.run(device));
        self.ending.outcome.populate(outcome);
    }

    fn run(&mut self, device: &Device) -> Outcome<Copies> {
        let headers = (HEADER_BYTES * self.list.len()) as u64;
        let input = device.scratch(self.input.len() as u64)?;
        let output = device.scratch(headers + self.room)?;
        let (ranges, list) = ([input.clone(), output.clone()], self.list.as_flattened());
        let run = |program, cparam1| device.prepare(program, [cparam1, 0], &ranges, list);
        let [cparam1, check_cparam1] = self.codec.batch_cparams();
        let compress = Op::Execute(run(COMPRESS_BATCH, cparam1)?);
        let check = Op::Execute(run(COMPRESS_BATCH_CHECK, check_cparam1)?);
        let fits = Expect::Length(headers, output.length());
        let store = Op::store_memory(output, STAGING_FLAGS, Length::FromResult)?;
        let load = Op::LoadMemory(input, core::mem::take(&mut self.input));
        let mut steps = [
            Step::new(load, Expect::Anything, ()),
            Step::new(compress, fits, ()),
            Step::new(check, Expect::Previous, ()),
            Step::new(store, Expect::Anything, ()),
        ];
        super::trace_submission(&device.controller, &steps);
        super::run(&device.controller, &mut steps, || false);

        let length = match steps.iter().try_fold(0, |_, step| step.outcome) {
            // That is never the answer for a record, whose header says if it did not fit.
            Err(Failure::Device(Status::NO_ROOM)) => Err(Failure::Unconfirmed),
            outcome => outcome,
        }?;
        let [Op::LoadMemory(_, input), .., Op::StoreMemory(_, mut output, _)] =
            steps.map(|step| step.op)
        else {
            return Err(EIO.into());
        };
        output.truncate(length as usize);
        let records = self.list.len();
        Ok(Copies {
            input,
            output,
            records,
        })
    }
}

impl Copies {
    /// A caller's stream, if the device's CRCs of it and of its record equal the host's.
    fn stream(&self, ticket: &Ticket) -> Option<&[u8]> {
        let (headers, streams) = self.output.split_at_checked(HEADER_BYTES * self.records)?;
        let headers = headers
            .chunks(HEADER_BYTES)
            .filter_map(<[u8]>::split_first_chunk);
        let mut headers = headers.map(|(length, crcs)| (u32::from_le_bytes(*length), crcs));
        let earlier = headers.by_ref().take(ticket.index);
        let start: u64 = earlier
            .map(|(length, _)| Align::DWORD.up(length.into()))
            .sum();
        let (length, crcs) = headers.next()?;
        let stream = streams.get(start as usize..)?.get(..length as usize)?;
        let ours = [self.input.get(ticket.record.clone())?, stream];
        let ours = ours.map(|data| crc32c(data).to_le_bytes());
        (crcs == ours.as_flattened()).then_some(stream)
    }
}

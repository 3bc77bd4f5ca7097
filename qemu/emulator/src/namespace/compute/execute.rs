// SPDX-License-Identifier: MIT OR Apache-2.0

//! The Execute Program command, and the faults that strike it.

use std::mem;
use std::sync::Arc;

use nvme_csd_programs::sequence::{self, Progress};
use nvme_csd_programs::{Call, Failure, SEQUENCE};

use super::ComputeNamespace;
use super::range_sets::{DESCRIPTOR_LEN, RangeSet};
use super::resident::{Resident, status_of};
use crate::attachments::Attachments;
use crate::fault::{Fault, Payload, Point};
use crate::namespace::Namespaces;
use crate::namespace::local_memory::{Lease, Span};
use crate::nvme::{Command, Status, require};
use crate::request::{Outage, Request};
use crate::sync::lock;
use crate::timing::run_bytes;

/// Bounds the memory that a host can tie up with queued commands.
const MAX_HELD_DATA: usize = 256 << 20;

/// A command that has passed every check. Its program and its set are in use while it exists.
struct Run {
    namespace: Arc<ComputeNamespace>,
    /// For [`Fault::Detach`].
    attachments: Arc<Attachments>,
    program: Arc<Resident>,
    ranges: Arc<RangeSet>,
    data: Vec<u8>,
}

pub(super) fn submit(namespace: &Arc<ComputeNamespace>, namespaces: &Namespaces, request: Request) {
    let run = match Run::prepare(namespace, namespaces, &request) {
        Ok(run) => run,
        Err(status) => return request.complete(Err(status)),
    };
    let spans = run.ranges.spans.clone();
    let engines = Arc::clone(&request.resources.engines);
    namespaces.local_memory.claim(&spans, move |lease| {
        engines.run(run.bytes(), move || on_engine(run, lease, request, None));
    });
}

/// Why a command has no result.
enum Stop {
    Status(Status),
    /// A fault that strikes the whole command, and not just a run's output.
    Fault(Fault),
}

impl From<Status> for Stop {
    fn from(status: Status) -> Self {
        Self::Status(status)
    }
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self::Status(status_of(failure))
    }
}

/// `held` is given if a fault has held the command, and says how far a sequence had come.
fn on_engine(run: Run, mut lease: Lease, request: Request, held: Option<Progress>) {
    if request.is_abandoned() {
        return;
    }
    let (mut progress, mut is_counted) = (held.unwrap_or_default(), held.is_some());
    // Each run that a sequence lists counts as one, and can meet a fault.
    let each = |program: &Resident, call: Call<'_, '_>| {
        let mut fault = None;
        if !mem::take(&mut is_counted) {
            request.resources.counters.program_runs.add(1);
            fault = request.fault_at(Point::Run, Payload::Internal(0));
        }
        run_one(&request, program, call, fault)
    };
    let outcome = match run.perform(&mut lease, &request.command, &mut progress, each) {
        Err(Stop::Fault(Fault::Hold)) => return hold(run, lease, request, progress),
        outcome => outcome,
    };
    // The run and the lease must be gone before the host hears, or its next command could find
    // them still in use.
    let attachments = Arc::clone(&run.attachments);
    drop((run, lease));
    match outcome {
        Ok(result) => request.complete(Ok(result)),
        Err(Stop::Status(status)) => request.complete(Err(status)),
        Err(Stop::Fault(Fault::Detach)) => {
            attachments.detach(request.command.nsid());
            request.complete(Err(Status::INVALID_NAMESPACE));
        }
        Err(Stop::Fault(Fault::Stall)) => {}
        Err(Stop::Fault(Fault::Reset)) => request.break_down(Outage::Fatal),
        Err(Stop::Fault(Fault::Cut)) => request.break_down(Outage::Cut),
        Err(Stop::Fault(Fault::Pull)) => request.break_down(Outage::Pulled),
        Err(Stop::Fault(_)) => request.complete(Err(Status::INTERNAL_ERROR)),
    }
}

fn hold(run: Run, lease: Lease, request: Request, progress: Progress) {
    let engines = Arc::clone(&request.resources.engines);
    Arc::clone(&request.resources.faults).hold(move || {
        engines.run(run.bytes(), move || {
            on_engine(run, lease, request, Some(progress))
        });
    });
}

fn run_one(
    request: &Request,
    program: &Resident,
    call: Call<'_, '_>,
    fault: Option<Fault>,
) -> Result<u64, Stop> {
    if let Some(fault) = fault.filter(|&fault| fault >= Fault::Hold) {
        return Err(Stop::Fault(fault));
    }

    let paced = request.resources.pace.start_run();
    // The run gets a second borrow, because `call` is needed afterwards.
    let result = program.run(Call {
        ranges: &mut *call.ranges,
        ..call
    })?;
    let output = program.output(&call, result);
    if let Some(paced) = paced {
        let lengths: Vec<_> = call.ranges.iter().map(|range| range.len()).collect();
        let bytes = run_bytes(&lengths, output.map_or(0, |output| output.bytes));
        paced.finish(bytes, || request.is_abandoned());
    }
    let middle = output.and_then(|it| call.ranges.get_mut(it.range)?.get_mut(it.bytes / 2));
    Ok(match (fault, middle) {
        (Some(Fault::Corrupt), Some(byte)) => {
            *byte ^= 1;
            result
        }
        (Some(Fault::Corrupt), None) => result ^ 1,
        (Some(Fault::Overlong), _) => result | 0x7fff_fffc,
        (Some(Fault::NoResult), _) => 0,
        _ => result,
    })
}

impl Run {
    fn prepare(
        namespace: &Arc<ComputeNamespace>,
        namespaces: &Namespaces,
        request: &Request,
    ) -> Result<Self, Status> {
        let command = &request.command;
        let index = command.bits(2, 15, 0) as u16;
        let set_id = command.bits(2, 31, 16) as u16;
        let inline = command.dword(3) as usize;
        let data_len = request.check_len(command.dword(4).into())?;
        let descriptors_len = DESCRIPTOR_LEN * inline;
        require(set_id == 0 || inline == 0, Status::INVALID_FIELD)?;
        let limit = namespace.limits.ranges.into();
        require(inline <= limit, Status::TOO_MANY_RANGES)?;
        require(descriptors_len <= data_len, Status::INVALID_FIELD)?;

        let program = lock(&namespace.programs).acquire(index)?;
        let mut descriptors = request.receive(data_len as u64)?;
        let data = descriptors.split_off(descriptors_len);
        let ranges = match set_id {
            0 => {
                Arc::new(namespace.parse_ranges(namespaces, &descriptors, Status::INVALID_FIELD)?)
            }
            _ => lock(&namespace.range_sets).acquire(set_id)?,
        };

        let mut held = lock(&namespace.held_data);
        let has_room = *held + data.len() <= MAX_HELD_DATA;
        require(has_room, Status::INSUFFICIENT_PROGRAM_RESOURCES)?;
        *held += data.len();
        Ok(Self {
            namespace: Arc::clone(namespace),
            attachments: Arc::clone(&namespaces.attachments),
            program,
            ranges,
            data,
        })
    }

    fn bytes(&self) -> usize {
        self.ranges.spans.iter().map(Span::len).sum()
    }

    fn perform(
        &self,
        lease: &mut Lease,
        command: &Command,
        progress: &mut Progress,
        mut each: impl FnMut(&Resident, Call<'_, '_>) -> Result<u64, Stop>,
    ) -> Result<u64, Stop> {
        let program = &*self.program;
        let mut ranges = lease.slices(&self.ranges.spans)?;
        let call = program.resolve(Call {
            ranges: &mut ranges,
            cparam1: command.qword(10),
            cparam2: command.qword(12),
            data: &self.data,
        })?;
        if program.id() != Some(SEQUENCE.id) {
            return each(program, call);
        }
        sequence::run_with(call, progress, |program, call| {
            each(&Resident::BuiltIn(program), call)
        })
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        *lock(&self.namespace.held_data) -= self.data.len();
    }
}

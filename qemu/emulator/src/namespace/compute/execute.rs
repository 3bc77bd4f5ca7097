// SPDX-License-Identifier: MIT OR Apache-2.0

//! The Execute Program command, and the faults that strike it.

use std::sync::Arc;

use nvme_csd_programs::Call;

use super::ComputeNamespace;
use super::range_sets::{DESCRIPTOR_LEN, RangeSet};
use super::resident::Resident;
use crate::attachments::Attachments;
use crate::fault::{Fault, Payload, Point};
use crate::namespace::Namespaces;
use crate::namespace::local_memory::{Lease, Span};
use crate::nvme::{Command, Outcome, Status, require};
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
        engines.run(run.bytes(), move || on_engine(run, lease, request));
    });
}

fn on_engine(run: Run, lease: Lease, request: Request) {
    if request.is_abandoned() {
        return;
    }
    request.resources.counters.program_runs.add(1);
    let fault = request.fault_at(Point::Run, Payload::Internal(0));

    // The run and the lease must be gone before the host hears, or its next command could find
    // them still in use.
    let outcome = match fault {
        None | Some(Fault::Drop) => run.perform(lease, &request, false),
        Some(Fault::Corrupt) => run.perform(lease, &request, true),
        Some(Fault::Overlong) => {
            let outcome = run.perform(lease, &request, false);
            outcome.map(|result| result | 0x7fff_fffc)
        }
        Some(Fault::NoResult) => run.perform(lease, &request, false).map(|_| 0),
        Some(Fault::Hold) => return hold(run, lease, request),
        Some(Fault::Detach) => {
            let attachments = Arc::clone(&run.attachments);
            drop((run, lease));
            attachments.detach(request.command.nsid());
            Err(Status::INVALID_NAMESPACE)
        }
        Some(Fault::Fail) => {
            drop((run, lease));
            Err(Status::INTERNAL_ERROR)
        }
        Some(Fault::Stall) => return,
        Some(Fault::Reset) => return request.break_down(Outage::Fatal),
        Some(Fault::Cut) => return request.break_down(Outage::Cut),
        Some(Fault::Pull) => return request.break_down(Outage::Pulled),
    };
    request.complete(outcome);
}

fn hold(run: Run, lease: Lease, request: Request) {
    let engines = Arc::clone(&request.resources.engines);
    Arc::clone(&request.resources.faults).hold(move || {
        engines.run(run.bytes(), move || {
            request.finish(|request| run.perform(lease, request, false))
        });
    });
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

    fn perform(self, mut lease: Lease, request: &Request, corrupt: bool) -> Outcome {
        let command = &request.command;
        let paced = request.resources.pace.start_run();
        let program = &self.program;
        let mut ranges = lease.slices(&self.ranges.spans)?;
        let call = program.resolve(self.call(&mut ranges, command))?;
        // The run gets a second borrow, because `call` is needed afterwards.
        let result = program.run(Call {
            ranges: &mut *call.ranges,
            ..call
        })?;
        let output = || program.output(&call, result);
        if let Some(paced) = paced {
            let lengths: Vec<_> = call.ranges.iter().map(|range| range.len()).collect();
            let bytes = run_bytes(&lengths, output().map_or(0, |output| output.bytes));
            paced.finish(bytes, || request.is_abandoned());
        }
        if !corrupt {
            return Ok(result);
        }
        let output = output();
        match output.and_then(|output| ranges.get_mut(output.range)?.get_mut(output.bytes / 2)) {
            Some(byte) => *byte ^= 1,
            None => return Ok(result ^ 1),
        }
        Ok(result)
    }

    fn call<'call, 'memory>(
        &'call self,
        ranges: &'call mut [&'memory mut [u8]],
        command: &Command,
    ) -> Call<'call, 'memory> {
        Call {
            ranges,
            cparam1: command.qword(10),
            cparam2: command.qword(12),
            data: &self.data,
        }
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        *lock(&self.namespace.held_data) -= self.data.len();
    }
}

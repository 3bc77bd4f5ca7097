// SPDX-License-Identifier: MIT OR Apache-2.0
//! Submitting and reaping, and the memory that the driver writes in between.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use nvme_csd_sys::bindings::{
    self as sys, nvme_csd_completion, nvme_csd_op, nvme_csd_reap, nvme_csd_submit,
};
use nvme_csd_sys::ioctl;

use super::{Completion, Node, Op};

/// Why a batch was refused. None of it has started.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", .operation.map_or("the batch".into(), |i| format!("operation {i}")))]
#[non_exhaustive]
pub struct SubmitError {
    /// The index of the operation at fault, if one of them is.
    pub operation: Option<usize>,
    /// The cause. [`io::ErrorKind::WouldBlock`] means: reap first.
    pub cause: io::Error,
}

/// The operations of one node that are submitted and not yet reaped.
///
/// # Invariants
///
/// `in_flight` holds each of them under the `user_data` that the driver was given, and only this
/// queue reaps from the node. So a memory store's landing place lives whenever it can be written.
#[derive(Debug, Default)]
pub(super) struct Queue {
    in_flight: HashMap<u64, InFlight>,
    submitted: u64,
}

#[derive(Debug)]
struct InFlight {
    tag: u64,
    landing: Option<Vec<u8>>,
}

impl Queue {
    pub(super) fn submit(&mut self, node: &Arc<Node>, batch: &[Op<'_>]) -> Result<(), SubmitError> {
        let invalid = |operation, why| SubmitError {
            operation,
            cause: io::Error::new(io::ErrorKind::InvalidInput, why),
        };
        let count = u32::try_from(batch.len()).map_err(|_| invalid(None, "too long"))?;
        let encoded = batch.iter().enumerate();
        let encoded = encoded.map(|(i, op)| op.encode(node).map_err(|why| invalid(Some(i), why)));
        let encoded = encoded.collect::<Result<Vec<_>, _>>()?;
        let keyed = encoded.iter().zip(self.submitted..);
        let ops: Vec<_> = keyed
            .map(|(op, user_data)| nvme_csd_op {
                user_data,
                ..op.raw
            })
            .collect();
        let mut request = nvme_csd_submit {
            ops: ops.as_ptr() as u64,
            count,
            refused: count,
            ..Default::default()
        };
        // SAFETY: `Node` is the driver's. `ops`, `encoded` and `batch` own all that the call reads,
        // and the landing places move into `in_flight` below, before anything can be reaped.
        unsafe { ioctl::submit(node.fd(), &mut request) }.map_err(|errno| SubmitError {
            operation: (request.refused < count).then_some(request.refused as usize),
            cause: errno.into(),
        })?;
        for op in encoded {
            let entry = InFlight {
                tag: op.raw.user_data,
                landing: (op.raw.opcode == sys::NVME_CSD_OP_STORE_MEMORY).then_some(op.landing),
            };
            self.in_flight.insert(self.submitted, entry);
            self.submitted += 1;
        }
        Ok(())
    }

    pub(super) fn reap(
        &mut self,
        node: &Node,
        min: usize,
        timeout: Option<Duration>,
    ) -> io::Result<Vec<Completion>> {
        if self.in_flight.is_empty() {
            return Ok(Vec::new());
        }
        // The driver's limit on operations in flight is a `u32`.
        let capacity = self.in_flight.len() as u32;
        let mut ready = vec![nvme_csd_completion::default(); capacity as usize];
        let longest = u128::from(sys::NVME_CSD_WAIT_FOREVER - 1);
        let mut request = nvme_csd_reap {
            completions: ready.as_mut_ptr() as u64,
            capacity,
            min: min.min(ready.len()) as u32,
            timeout_ms: timeout.map_or(sys::NVME_CSD_WAIT_FOREVER, |timeout| {
                timeout.as_nanos().div_ceil(1_000_000).min(longest) as u32
            }),
            flags: 0,
        };
        // SAFETY: `Node` is the driver's. The call writes at most `capacity` entries of `ready`,
        // and landing places, which live by the invariant.
        let count = unsafe { ioctl::reap(node.fd(), &mut request) }?;
        ready.truncate(count as usize);
        ready.iter().map(|raw| self.complete(raw)).collect()
    }

    fn complete(&mut self, raw: &nvme_csd_completion) -> io::Result<Completion> {
        let entry = self.in_flight.remove(&raw.user_data);
        let entry = entry.ok_or_else(|| io::Error::other("a completion matches no operation"))?;
        let mut data = Vec::new();
        if let (Some(landing), sys::NVME_CSD_DONE) = (entry.landing, raw.outcome) {
            data = landing;
            // SAFETY: A memory store that succeeded has written `result` bytes there, which is at
            // most the operand's length, and that is the capacity.
            unsafe { data.set_len(raw.result as usize) };
        }
        Ok(Completion::new(entry.tag, raw, data))
    }
}

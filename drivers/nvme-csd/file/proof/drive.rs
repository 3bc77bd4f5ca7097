// SPDX-License-Identifier: GPL-2.0

//! Proves the route between one drive and a CMB, and writes nothing to the drive.
//!
//! The drive reads its first blocks into the CMB. Then it compares them with the CMB, for which it
//! fetches the data just as for a write. The commands go to the drive's own queue, so they test
//! this path and this member, whatever a head or an array above would choose.

use crate::{
    align::Align,
    cmb::{
        findings::{Finding, Verdict},
        markers::Markers,
    },
    controller::namespaces::identify,
    failure::{Failure, Outcome},
    nvme::{
        command::{Cns, Command, Csi},
        identify::{BlockLimits, Identity},
        status::Status,
    },
    route::{Mapping, Reason},
    sys::{
        cmb::Span,
        namespace::{Data, Namespace},
    },
};
use kernel::prelude::*;

/// Two of the controller's pages, so that both data pointers of a command are used.
const TEST_BYTES: u32 = 8192;
/// Another writer may change the blocks between Read and Compare.
const COMPARE_TRIES: usize = 3;
const FAILED: Verdict = Verdict::Failed(Reason::Unproven);

struct Test<'a> {
    drive: &'a Namespace,
    span: Span<'a>,
    block: Align,
}

/// Overwrites the start of `span`, which starts on a page and holds the largest block.
pub(super) fn prove(drive: &Namespace, span: Span<'_>) -> Result<Finding> {
    if let Err(error) = drive.distance(span.function()) {
        return Ok(Finding::failed(Reason::of_distance(error)));
    }
    let untried = Finding {
        loads: Verdict::Untried,
        stores: Verdict::Untried,
        mapping: Mapping::Different,
    };
    let mut finding = untried;
    // Ignore the drive's own errors, which say nothing about the route or the device.
    if matches!(test(drive, span, &mut finding), Err(Failure::Host(error)) if error == ENOMEM) {
        return Err(ENOMEM);
    }
    // This comes second because the test waits for a queue that is frozen.
    let mapping = drive.mapping(span)?;
    Ok(mapping.map_or(untried, |mapping| Finding { mapping, ..finding }))
}

/// Sets each verdict as it is reached.
fn test(drive: &Namespace, span: Span<'_>, finding: &mut Finding) -> Outcome {
    let format = identify(drive, Cns::Namespace, drive.nsid(), Csi::NVM)?;
    let Some(BlockLimits { block, .. }) = BlockLimits::parse(&format) else {
        return Ok(());
    };
    let bytes = block.bytes().max(TEST_BYTES);
    let test = Test {
        drive,
        span: span.get(0..bytes as usize)?,
        block,
    };
    // Try twice, since one lost transfer does not show that the route is broken.
    if !test.read()? && !test.read()? {
        *finding = Finding::failed(Reason::Unproven);
        return Ok(());
    }
    finding.loads = Verdict::Passed;
    if Identity::parse(&identify(drive, Cns::Controller, 0, Csi::NVM)?).has_compare {
        finding.stores = test.stores()?;
    }
    Ok(())
}

impl Test<'_> {
    fn send(&self, command: fn(u32, Align, u32) -> Command, data: Data<'_>) -> Outcome {
        let blocks = self.span.len() as u32 / self.block.bytes();
        let command = command(self.drive.nsid(), self.block, blocks);
        let reply = self.drive.send(&command, data, 0);
        reply.outcome().map(drop)
    }

    /// Whether the blocks arrive. It fails if they cannot be read into host memory either.
    fn read(&self) -> Outcome<bool> {
        let markers = Markers::place(self.span, 512)?;
        if self.send(Command::read_first, Data::Cmb(self.span)).is_ok() {
            return Ok(markers.are_gone(self.span.len())?);
        }
        let mut control = KVVec::zeroed(self.span.len(), GFP_KERNEL)?;
        self.send(Command::read_first, Data::In(&mut control))?;
        Ok(false)
    }

    /// `None` if the drive could not fetch the data.
    fn is_equal(&self) -> Outcome<Option<bool>> {
        match self.send(Command::compare_first, Data::Cmb(self.span)) {
            Ok(()) => Ok(Some(true)),
            Err(Failure::Device(Status::COMPARE_FAILURE)) => Ok(Some(false)),
            Err(Failure::Device(status)) if status.blames_transfer() => Ok(None),
            Err(failure) => Err(failure),
        }
    }

    /// Tests stores with Compare. The span must already hold the drive's first blocks.
    fn stores(&self) -> Outcome<Verdict> {
        for attempt in 0..COMPARE_TRIES {
            if (attempt == 0 || self.read()?)
                && self.is_equal()? == Some(true)
                && self.match_is_no_accident()?
            {
                return Ok(Verdict::Passed);
            }
        }
        Ok(FAILED)
    }

    /// A fetch that is lost gives all zeros or all ones, which blank blocks would match. With such
    /// blocks the drive also has to notice a difference.
    fn match_is_no_accident(&self) -> Outcome<bool> {
        let first = self.span.read_qword(0)?;
        for offset in (0..self.span.len()).step_by(size_of::<u64>()) {
            if self.span.read_qword(offset)? != first {
                return Ok(true);
            }
        }
        self.span.write_qwords([(0, !first)])?;
        Ok(self.is_equal()? == Some(false))
    }
}

// SPDX-License-Identifier: GPL-2.0

//! Tests a peer-to-peer route with data before it is used.
//!
//! Linux knows a route only from the PCIe topology. An IOMMU, a switch or a hypervisor may drop the
//! traffic all the same, and no command fails when it does. So test data goes each way between the
//! CMB and the device, and between the CMB and each drive of a file. What is found holds until
//! either end is reset, or a transfer goes wrong.

mod drive;

use super::drives::{Drives, Member};
use crate::{
    cmb::{
        findings::{Finding, Key, Verdict},
        CmbPool, Window,
    },
    controller::Controller,
    failure::{Failure, Outcome},
    route::{Layout, Reason},
    sys::{
        event::Event,
        file::{Access, DataFile},
        random, without_io,
        workers::USER,
    },
};
use kernel::{prelude::*, sync::Arc};

/// How long a proof that did not pass is remembered, before a load or store repeats it.
const RETRY_MS: i64 = 1000;

/// Makes proofs in a window, whose contents it overwrites.
pub(crate) struct Prover<'a> {
    pub(crate) controller: &'a Controller,
    pub(crate) window: &'a Window<'a>,
}

/// What a test block has proven: one drive, until a reset or a call of [`doubt`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Tested {
    key: Key,
    doubts: u64,
}

/// Whether adding a file may rely on recorded proofs that passed, or has to make new ones.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Evidence {
    Recorded,
    New,
}

fn verdict(finding: Finding, access: Access) -> Verdict {
    match access {
        Access::Read => finding.loads,
        Access::Write => finding.stores,
    }
}

fn allows(finding: Finding, access: Access, layout: Layout) -> Result<(), Reason> {
    match access {
        Access::Read => finding.allows_loads(layout),
        Access::Write => finding.allows_stores(layout),
    }
}

fn key(member: &Member, cmb_resets: u64) -> Key {
    Key {
        diskseq: member.drive.diskseq(),
        resets: member.resets,
        cmb_resets,
    }
}

/// Has the next load or store prove these drives and the device again.
pub(crate) fn doubt(controller: &Controller, pool: &CmbPool, drives: &Drives) {
    let mut findings = pool.findings.lock();
    findings.doubts += 1;
    findings.forget(controller.namespaces.memory.diskseq());
    for member in &drives.members {
        findings.forget(member.drive.diskseq());
    }
}

/// For a file that is being added, returns why its data cannot use this CMB, if that is certain.
/// Anything that cannot be decided now is decided by its loads and stores.
///
/// If a proof is needed, `wait` waits for a worker, which holds the result of `permit` meanwhile.
pub(crate) fn obstacle<P: Send + 'static>(
    controller: &Arc<Controller>,
    pool: &Arc<CmbPool>,
    file: &DataFile,
    evidence: Evidence,
    permit: impl FnOnce() -> Result<P>,
    wait: impl FnOnce(&Event) -> Result,
) -> Result<Option<Reason>> {
    let drives = Drives::of(file)?;
    if !drives.is_settled {
        return Ok(None);
    }
    if evidence == Evidence::New {
        doubt(controller, pool, &drives);
    }
    let access = match file.may(Access::Write) {
        Ok(()) => Access::Write,
        Err(_) => Access::Read,
    };
    if let Some(finding) = passed(controller, pool, &drives, access) {
        return Ok(allows(finding, access, drives.layout).err());
    }

    let (controller, pool, permit) = (controller.clone(), pool.clone(), permit()?);
    let prove = move || {
        let (controller, _permit) = (&*controller, permit);
        let work = |window: &Window<'_>| Prover { controller, window }.prove(&drives, access, 0);
        (without_io(|| pool.with_window(1, work)), drives)
    };
    match USER.call(prove, wait) {
        Ok((Err(Failure::NotP2p(Reason::CmbBusy | Reason::CmbLost)), _)) => Ok(None),
        Ok((Err(Failure::NotP2p(reason)), drives)) => {
            Ok(drives.are_current(file)?.then_some(reason))
        }
        Err(error) if error != ETIMEDOUT => Err(error),
        _ => Ok(None),
    }
}

/// The finding for the whole route, if every part is on record as passed. It never waits.
fn passed(
    controller: &Controller,
    pool: &CmbPool,
    drives: &Drives,
    access: Access,
) -> Option<Finding> {
    let cmb_resets = pool.live_resets()?;
    let device = Member {
        drive: controller.namespaces.memory.clone(),
        resets: controller.namespaces.memory.live_reset_count().ok()?,
    };
    let findings = pool.findings.lock();
    let mut parts = Iterator::chain(drives.members.iter(), [&device]);
    let whole = parts.try_fold(Finding::PASSED, |whole, part| {
        Some(whole.and(findings.get(key(part, cmb_resets))?.0))
    })?;
    (verdict(whole, access) == Verdict::Passed).then_some(whole)
}

impl Prover<'_> {
    /// Fails with `NotP2p` unless `access` may go through the window. If the finding has stores as
    /// untried, a store has to begin with a test block.
    pub(crate) fn require(&self, drives: &Drives, access: Access) -> Outcome<Finding> {
        self.prove(drives, access, RETRY_MS)
    }

    fn prove(&self, drives: &Drives, access: Access, retry_ms: i64) -> Outcome<Finding> {
        let recall = |part: &Member| {
            let key = key(part, self.window.resets());
            let (finding, age_ms) = self.window.pool().findings.lock().get(key)?;
            (verdict(finding, access) == Verdict::Passed || age_ms < retry_ms).then_some(finding)
        };
        let device = self.device()?;
        let mut whole = recall(&device).map_or_else(|| self.prove_device(&device), Ok)?;
        for member in &drives.members {
            if matches!(verdict(whole, access), Verdict::Failed(_)) {
                break;
            }
            let prove = || self.record(member, drive::prove(&member.drive, self.window.span()?)?);
            whole = whole.and(recall(member).map_or_else(prove, Ok)?);
        }
        allows(whole, access, drives.layout).map_err(Failure::NotP2p)?;
        Ok(whole)
    }

    /// What a test block would prove now.
    pub(crate) fn tested(&self, member: &Member) -> Tested {
        Tested {
            key: key(member, self.window.resets()),
            doubts: self.window.pool().findings.lock().doubts,
        }
    }

    /// Keeps the finding, unless it may be due to a reset of the CMB.
    fn record(&self, part: &Member, finding: Finding) -> Outcome<Finding> {
        self.window.check()?;
        let key = key(part, self.window.resets());
        self.window.pool().findings.lock().put(key, finding)?;
        Ok(finding)
    }

    /// After the device has failed a command on the window, tests whether a dead CMB is the cause.
    pub(crate) fn diagnose(&self, failure: Failure) -> Failure {
        if !matches!(failure, Failure::Device(_)) {
            return failure;
        }
        match self.device().and_then(|device| self.prove_device(&device)) {
            Ok(finding) if finding != Finding::PASSED => Failure::NotP2p(Reason::CmbDead),
            Err(lost @ (Failure::Reset | Failure::Gone)) => lost,
            _ => failure,
        }
    }

    fn device(&self) -> Outcome<Member> {
        Ok(Member {
            drive: self.controller.namespaces.memory.clone(),
            resets: self.controller.namespaces.reset_count()?,
        })
    }

    fn prove_device(&self, device: &Member) -> Outcome<Finding> {
        let _alone = self.controller.proving.lock();
        if !self.round_trip()? {
            // The CPU may be able to use a CMB that is turned off for the controller.
            self.window.enable();
            if !self.round_trip()? {
                return self.record(device, Finding::failed(Reason::CmbDead));
            }
        }
        self.record(device, Finding::PASSED)
    }

    /// Sends a random number from the CMB to local memory, and back to another place in the CMB.
    fn round_trip(&self) -> Outcome<bool> {
        let (namespaces, span, value) =
            (&self.controller.namespaces, self.window.span()?, random());
        let (from, to) = (span.get(0..8)?, span.get(8..16)?);
        let address = namespaces.test_address();
        span.write_qwords([(0, value), (8, !value)])?;
        let sent = namespaces.write_from_cmb(address, from);
        match sent.and_then(|()| namespaces.read_to_cmb(address, to)) {
            Ok(()) => Ok(to.read_qword(0)? == value),
            // The CMB is to blame only if the same commands work on host memory.
            Err(Failure::Device(_)) => {
                let mut control = KVec::zeroed(8, GFP_KERNEL)?;
                namespaces.write(address, &control)?;
                namespaces.read(address, &mut control)?;
                Ok(false)
            }
            Err(failure) => Err(failure),
        }
    }
}

// SPDX-License-Identifier: GPL-2.0

//! Detects controller resets, which the inbox driver does not announce.
//!
//! A command that is sent during a reset waits, and then succeeds on whatever the memory holds now.
//! So local memory gets a canary. A result counts only if that still holds the value of the epoch
//! in which the work began, and the inbox driver's count of resets is unchanged. The canary catches
//! a device that fails before the host knows. The count catches a reset that spares the memory but
//! drops what a drive was writing to the CMB.
//!
//! Reading the canary costs a command. Work that ends with a completed command can skip it: after a
//! reset a device completes nothing until the host has set it up again, which raises the count.

use super::{namespaces::Namespaces, Controller};
use crate::{
    failure::{Failure, Outcome},
    nvme::{
        command::{enable_memory_copy, Command, HOST_BEHAVIOR_BYTES},
        identify::Identity,
        program_list::Program,
        program_types::ProgramType,
    },
    sys::{namespace::Data, without_io},
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, AtomicFlag, Full, Relaxed},
        Arc,
    },
    time::{BootTime, Instant},
};

/// The canary is read at least this often while there is work. The interval is shorter than any
/// system sleep, in which a device might lose its memory and keep its queues.
const CANARY_INTERVAL_MS: i64 = 100;

/// The time between two resets, and what is true of the device during it.
pub(crate) struct Epoch {
    pub(crate) number: u64,
    /// The device-defined programs, by index.
    pub(crate) programs: KVVec<Program>,
    /// Where programs can be loaded.
    pub(super) empty_indexes: KVVec<u16>,
    pub(crate) program_types: KVec<ProgramType>,
    pub(crate) has_memory_copy: bool,
    reset_count: u64,
    ended: AtomicFlag,
    start: Instant<BootTime>,
    /// When the canary was last found alive, in milliseconds from `start`.
    last_seen: Atomic<i64>,
}

impl Epoch {
    /// Writes the canary first, so that a reset during the rest of the set-up is detected.
    pub(super) fn begin(
        number: u64,
        namespaces: &Namespaces,
        identity: &Identity,
    ) -> Outcome<Arc<Self>> {
        namespaces.write(namespaces.canary_address(), &canary(number))?;
        let reset_count = namespaces.reset_count()?;
        let (programs, empty_indexes) = namespaces.ready_programs()?;
        let epoch = Self {
            number,
            reset_count,
            programs,
            empty_indexes,
            program_types: namespaces.program_types()?,
            has_memory_copy: namespaces.commands.memory_copy
                && namespaces.memory_limits.max_copy_bytes != 0
                && enable_copy(namespaces, identity)?,
            ended: AtomicFlag::new(false),
            start: Instant::now(),
            last_seen: Atomic::new(0),
        };
        Ok(Arc::new(epoch, GFP_KERNEL)?)
    }

    pub(crate) fn has_program(&self, id: u64) -> bool {
        self.programs.iter().any(|program| program.id == Some(id))
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.ended.load(Acquire)
    }
}

/// Calls `work` a second time if it fails with a reset. The reset of an idle device is noticed
/// only by the next work, which need not fail for that if it depends on no buffer.
pub(crate) fn retry_after_reset<T>(work: impl Fn() -> Outcome<T>) -> Outcome<T> {
    match work() {
        Err(Failure::Reset) => work(),
        outcome => outcome,
    }
}

/// Differs between nearby epochs, and is neither cleared memory nor the all-ones of a lost device.
fn canary(epoch: u64) -> [u8; 4] {
    let [low, middle, high, ..] = epoch.to_le_bytes();
    [0xc5, low, middle, high]
}

/// The inbox driver keeps settings of its own in this feature, and clears ours at each reset.
fn enable_copy(namespaces: &Namespaces, identity: &Identity) -> Outcome<bool> {
    let mut behavior = KVec::zeroed(HOST_BEHAVIOR_BYTES, GFP_KERNEL)?;
    let enabled = namespaces
        .send(&Command::get_host_behavior(), Data::In(&mut behavior))
        .and_then(|_| {
            enable_memory_copy(&mut behavior, identity.copies_from_blocks);
            namespaces.send(&Command::set_host_behavior(), Data::Out(&behavior))
        });
    match enabled {
        Err(Failure::Device(_)) => Ok(false),
        other => other.map(|_| true),
    }
}

impl Controller {
    /// The newest epoch, which may have ended. It never waits.
    pub(crate) fn latest_epoch(&self) -> Arc<Epoch> {
        self.epoch.lock().clone()
    }

    pub(crate) fn resets(&self) -> u64 {
        let epoch = self.latest_epoch();
        epoch.number + u64::from(epoch.has_ended())
    }

    /// Runs `work` on the device, and gives its result only if no reset came in between.
    ///
    /// Failures of `work` that a reset may have caused are replaced as well.
    pub(crate) fn guarded<T>(&self, work: impl FnOnce(&Epoch) -> Outcome<T>) -> Outcome<T> {
        self.guarded_cheaply_if(work, |_| false)
    }

    /// Like [`Self::guarded`], but may skip the canary if `is_vouched_for` is true of the result.
    /// That must mean that the last thing the result depends on was a command that the device
    /// completed.
    pub(crate) fn guarded_cheaply_if<T>(
        &self,
        work: impl FnOnce(&Epoch) -> Outcome<T>,
        is_vouched_for: impl FnOnce(&T) -> bool,
    ) -> Outcome<T> {
        let outcome = self.live_epoch().and_then(|epoch| {
            let outcome = match work(&epoch) {
                Err(lost @ (Failure::Reset | Failure::Gone)) => Err(lost),
                outcome => {
                    let is_vouched_for = outcome.as_ref().is_ok_and(is_vouched_for);
                    self.check_for_reset(&epoch, is_vouched_for).and(outcome)
                }
            };
            if matches!(outcome, Err(Failure::Reset))
                && !epoch.ended.xchg(true, Full)
                && !self.is_gone()
            {
                pr_warn!(
                    "nvme{}: the controller was reset, and its buffers are lost\n",
                    self.number()
                );
            }
            outcome
        });
        match outcome {
            // A reset that fails leaves dead disks in place, so no removal will say so.
            Err(Failure::Gone) => self.disconnect(),
            // Removal cancels commands just as a reset does.
            Err(Failure::Reset) => self.check_present()?,
            _ => {}
        }
        outcome
    }

    /// Fails if the host has reset the controller since `epoch` began. It sends no command.
    pub(crate) fn check_reset_count(&self, epoch: &Epoch) -> Outcome {
        if self.namespaces.reset_count()? != epoch.reset_count {
            return Err(Failure::Reset);
        }
        Ok(())
    }

    /// Fails unless local memory is still what it was in `epoch`. It reads the canary.
    pub(crate) fn check_memory(&self, epoch: &Epoch) -> Outcome {
        self.check_for_reset(epoch, false)
    }

    /// An epoch that is not known to have ended.
    fn live_epoch(&self) -> Outcome<Arc<Epoch>> {
        self.check_present()?;
        let epoch = self.latest_epoch();
        if !epoch.has_ended() {
            return Ok(epoch);
        }

        let _renewal = self.renewal.lock();
        self.check_present()?;
        let epoch = self.latest_epoch();
        if !epoch.has_ended() {
            return Ok(epoch);
        }
        let next = without_io(|| Epoch::begin(epoch.number + 1, &self.namespaces, &self.identity))?;
        // `epoch` holds the old one, so it is not freed under the spinlock.
        *self.epoch.lock() = next.clone();
        Ok(next)
    }

    fn check_for_reset(&self, epoch: &Epoch, is_vouched_for: bool) -> Outcome {
        let now = epoch.start.elapsed().as_millis();
        if !is_vouched_for || now - epoch.last_seen.load(Relaxed) >= CANARY_INTERVAL_MS {
            self.check_canary(epoch)?;
            epoch.last_seen.store(now, Relaxed);
        }
        if self.namespaces.reset_count()? != epoch.reset_count || epoch.has_ended() {
            return Err(Failure::Reset);
        }
        Ok(())
    }

    fn check_canary(&self, epoch: &Epoch) -> Outcome {
        let expected = canary(epoch.number);
        let mut found = KVec::zeroed(expected.len(), GFP_KERNEL)?;
        // This comes first because it waits for the end of a reset that is under way.
        match self
            .namespaces
            .read(self.namespaces.canary_address(), &mut found)
        {
            Ok(()) => {}
            Err(Failure::Gone) => return Err(Failure::Gone),
            Err(Failure::Host(error)) if error == ENOMEM => return Err(error.into()),
            Err(_) => return Err(Failure::Reset),
        }
        if found != expected {
            return Err(Failure::Reset);
        }
        Ok(())
    }
}

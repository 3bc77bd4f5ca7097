// SPDX-License-Identifier: GPL-2.0

//! A pool of windows in a CMB. A load or store holds one while it moves one part of its data.
//!
//! An idle caller holds none, so removing the device waits only for I/O that is under way.

pub(crate) mod findings;
mod free;
pub(crate) mod markers;
pub(crate) mod provider;

use crate::{
    failure::{Failure, Outcome},
    route::{Reason, MAX_BLOCK_BYTES},
    sys::{
        cmb::{Arena, LockedProvider, Span},
        namespace::Namespace,
    },
};
use core::ops::Range;
use findings::Findings;
use free::FreeWindows;
use kernel::{
    new_condvar, new_mutex,
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, CondVar, Mutex,
    },
    time::{msecs_to_jiffies, Instant, Monotonic},
};

/// Two blocks, so that a load that starts anywhere in a block still moves a whole one.
pub(crate) const MIN_WINDOW_BYTES: usize = 2 * MAX_BLOCK_BYTES as usize;
const MAX_WINDOW_BYTES: usize = 4 << 20;
const MAX_WINDOWS: usize = 16;
const MAX_TAKEN_BYTES: u64 = 16 << 20;
/// File I/O can sleep without end, as on a frozen filesystem. When no window has come back for this
/// long, waiters turn to host memory.
const STUCK_MS: u32 = 5000;

#[pin_data]
pub(crate) struct CmbPool {
    window_bytes: usize,
    windows: usize,
    /// The device's memory namespace, if the CMB is its own and not borrowed.
    owner: Option<Arc<Namespace>>,
    /// The count of resets at which the CMB was last turned on.
    enabled_at: Atomic<u64>,
    #[pin]
    pub(crate) findings: Mutex<Findings>,
    #[pin]
    state: Mutex<State>,
    #[pin]
    changed: CondVar,
}

struct State {
    /// The windows, and then a page for canaries. `None` once their function is going away.
    arena: Option<Arc<Arena>>,
    free: FreeWindows,
    /// Waiters take a number, so that a busy client cannot overtake them.
    next_ticket: u64,
    serving: u64,
    last_taken: Instant<Monotonic>,
}

/// A window that is in use. It holds whatever its last user left there.
pub(crate) struct Window<'a> {
    pool: &'a CmbPool,
    arena: Arc<Arena>,
    index: usize,
    /// One past the index of its last window, since a large part may get several adjacent ones.
    end: usize,
    seal: Seal,
}

/// Shows whether the CMB has been reset since a window was taken, as an epoch does for local memory.
#[derive(Clone, Copy, Default)]
struct Seal {
    canary: [u8; 4],
    resets: u64,
}

impl CmbPool {
    /// Makes a pool in the controller's own CMB. Returns `None` if there is no usable one.
    pub(crate) fn new(owner: &Arc<Namespace>) -> Result<Option<Arc<Self>>> {
        Self::take(Some(owner.clone()), |bytes| {
            Arena::allocate(owner.function()?, bytes)
        })
    }

    /// Makes a pool in the CMB of another function.
    pub(crate) fn borrowed(provider: &LockedProvider<'_>) -> Result<Option<Arc<Self>>> {
        Self::take(None, |bytes| provider.allocate(bytes))
    }

    /// Takes about half of the CMB that is free, leaving the rest to other users of the pool.
    fn take(
        owner: Option<Arc<Namespace>>,
        allocate: impl Fn(usize) -> Option<Arena>,
    ) -> Result<Option<Arc<Self>>> {
        let halves = |&bytes: &usize| (bytes > MIN_WINDOW_BYTES).then_some(bytes / 2);
        let found = core::iter::successors(Some(MAX_WINDOWS * MAX_WINDOW_BYTES), halves)
            .find_map(|bytes| Some((bytes, allocate(bytes + PAGE_SIZE)?)));
        let Some((bytes, arena)) = found else {
            return Ok(None);
        };
        let window_bytes = MIN_WINDOW_BYTES.max(bytes / MAX_WINDOWS);
        let windows = bytes / window_bytes;
        let state = State {
            arena: Some(Arc::new(arena, GFP_KERNEL)?),
            free: FreeWindows::new(windows),
            next_ticket: 0,
            serving: 0,
            last_taken: Instant::now(),
        };
        let pool = pin_init!(Self {
            window_bytes,
            windows,
            owner,
            enabled_at: Atomic::new(u64::MAX),
            findings <- new_mutex!(Findings::default()),
            state <- new_mutex!(state),
            changed <- new_condvar!(),
        });
        Ok(Some(Arc::pin_init(pool, GFP_KERNEL)?))
    }

    pub(crate) fn bytes(&self) -> usize {
        self.windows * self.window_bytes
    }

    /// Hold the result only briefly, and never across I/O on a caller's file.
    pub(crate) fn arena(&self) -> Outcome<Arc<Arena>> {
        self.state.lock().arena.clone().ok_or(Failure::Gone)
    }

    /// The reset count of the CMB's controller, or `None` unless that is live. It never waits.
    pub(crate) fn live_resets(&self) -> Option<u64> {
        match &self.owner {
            Some(owner) => owner.live_reset_count().ok(),
            None => self.arena().ok()?.provider_resets(),
        }
    }

    /// Like [`Self::live_resets`], but waits for a reset of the device itself to end.
    fn resets(&self, arena: &Arena) -> Outcome<u64> {
        match self.owner.as_deref().map(Namespace::reset_count) {
            Some(Err(error)) if error == ENODEV => Err(Failure::Gone),
            Some(count) => Ok(count?),
            None => (arena.provider_resets()).ok_or(Failure::NotP2p(Reason::CmbLost)),
        }
    }

    /// Turns a provider's failure into a loss of the route, since the device's buffers are intact.
    fn blame(&self, failure: Failure) -> Failure {
        match self.owner {
            Some(_) => failure,
            None => Failure::NotP2p(Reason::CmbLost),
        }
    }

    /// Calls `work` with a window for at most `bytes`. If the CMB is reset meanwhile, this fails,
    /// whatever `work` returned.
    ///
    /// Only a worker may call it, as it does not expect signals. It must not hold a window already.
    pub(crate) fn with_window<T>(
        &self,
        bytes: u64,
        work: impl FnOnce(&Window<'_>) -> Outcome<T>,
    ) -> Outcome<T> {
        let window = self.wait_for_window(bytes)?;
        match work(&window) {
            Err(failure @ (Failure::Reset | Failure::Gone)) => Err(failure),
            outcome => window.check().and(outcome),
        }
    }

    /// Takes a window, in order of arrival. Fails if all windows are stuck, or the CMB is unusable.
    fn wait_for_window(&self, bytes: u64) -> Outcome<Window<'_>> {
        let mut state = self.state.lock();
        let ticket = state.next_ticket;
        state.next_ticket += 1;
        while state.arena.is_some() && (state.serving != ticket || state.free.is_empty()) {
            if state.free.is_empty() && state.last_taken.elapsed().as_millis() >= STUCK_MS.into() {
                state.serving = state.next_ticket;
                self.changed.notify_all();
            }
            if state.serving > ticket {
                return Err(Failure::NotP2p(Reason::CmbBusy));
            }
            let _ = self
                .changed
                .wait_interruptible_timeout(&mut state, msecs_to_jiffies(STUCK_MS / 4));
        }
        let arena = state.arena.clone().ok_or(self.blame(Failure::Gone))?;
        let wanted = (bytes.min(MAX_TAKEN_BYTES) as usize).div_ceil(self.window_bytes);
        let Range { start: index, end } = state.free.take(wanted);
        state.serving += 1;
        state.last_taken = Instant::now();
        self.changed.notify_all();
        drop(state);
        let mut window = Window {
            pool: self,
            arena,
            index,
            end,
            seal: Seal::default(),
        };
        window.seal(ticket)?;
        Ok(window)
    }

    /// Gives out no more windows. The memory is freed when the last one is returned.
    pub(crate) fn revoke(&self) {
        let _arena = self.state.lock().arena.take();
        self.changed.notify_all();
    }
}

impl Window<'_> {
    pub(crate) fn span(&self) -> Result<Span<'_>> {
        let bytes = self.pool.window_bytes;
        self.arena.whole().get(self.index * bytes..self.end * bytes)
    }

    pub(crate) fn pool(&self) -> &CmbPool {
        self.pool
    }

    /// The count of resets of the CMB's controller when the window was taken.
    pub(crate) fn resets(&self) -> u64 {
        self.seal.resets
    }

    /// Turns the CMB on again, if a reset has turned it off.
    pub(crate) fn enable(&self) {
        self.arena.enable();
    }

    /// Fails if the window may have lost data, or never got it, because the CMB was reset or has
    /// died. It may then hold another caller's bytes.
    pub(crate) fn check(&self) -> Outcome {
        // This comes first, since some platforms take a read of memory during a reset badly.
        self.check_resets()?;
        if self.arena.whole().read_dword(self.canary_offset())? != self.seal.canary {
            self.check_resets()?;
            return Err(self.pool.blame(Failure::NotP2p(Reason::CmbDead)));
        }
        Ok(())
    }

    fn check_resets(&self) -> Outcome {
        if self.pool.resets(&self.arena)? != self.seal.resets {
            return Err(self.pool.blame(Failure::Reset));
        }
        Ok(())
    }

    fn seal(&mut self, ticket: u64) -> Outcome {
        // The first byte tells the canary from cleared memory, and from a lost function's all-ones.
        let [low, middle, high, ..] = ticket.to_le_bytes();
        let canary = [0xb0, low, middle, high];
        // A reset is counted before it begins, so the first try may be too early.
        for is_retry in [false, true] {
            let resets = self.pool.resets(&self.arena)?;
            if is_retry || self.pool.enabled_at.load(Relaxed) != resets {
                self.enable();
                self.pool.enabled_at.store(resets, Relaxed);
            }
            let (memory, offset) = (self.arena.whole(), self.canary_offset());
            memory.write_dword(offset, canary)?;
            if memory.read_dword(offset)? == canary {
                self.seal = Seal { canary, resets };
                return Ok(());
            }
        }
        Err(self.pool.blame(Failure::NotP2p(Reason::CmbDead)))
    }

    fn canary_offset(&self) -> usize {
        self.pool.bytes() + 4 * self.index
    }
}

impl Drop for Window<'_> {
    fn drop(&mut self) {
        self.pool.state.lock().free.put(self.index..self.end);
        self.pool.changed.notify_all();
    }
}

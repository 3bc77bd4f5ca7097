// SPDX-License-Identifier: GPL-2.0

//! Lends out windows of the CMB, each for one piece of one load or store.
//!
//! An idle caller holds none, so removing the device waits only for I/O that is under way.

use crate::{
    failure::{Failure, Outcome},
    route::MAX_BLOCK_BYTES,
    sys::{
        cmb::{Arena, Span},
        namespace::Namespace,
    },
};
use kernel::{
    new_condvar, new_mutex,
    page::PAGE_SIZE,
    prelude::*,
    sync::{Arc, CondVar, Mutex},
    time::{msecs_to_jiffies, Instant, Monotonic},
};

/// A window holds a whole block wherever in a block a load starts.
const MIN_WINDOW_BYTES: usize = 2 * MAX_BLOCK_BYTES as usize;
const MAX_WINDOW_BYTES: usize = 4 << 20;
const MAX_WINDOWS: usize = 16;
/// File I/O can sleep without end, as on a frozen filesystem. When no window has come back for this
/// long, waiters turn to host memory.
const STUCK_MS: u32 = 5000;

#[pin_data]
pub(crate) struct Staging {
    window_bytes: usize,
    windows: usize,
    #[pin]
    state: Mutex<State>,
    #[pin]
    changed: CondVar,
}

struct State {
    /// The windows, and then a page for the canary. `None` once the device is going away.
    arena: Option<Arc<Arena>>,
    /// A bit for each window.
    free: u32,
    /// Waiters take a number, so that a busy client cannot overtake them.
    next_ticket: u64,
    serving: u64,
    last_loan: Instant<Monotonic>,
}

/// A window on loan. It holds whatever its last borrower left there.
pub(crate) struct Window<'a> {
    staging: &'a Staging,
    arena: Arc<Arena>,
    index: usize,
}

impl Staging {
    /// Takes about half of the CMB that is free, leaving the rest to other users of the pool.
    /// Gives `None` if the controller has none to offer.
    pub(crate) fn new(owner: &Arc<Namespace>) -> Result<Option<Pin<KBox<Self>>>> {
        let halves = |&bytes: &usize| (bytes > MIN_WINDOW_BYTES).then_some(bytes / 2);
        let found = core::iter::successors(Some(MAX_WINDOWS * MAX_WINDOW_BYTES), halves)
            .find_map(|bytes| Some((bytes, Arena::allocate(owner, bytes + PAGE_SIZE)?)));
        let Some((bytes, arena)) = found else {
            return Ok(None);
        };
        let window_bytes = MIN_WINDOW_BYTES.max(bytes / MAX_WINDOWS);
        let windows = bytes / window_bytes;
        let state = State {
            arena: Some(Arc::new(arena, GFP_KERNEL)?),
            free: (1 << windows) - 1,
            next_ticket: 0,
            serving: 0,
            last_loan: Instant::now(),
        };
        let staging = pin_init!(Self {
            window_bytes,
            windows,
            state <- new_mutex!(state),
            changed <- new_condvar!(),
        });
        Ok(Some(KBox::pin_init(staging, GFP_KERNEL)?))
    }

    pub(crate) fn bytes(&self) -> usize {
        self.windows * self.window_bytes
    }

    /// Hold the result only briefly, and never across I/O on a caller's file.
    pub(crate) fn arena(&self) -> Outcome<Arc<Arena>> {
        self.state.lock().arena.clone().ok_or(Failure::Gone)
    }

    pub(crate) fn write_canary(&self, value: [u8; 4]) -> Outcome {
        Ok(self.arena()?.whole().write_dword(self.bytes(), value)?)
    }

    pub(crate) fn read_canary(&self) -> Outcome<[u8; 4]> {
        Ok(self.arena()?.whole().read_dword(self.bytes())?)
    }

    /// Waits for a window, in order of arrival. Fails with `NotP2p` if they are all stuck.
    ///
    /// It is for workers, which get no signals. The caller must not have a window.
    pub(crate) fn borrow(&self) -> Outcome<Window<'_>> {
        let mut state = self.state.lock();
        let ticket = state.next_ticket;
        state.next_ticket += 1;
        while state.arena.is_some() && (state.serving != ticket || state.free == 0) {
            if state.free == 0 && state.last_loan.elapsed().as_millis() >= STUCK_MS.into() {
                state.serving = state.next_ticket;
                self.changed.notify_all();
            }
            if state.serving > ticket {
                return Err(Failure::NotP2p);
            }
            let _ = self
                .changed
                .wait_interruptible_timeout(&mut state, msecs_to_jiffies(STUCK_MS / 4));
        }
        let arena = state.arena.clone().ok_or(Failure::Gone)?;
        let index = state.free.trailing_zeros() as usize;
        state.free &= state.free - 1;
        state.serving += 1;
        state.last_loan = Instant::now();
        self.changed.notify_all();
        Ok(Window {
            staging: self,
            arena,
            index,
        })
    }

    /// Lends no more. The CMB goes back to its pool with the last window.
    pub(crate) fn revoke(&self) {
        let _arena = self.state.lock().arena.take();
        self.changed.notify_all();
    }
}

impl Window<'_> {
    pub(crate) fn span(&self) -> Result<Span<'_>> {
        let bytes = self.staging.window_bytes;
        self.arena
            .whole()
            .get(self.index * bytes..(self.index + 1) * bytes)
    }
}

impl Drop for Window<'_> {
    fn drop(&mut self) {
        self.staging.state.lock().free |= 1 << self.index;
        self.staging.changed.notify_all();
    }
}

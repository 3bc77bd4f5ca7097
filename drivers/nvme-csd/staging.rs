// SPDX-License-Identifier: GPL-2.0

//! Lends out windows of the CMB, each for one piece of one load or store.
//!
//! An idle caller holds none, so removing the device waits only for I/O that is under way.

mod free;

use crate::{
    failure::{Failure, Outcome},
    route::{Reason, MAX_BLOCK_BYTES},
    sys::{
        cmb::{Arena, Lender, Span},
        namespace::Namespace,
        pci::Function,
    },
};
use core::ops::Range;
use free::FreeWindows;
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
const MAX_LOAN_BYTES: u64 = 16 << 20;
/// File I/O can sleep without end, as on a frozen filesystem. When no window has come back for this
/// long, waiters turn to host memory.
const STUCK_MS: u32 = 5000;

#[pin_data]
pub(crate) struct Staging {
    window_bytes: usize,
    windows: usize,
    is_borrowed: bool,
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
    last_loan: Instant<Monotonic>,
}

/// A window on loan. It holds whatever its last borrower left there.
pub(crate) struct Window<'a> {
    staging: &'a Staging,
    arena: Arc<Arena>,
    index: usize,
    /// It reaches up to this window, since a large piece may get several.
    end: usize,
    /// For a borrowed CMB.
    seal: Option<Seal>,
}

/// Shows whether a lender has been reset since a window was taken, as an epoch does for a device.
#[derive(Clone, Copy)]
struct Seal {
    canary: [u8; 4],
    resets: u64,
}

/// How one piece of a load or store ended, unless it failed.
pub(crate) enum Piece {
    Moved(u64),
    /// It has to be done again through host memory.
    Detour(Reason),
}

impl Staging {
    /// In the controller's own CMB. Gives `None` if it has none to offer.
    pub(crate) fn new(owner: &Namespace) -> Result<Option<Arc<Self>>> {
        let function = Function::of(owner);
        Self::take(|bytes| Arena::allocate(function.as_ref()?, bytes))
    }

    /// In the CMB of another function.
    pub(crate) fn borrowed(lender: &Lender<'_>) -> Result<Option<Arc<Self>>> {
        Self::take(|bytes| lender.allocate(bytes))
    }

    /// Takes about half of the CMB that is free, leaving the rest to other users of the pool.
    fn take(allocate: impl Fn(usize) -> Option<Arena>) -> Result<Option<Arc<Self>>> {
        let halves = |&bytes: &usize| (bytes > MIN_WINDOW_BYTES).then_some(bytes / 2);
        let found = core::iter::successors(Some(MAX_WINDOWS * MAX_WINDOW_BYTES), halves)
            .find_map(|bytes| Some((bytes, allocate(bytes + PAGE_SIZE)?)));
        let Some((bytes, arena)) = found else {
            return Ok(None);
        };
        let window_bytes = MIN_WINDOW_BYTES.max(bytes / MAX_WINDOWS);
        let windows = bytes / window_bytes;
        let is_borrowed = arena.is_borrowed();
        let state = State {
            arena: Some(Arc::new(arena, GFP_KERNEL)?),
            free: FreeWindows::new(windows),
            next_ticket: 0,
            serving: 0,
            last_loan: Instant::now(),
        };
        let staging = pin_init!(Self {
            window_bytes,
            windows,
            is_borrowed,
            state <- new_mutex!(state),
            changed <- new_condvar!(),
        });
        Ok(Some(Arc::pin_init(staging, GFP_KERNEL)?))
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

    pub(crate) fn lender_is_live(&self) -> bool {
        self.arena().is_ok_and(|it| it.lender_resets().is_some())
    }

    /// Has `work` move a piece of at most `bytes` through a window. A lender's troubles end in a detour, whatever
    /// `work` made of them: they are not the device's, whose buffers are intact.
    ///
    /// It is for workers, which get no signals. The caller must not have a window.
    pub(crate) fn lend(
        &self,
        bytes: u64,
        work: impl FnOnce(&Window<'_>) -> Outcome<u64>,
    ) -> Outcome<Piece> {
        let lost = Ok(Piece::Detour(Reason::CmbLost));
        let window = match self.wait_for_window(bytes) {
            Err(Failure::NotP2p) => return Ok(Piece::Detour(Reason::CmbBusy)),
            Err(Failure::Gone) if self.is_borrowed => return lost,
            window => window?,
        };
        match work(&window) {
            Err(failure @ (Failure::Reset | Failure::Gone)) => Err(failure),
            Err(Failure::NotP2p) => lost,
            _ if window.check().is_err() => lost,
            moved => moved.map(Piece::Moved),
        }
    }

    /// In order of arrival. Fails with `NotP2p` if all are stuck, and `Gone` if the CMB is no use.
    fn wait_for_window(&self, bytes: u64) -> Outcome<Window<'_>> {
        let mut state = self.state.lock();
        let ticket = state.next_ticket;
        state.next_ticket += 1;
        while state.arena.is_some() && (state.serving != ticket || state.free.is_empty()) {
            if state.free.is_empty() && state.last_loan.elapsed().as_millis() >= STUCK_MS.into() {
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
        let wanted = (bytes.min(MAX_LOAN_BYTES) as usize).div_ceil(self.window_bytes);
        let Range { start: index, end } = state.free.take(wanted);
        state.serving += 1;
        state.last_loan = Instant::now();
        self.changed.notify_all();
        drop(state);
        let mut window = Window {
            staging: self,
            arena,
            index,
            end,
            seal: None,
        };
        if self.is_borrowed {
            window.seal(ticket)?;
        }
        Ok(window)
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
        self.arena.whole().get(self.index * bytes..self.end * bytes)
    }

    /// Fails with `NotP2p` if the window may have lost data, or never got it, because of its lender.
    /// It may then hold another caller's bytes.
    pub(crate) fn check(&self) -> Outcome {
        let intact = self.seal.is_none_or(|seal| {
            let canary = || self.arena.whole().read_dword(self.canary_offset());
            // Memory is not read during a reset, which some platforms take badly.
            let same_life = || self.arena.lender_resets() == Some(seal.resets);
            same_life() && canary() == Ok(seal.canary)
        });
        intact.then_some(()).ok_or(Failure::NotP2p)
    }

    fn seal(&mut self, ticket: u64) -> Outcome {
        let resets = self.arena.lender_resets().ok_or(Failure::Gone)?;
        // Neither cleared memory nor the all-ones of a lost function.
        let [low, middle, high, ..] = ticket.to_le_bytes();
        let canary = [0xb0, low, middle, high];
        self.arena
            .whole()
            .write_dword(self.canary_offset(), canary)?;
        self.seal = Some(Seal { canary, resets });
        Ok(())
    }

    fn canary_offset(&self) -> usize {
        self.staging.bytes() + 4 * self.index
    }
}

impl Drop for Window<'_> {
    fn drop(&mut self) {
        self.staging.state.lock().free.put(self.index..self.end);
        self.staging.changed.notify_all();
    }
}

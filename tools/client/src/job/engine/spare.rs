// SPDX-License-Identifier: MIT OR Apache-2.0
//! An engine that one job leaves for the next on its thread.
//!
//! Opening a node and allocating buffers costs more than all the work on a small file.

use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};

use super::{DeviceEngine, Engine};

/// While engines are kept, no buffer is smaller, so that most files fit those that there are.
pub(super) const MIN_BUFFER_BYTES: usize = 256 << 10;

thread_local! {
    static KEEPING: Cell<bool> = const { Cell::new(false) };
    static SPARE: RefCell<Option<DeviceEngine>> = const { RefCell::new(None) };
}

/// Calls `jobs`, which get engines whose buffers may hold what the job before left there.
pub(in crate::job) fn keeping<T>(jobs: impl FnOnce() -> T) -> T {
    KEEPING.set(true);
    let outcome = jobs();
    KEEPING.set(false);
    SPARE.set(None);
    outcome
}

pub(super) fn is_keeping() -> bool {
    KEEPING.get()
}

pub(super) fn keep(engine: DeviceEngine) {
    SPARE.set(is_keeping().then_some(engine));
}

/// Where the kept engine is, if there is one.
pub(in crate::job) fn node() -> Option<PathBuf> {
    SPARE.with_borrow(|spare| Some(spare.as_ref()?.node()?.to_owned()))
}

pub(super) fn take(node: &Path) -> Option<DeviceEngine> {
    SPARE.with_borrow_mut(|spare| spare.take_if(|engine| engine.node() == Some(node)))
}

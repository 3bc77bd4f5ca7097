// SPDX-License-Identifier: GPL-2.0

//! Keeps this module loaded.

use kernel::{bindings, module::this_module};

/// While this exists, `rmmod` fails at once instead of waiting for a worker.
///
/// # Invariants
///
/// It owns a reference to this module.
pub(crate) struct ModuleRef(());

fn raw() -> *mut bindings::module {
    this_module::<crate::LocalModule>().as_ptr()
}

impl ModuleRef {
    /// `None` once the module is being unloaded.
    pub(crate) fn get() -> Option<Self> {
        // SAFETY: The module exists while its code runs.
        // INVARIANT: It is made only if a reference was taken.
        unsafe { bindings::try_module_get(raw()) }.then(|| Self(()))
    }
}

impl Drop for ModuleRef {
    fn drop(&mut self) {
        // SAFETY: By the invariant there is a reference to drop. The code that runs after this is
        // a worker's, which unloading waits for, or an open file's, which has its own reference.
        unsafe { bindings::module_put(raw()) };
    }
}

// SPDX-License-Identifier: GPL-2.0

//! This module: keeping it loaded, and the parameter that C declares for it.

use super::shim;
use kernel::{bindings, module::this_module, prelude::*};

/// The text of the parameter `shared_memory`, which is empty by default.
pub(crate) fn shared_memory_parameter() -> &'static [u8] {
    // SAFETY: The function gives a C string that neither changes nor is freed while the module's
    // code runs.
    unsafe { CStr::from_char_ptr(shim::csd_shared_memory()) }.to_bytes()
}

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

// SPDX-License-Identifier: GPL-2.0

//! What one user may hold of a controller, however many files they open.

use crate::{
    quota::{Charge, Quota},
    sys::may_exceed_limits,
};
use kernel::{prelude::*, sync::Arc, task::Kuid};

/// With this limit, one user's chains and calls occupy at most three quarters of the workers.
const MAX_OPEN_FILES: u64 = 128;

/// The users who hold anything of one controller.
#[derive(Default)]
pub(crate) struct Users(KVec<User>);

struct User {
    id: Kuid,
    open_files: Arc<Quota>,
    memory: Arc<Quota>,
}

/// One open file's part in its user's limits.
pub(crate) struct Share {
    pub(crate) open_file: Charge,
    pub(crate) memory: Arc<Quota>,
}

impl Users {
    /// Counts an open file against the current user. A task with `CAP_SYS_RESOURCE` has no such
    /// limits, and gets `None`.
    pub(crate) fn admit(&mut self, memory_bytes: u64) -> Result<Option<Share>> {
        if may_exceed_limits() {
            return Ok(None);
        }
        let id = Kuid::current_euid();
        self.0
            .retain(|user| user.open_files.used() > 0 || user.memory.used() > 0);
        if let Some(user) = self.0.iter().find(|user| user.id == id) {
            return user.share().map(Some);
        }
        let user = User {
            id,
            open_files: Quota::new(MAX_OPEN_FILES)?,
            memory: Quota::new(memory_bytes / 4 * 3)?,
        };
        let share = user.share()?;
        self.0.push(user, GFP_KERNEL)?;
        Ok(Some(share))
    }
}

impl User {
    fn share(&self) -> Result<Share> {
        Ok(Share {
            open_file: self.open_files.charge(1).ok_or(EMFILE)?,
            memory: self.memory.clone(),
        })
    }
}

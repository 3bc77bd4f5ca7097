// SPDX-License-Identifier: MIT OR Apache-2.0
//! How a module declares its tests.

pub mod long;
pub mod over_tcp;

use anyhow::{Result, ensure};

use crate::cases;
use crate::driver::Schedule;
use crate::rigs::Rig;

pub struct Test {
    /// The function's full path.
    pub path: &'static str,
    pub rigs: &'static [Rig],
    /// It fails by an error or a panic.
    pub body: fn() -> Result<()>,
}

impl Test {
    pub fn name(&self) -> &'static str {
        self.path
            .split_once("::cases::")
            .map_or(self.path, |(_, name)| name)
    }

    pub fn label(&self, rig: &Rig) -> String {
        format!("{}/{}", rig.name, self.name())
    }
}

pub fn all() -> impl Iterator<Item = &'static Test> {
    cases::MODULES.iter().copied().flatten()
}

/// Keeps only the modules `zfs_*`, or else only the others.
pub fn choose_zfs(schedule: &mut Schedule, zfs: bool) -> Result<()> {
    for (_, tests) in schedule.iter_mut() {
        tests.retain(|test| test.name().starts_with("zfs_") == zfs);
    }
    schedule.retain(|(_, tests)| !tests.is_empty());
    ensure!(!schedule.is_empty(), "no test is left: see --zfs");
    Ok(())
}

/// Defines a module's `TESTS`, from lines of `function: [RIG, ...],`.
///
/// A test that is left out is an unused function, which `make lint` refuses.
macro_rules! tests {
    ($($function:ident: [$($rig:ident),+],)+) => {
        pub const TESTS: &[$crate::registry::Test] = &[$(
            $crate::registry::Test {
                path: concat!(module_path!(), "::", stringify!($function)),
                rigs: &[$($crate::rigs::$rig),+],
                body: $function,
            },
        )+];
    };
}
pub(crate) use tests;

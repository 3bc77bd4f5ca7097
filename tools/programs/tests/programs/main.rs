// SPDX-License-Identifier: MIT OR Apache-2.0
//! The programs against `Documentation/programs.md`, `Documentation/format.md` and stock tools.

mod check;
mod contract;
mod format;
mod properties;
mod support;

// SPDX-License-Identifier: MIT OR Apache-2.0
//! The programs against `Documentation/programs.md`, `Documentation/format.md` and stock tools.

mod check;
mod checksums;
mod contract;
mod format;
mod frames;
mod join;
mod lists;
mod match_lines;
mod members;
mod noise;
mod parity;
mod parts;
mod properties;
mod skipping;
mod support;

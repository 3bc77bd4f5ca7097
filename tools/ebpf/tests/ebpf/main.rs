// SPDX-License-Identifier: MIT OR Apache-2.0
//! The machine, through its public interface.

mod faults;
mod helpers;
mod image;
mod largest;
mod objects;
mod support;
mod validation;

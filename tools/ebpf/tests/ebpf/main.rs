// SPDX-License-Identifier: MIT OR Apache-2.0
//! The machine, through its public interface.

mod image;

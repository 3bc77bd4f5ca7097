// SPDX-License-Identifier: MIT OR Apache-2.0
//! The header that programs are built against, and the programs that come with it.
//!
//! The objects are committed, so that building needs no clang. `programs/build` makes them.

/// The name of the header.
pub const HEADER_NAME: &str = "nvme_csd_bpf.h";
/// The text of the header.
pub const HEADER: &str = include_str!("../programs/nvme_csd_bpf.h");

/// A program that comes with the header.
#[derive(Debug)]
#[non_exhaustive]
pub struct Shipped {
    /// The name of its files, without `.c` or `.o`.
    pub name: &'static str,
    /// Its C source.
    pub source: &'static str,
    /// The object that clang compiles from that source.
    pub object: &'static [u8],
}

macro_rules! shipped {
    ($name:literal) => {
        Shipped {
            name: $name,
            source: include_str!(concat!("../programs/", $name, ".c")),
            object: include_bytes!(concat!("../programs/", $name, ".o")),
        }
    };
}

/// Every shipped program.
pub const PROGRAMS: &[Shipped] = &[
    shipped!("entropy"),
    shipped!("filter"),
    shipped!("column"),
    shipped!("group"),
];

/// The shipped program with this name.
pub fn find(name: &str) -> Option<&'static Shipped> {
    PROGRAMS.iter().find(|program| program.name == name)
}

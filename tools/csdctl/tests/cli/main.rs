// SPDX-License-Identifier: MIT OR Apache-2.0
//! `csdctl` from the outside, against stock tools. The host has no device, so this is the `cpu` path.

mod attributes;
mod copy_and_hash;
mod csdzip;
mod damage;
mod dedupe;
mod destination;
mod ec;
mod ends;
mod exec;
mod filter;
mod foreign;
mod formats;
mod grep;
mod hash_lists;
mod manual;
mod names;
#[path = "../../../programs/tests/programs/noise.rs"]
mod noise;
mod pipes;
mod ranges;
mod read_back;
mod released;
mod reports;
mod round_trip;
mod run;
mod salvage;
mod single_member;
mod skipping;
mod sparse;
mod support;
mod unsized_sources;
mod update;

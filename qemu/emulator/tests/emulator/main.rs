// SPDX-License-Identifier: MIT OR Apache-2.0

//! The emulator, as a host sees it. Opcodes, offsets and statuses are written out as numbers, so
//! that a mistake in the emulator's own definitions cannot hide here.

mod direct_host;
mod pcie_host;
mod tcp_auth_host;
mod tcp_host;
mod wire;

mod admin;
mod block;
mod compute;
mod faults;
mod loading;
mod memory;
mod multipath;
mod offload;
mod optional_parts;
mod ordering;
mod parameter_range;
mod peer_faults;
mod peers;
mod plain_device;
mod pointers;
mod process;
mod queues;
mod random;
mod reset;
mod routes;
mod tcp;
mod tcp_auth;
mod tcp_hosts;
mod tcp_misuse;
mod tcp_process;
mod tcp_secrets;
mod timing;

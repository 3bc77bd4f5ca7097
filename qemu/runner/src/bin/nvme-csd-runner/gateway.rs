// SPDX-License-Identifier: MIT OR Apache-2.0
//! The guest's network card and the other end of its cable, which passes its connections on to one
//! NVMe/TCP target.
//!
//! QEMU's user-mode network would let the guest reach everything that the host can. It also has an
//! MTU of 1,500 bytes and no checksum offload, so a guest without KVM spends its time on packets.

mod card;
mod link;
mod relay;
mod stack;

use std::net::SocketAddr;
use std::path::Path;
use std::thread;

use anyhow::{Context, Result};
use nix::sys::signal::{SigSet, SigmaskHow};
use vhost::vhost_user::Listener;

pub use link::MTU;
use stack::Stack;

/// Serves the QEMU that connects to `socket`, on threads of its own.
pub fn start(socket: &Path, target: SocketAddr) -> Result<()> {
    let listener = Listener::new(socket, false);
    let listener = listener.with_context(|| format!("listening on {}", socket.display()))?;
    let stack = Stack::new(target)?;
    // The threads inherit the mask, and so leave signals to the session.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    thread::spawn(move || {
        if let Err(error) = card::serve(listener, stack) {
            complain(&error);
        }
    });
    Ok(mask.thread_set_mask()?)
}

fn complain(error: &anyhow::Error) {
    eprintln!("rig: the guest's network failed: {error:#}");
}

// SPDX-License-Identifier: MIT OR Apache-2.0
//! The Ethernet frames that wait between the card and the stack.

use std::collections::VecDeque;

use smoltcp::phy::{Checksum, Device, DeviceCapabilities, Medium, RxToken, TxToken};
use smoltcp::time::Instant;

/// Nearly the most that IP allows.
pub const MTU: usize = 65_000;

const ETHERNET_HEADER: usize = 14;

/// The stack holds its data back while this many frames wait for the guest's buffers.
const MAX_WAITING: usize = 64;

type Frames = VecDeque<Vec<u8>>;

#[derive(Default)]
pub struct Link {
    pub from_guest: Frames,
    pub to_guest: Frames,
}

impl Link {
    pub fn has_room(&self) -> bool {
        self.to_guest.len() < MAX_WAITING
    }
}

pub struct Frame(Vec<u8>);

pub struct Room<'a>(&'a mut Frames);

impl Device for Link {
    type RxToken<'a> = Frame;
    type TxToken<'a> = Room<'a>;

    fn receive(&mut self, _: Instant) -> Option<(Frame, Room<'_>)> {
        let frame = self.from_guest.pop_front()?;
        Some((Frame(frame), Room(&mut self.to_guest)))
    }

    fn transmit(&mut self, _: Instant) -> Option<Room<'_>> {
        self.has_room().then_some(Room(&mut self.to_guest))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.medium = Medium::Ethernet;
        capabilities.max_transmission_unit = ETHERNET_HEADER + MTU;
        // The card vouches for them, and a frame never leaves memory.
        capabilities.checksum.tcp = Checksum::None;
        capabilities
    }
}

impl RxToken for Frame {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, take: F) -> R {
        take(&self.0)
    }
}

impl TxToken for Room<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, fill: F) -> R {
        let mut frame = vec![0; len];
        let result = fill(&mut frame);
        self.0.push_back(frame);
        result
    }
}

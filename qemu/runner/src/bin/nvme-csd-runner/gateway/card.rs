// SPDX-License-Identifier: MIT OR Apache-2.0
//! A virtio network card, over vhost-user. Like a real one, it spares the guest its checksums, and
//! interrupts it less often while data streams.

use std::io::{self, Read, Write};
use std::mem;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, anyhow};
use vhost::vhost_user::{self, Listener, VhostUserProtocolFeatures};
use vhost_user_backend::{
    Error, VhostUserBackendMut, VhostUserDaemon, VringMutex, VringState, VringT,
};
use virtio_bindings::virtio_config::VIRTIO_F_VERSION_1;
use virtio_bindings::virtio_net::{
    VIRTIO_NET_F_CSUM, VIRTIO_NET_F_GUEST_CSUM, VIRTIO_NET_HDR_F_DATA_VALID,
};
use virtio_bindings::virtio_ring::{VIRTIO_RING_F_EVENT_IDX, VIRTIO_RING_F_INDIRECT_DESC};
use virtio_queue::QueueT;
use vm_memory::{GuestAddressSpace, GuestMemoryAtomic, GuestMemoryMmap};
use vmm_sys_util::epoll::EventSet;

use super::complain;
use super::link::MTU;
use super::stack::Stack;

type Memory = GuestMemoryAtomic<GuestMemoryMmap>;

const RECEIVE: usize = 0;
const TRANSMIT: usize = 1;
const QUEUES: usize = 2;
/// The numbers up to that of the queues are the library's.
const STACK_EVENT: u64 = QUEUES as u64 + 1;

/// The `virtio_net_hdr` of a frame in one buffer whose checksums are right.
const HEADER: [u8; 12] = [
    VIRTIO_NET_HDR_F_DATA_VALID as u8,
    0,
    0,
    0,
    0,
    0,
    0,
    0,
    0,
    0,
    1,
    0,
];

/// After a large frame more will follow, and the card lets them gather for this long.
const GATHER: Duration = Duration::from_millis(1);

struct Card {
    stack: Stack,
    memory: Memory,
}

/// Returns when QEMU has gone.
pub fn serve(mut listener: Listener, stack: Stack) -> Result<()> {
    let memory = Memory::new(GuestMemoryMmap::new());
    let events = stack.as_fd().as_raw_fd();
    let card = Card {
        stack,
        memory: memory.clone(),
    };
    let failed = |error| anyhow!("{error}");
    let daemon = VhostUserDaemon::new("card".into(), Arc::new(Mutex::new(card)), memory);
    let mut daemon = daemon.map_err(failed)?;
    daemon.get_epoll_handlers()[0].register_listener(events, EventSet::IN, STACK_EVENT)?;
    daemon.start(&mut listener).map_err(failed)?;
    let ending = daemon.wait();
    // Dropping it would wait for its worker, which runs as long as the process.
    mem::forget(daemon);
    match ending {
        Err(Error::HandleRequest(vhost_user::Error::Disconnected)) => Ok(()),
        other => other.map_err(failed),
    }
}

impl Card {
    fn work(&mut self, rings: &[VringMutex]) -> Result<()> {
        let [mut receive, mut transmit] = [RECEIVE, TRANSMIT].map(|queue| rings[queue].get_mut());
        let runs = |ring: &VringState| ring.is_enabled() && ring.get_queue().ready();
        if !runs(&receive) || !runs(&transmit) {
            self.stack.step()?;
            self.stack.link.to_guest.clear();
            return Ok(self.stack.rest(None)?);
        }
        let is_streaming = self.collect(&mut transmit)? > MTU / 2;
        self.stack.step()?;
        self.deliver(&mut receive)?;
        for ring in [&mut transmit, &mut receive] {
            if ring.needs_notification()? {
                ring.signal_used_queue()?;
            }
        }
        // A ring that asks for a kick also says whether it is already too late for one.
        let has_buffers = !self.stack.link.to_guest.is_empty() && receive.enable_notification()?;
        let limit = if has_buffers || !is_streaming && transmit.enable_notification()? {
            Some(Duration::ZERO)
        } else {
            is_streaming.then_some(GATHER)
        };
        Ok(self.stack.rest(limit)?)
    }

    /// Takes the frames that the guest has sent, and gives the length of the longest.
    fn collect(&mut self, ring: &mut VringState) -> Result<usize> {
        let (memory, mut longest) = (self.memory.memory(), 0);
        while let Some(chain) = ring.get_queue_mut().pop_descriptor_chain(&*memory) {
            let head = chain.head_index();
            let mut reader = chain.reader(&memory)?;
            reader.read_exact(&mut [0; HEADER.len()])?;
            let mut frame = vec![0; reader.available_bytes()];
            reader.read_exact(&mut frame)?;
            ring.add_used(head, 0)?;
            longest = longest.max(frame.len());
            self.stack.link.from_guest.push_back(frame);
        }
        Ok(longest)
    }

    /// Gives the guest as many frames as it has buffers for.
    fn deliver(&mut self, ring: &mut VringState) -> Result<()> {
        let (memory, frames) = (self.memory.memory(), &mut self.stack.link.to_guest);
        while let Some(frame) = frames.front()
            && let Some(chain) = ring.get_queue_mut().pop_descriptor_chain(&*memory)
        {
            let head = chain.head_index();
            let mut writer = chain.writer(&memory)?;
            writer.write_all(&HEADER)?;
            writer.write_all(frame)?;
            ring.add_used(head, writer.bytes_written() as u32)?;
            frames.pop_front();
        }
        Ok(())
    }
}

impl VhostUserBackendMut for Card {
    type Bitmap = ();
    type Vring = VringMutex;

    fn num_queues(&self) -> usize {
        QUEUES
    }

    fn max_queue_size(&self) -> usize {
        1024
    }

    fn features(&self) -> u64 {
        let bits = [
            VIRTIO_F_VERSION_1,
            VIRTIO_RING_F_EVENT_IDX,
            VIRTIO_RING_F_INDIRECT_DESC,
            VIRTIO_NET_F_CSUM,
            VIRTIO_NET_F_GUEST_CSUM,
        ];
        bits.iter().map(|bit| 1 << bit).sum()
    }

    /// With any, QEMU enables the rings before it has set the features, which the library refuses.
    fn protocol_features(&self) -> VhostUserProtocolFeatures {
        VhostUserProtocolFeatures::empty()
    }

    /// The rings are told as well, and nothing else needs to know.
    fn set_event_idx(&mut self, _: bool) {}

    fn update_memory(&mut self, memory: Memory) -> io::Result<()> {
        self.memory = memory;
        Ok(())
    }

    fn handle_event(
        &mut self,
        _: u16,
        _: EventSet,
        rings: &[VringMutex],
        _: usize,
    ) -> io::Result<()> {
        self.work(rings)
            .inspect_err(complain)
            .map_err(io::Error::other)
    }
}

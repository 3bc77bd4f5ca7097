// SPDX-License-Identifier: MIT OR Apache-2.0
//! The guest's end of the channel.

use std::fs::File;
use std::io;
use std::os::unix::fs::symlink;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;

use anyhow::Result;
use nvme_csd_runner::channel::{HEARTBEAT, Message};
use nvme_csd_runner::plan::{CHANNEL_PORT, CONTROL_PORT};

use crate::devices;

/// A connection to the runner, which any thread may send on.
#[derive(Clone)]
pub struct Host {
    reader: Arc<File>,
    writer: Arc<Mutex<File>>,
}

impl Host {
    /// Opens the channel, starts the heartbeat, and names the control port for `rigctl`.
    pub fn connect() -> Result<Self> {
        let port = File::options()
            .read(true)
            .write(true)
            .open(devices::wait_for_port(CHANNEL_PORT)?)?;
        symlink(devices::wait_for_port(CONTROL_PORT)?, "/dev/rigctl")?;
        let host = Self {
            reader: Arc::new(port.try_clone()?),
            writer: Arc::new(Mutex::new(port)),
        };
        let heart = host.clone();
        thread::spawn(move || {
            while heart.send(&Message::Heartbeat).is_ok() {
                thread::sleep(HEARTBEAT);
            }
        });
        Ok(host)
    }

    pub fn send(&self, message: &Message) -> io::Result<()> {
        message.write_to(&*self.writer.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Only one thread may receive.
    pub fn receive(&self) -> io::Result<Message> {
        Message::read_from(&*self.reader)
    }
}

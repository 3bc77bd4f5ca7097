// SPDX-License-Identifier: MIT OR Apache-2.0
//! A read stream: a program's output in place of the file's bytes.

use std::fs::File;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, OnceLock};
use std::{io, thread};

use nix::errno::Errno;
use rustix::fs::{OFlags, ioctl_ficlone};

use super::object::Program;
use super::runner::Order;
use crate::Shared;
use crate::content::read_at;
use crate::credentials::Caller;
use crate::node::Node;

pub(crate) struct Stream {
    output: File,
    /// Set when the run has ended.
    outcome: Arc<OnceLock<Result<(), String>>>,
    runner: UnixStream,
}

impl Shared {
    /// The program reads a reflink if one can be made. Otherwise this returns only after the run:
    /// the kernel holds back the file's writers for as long as an attribute is being set.
    pub(super) fn start_stream(
        &self,
        caller: &Caller,
        node: &Node,
        program: Program,
    ) -> io::Result<Arc<Stream>> {
        let _streaming = node.streaming.read();
        let content = node.content.lock();
        let (backing, stored) = (self.tree.backing(node)?, node.stored());
        let file = caller.act(|| backing.open(OFlags::RDONLY))?;
        let output = self.tree.successor(node)?;
        let snapshot = self
            .tree
            .successor(node)
            .ok()
            .filter(|it| ioctl_ficlone(it, &file).is_ok());
        let has_snapshot = snapshot.is_some();
        let input = snapshot.unwrap_or(file);
        let whole = 0..stored.map_or(input.metadata()?.len(), |it| it.bytes);
        let order = Order {
            program,
            ranges: vec![whole],
            is_compressed: stored.is_some(),
            max_output_bytes: None,
        };
        drop(content);

        let running = self.start_runner(caller, &order, input, &output)?;
        let (runner, outcome) = (running.socket()?, Arc::<OnceLock<_>>::default());
        let ended = outcome.clone();
        let waiter = thread::Builder::new().spawn(move || drop(ended.set(running.wait())))?;
        if !has_snapshot {
            let _ = waiter.join();
        }
        Ok(Arc::new(Stream {
            output,
            outcome,
            runner,
        }))
    }
}

impl Stream {
    /// Calls `reply` once the run has ended. Until then it takes a thread, and not one of the mount's.
    pub(crate) fn read(
        self: Arc<Self>,
        offset: u64,
        length: usize,
        reply: impl FnOnce(io::Result<Vec<u8>>) + Send + 'static,
    ) {
        let has_ended = self.outcome.get().is_some();
        let read = move || match self.outcome.wait() {
            Ok(()) => reply(read_at(&self.output, offset, length)),
            Err(_) => reply(Err(Errno::EIO.into())),
        };
        if has_ended {
            return read();
        }
        // A reply that is dropped is sent as EIO.
        let _ = thread::Builder::new().spawn(read);
    }

    pub(super) fn failure(&self) -> Option<String> {
        self.outcome.get()?.clone().err()
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let _ = self.runner.shutdown(Shutdown::Both);
    }
}

// SPDX-License-Identifier: MIT OR Apache-2.0

//! How a command that came over a connection moves its data and completes.

use std::sync::Arc;

use super::association::Association;
use super::connection::Exchange;
use super::export::Export;
use super::gate::Gate;
use crate::buffer::{Buffer, Direction};
use crate::nvme::{Outcome, Status};
use crate::request::{BufferWork, CmbData, Outage, Transport};

/// The transport of a command that an I/O controller has taken.
pub(super) struct TcpTransport {
    pub(super) exchange: Exchange,
    /// The controller's gate, which a reset closes.
    pub(super) gate: Arc<Gate>,
    pub(super) association: Arc<Association>,
    pub(super) export: Arc<Export>,
}

impl TcpTransport {
    fn while_open(&self, work: impl FnOnce() -> Result<(), Status>) -> Result<(), Status> {
        let queue = &self.exchange.connection.gate;
        self.gate.while_open(|| queue.while_open(work))
    }

    fn fail(self, outage: Outage, before_outage: impl FnOnce(Self)) {
        let (association, gate) = (Arc::clone(&self.association), Arc::clone(&self.gate));
        let export = Arc::clone(&self.export);
        if association.break_down(&gate, outage, || before_outage(self)) && outage == Outage::Pulled
        {
            export.pull();
        }
    }

    fn post(self, outcome: Outcome) {
        // If the controller has gone, there is nobody to tell.
        let _ = self.gate.while_open(|| {
            self.exchange.complete(outcome);
            Ok(())
        });
    }
}

impl Transport for TcpTransport {
    fn transfer(
        &self,
        len: usize,
        direction: Direction,
        _: CmbData,
        work: BufferWork<'_>,
    ) -> Result<(), Status> {
        let lend = |data: &mut [u8]| work(&Buffer(vec![data.into()]));
        self.while_open(|| self.exchange.with_data(len, direction, lend))
    }

    fn unless_abandoned(&self, work: &mut dyn FnMut() -> Result<(), Status>) -> Result<(), Status> {
        self.while_open(work)
    }

    fn complete(self: Box<Self>, outcome: Outcome) {
        self.post(outcome);
    }

    fn break_down(self: Box<Self>, outage: Outage) {
        self.fail(outage, drop);
    }

    fn break_down_after(self: Box<Self>, outcome: Outcome, outage: Outage) {
        self.fail(outage, |transport| transport.post(outcome));
    }
}

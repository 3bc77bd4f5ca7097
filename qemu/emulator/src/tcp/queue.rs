// SPDX-License-Identifier: MIT OR Apache-2.0

//! A connection after Connect, and the controller that its commands go to.

use std::sync::Arc;

use super::association::{Association, Session};
use super::connection::Exchange;
use super::discovery;
use super::export::Export;
use super::target::Target;
use super::transport::TcpTransport;
use crate::request::Request;

/// One queue of an association. The two threads of its connection share it.
pub(super) struct Queue {
    pub(super) id: u16,
    pub(super) association: Arc<Association>,
    /// The device. The queue of a discovery controller has none.
    pub(super) export: Option<Arc<Export>>,
    pub(super) target: Arc<Target>,
}

impl Queue {
    pub(super) fn max_transfer(&self) -> u64 {
        match &self.export {
            Some(export) => export.subsystem.resources.max_transfer,
            None => discovery::MAX_TRANSFER,
        }
    }

    /// Starts a command that has its buffer.
    pub(super) fn submit(&self, exchange: Exchange) {
        let Some((exchange, session)) = self.association.screen(self.id, exchange) else {
            return;
        };
        let (Some(Session { controller, gate }), Some(export)) = (session, &self.export) else {
            return discovery::answer(&self.target, self.association.id, exchange);
        };
        let command = exchange.command;
        let transport = Box::new(TcpTransport {
            exchange,
            gate,
            association: Arc::clone(&self.association),
            export: Arc::clone(export),
        });
        let resources = &controller.subsystem().resources;
        controller.submit(Request::new(resources, self.id, command, transport));
    }
}

// SPDX-License-Identifier: MIT OR Apache-2.0

//! A connection's way to a queue: Connect, and then authentication if its host has a secret.
//!
//! Anyone can put a host's name in Connect. So a connection gets its queue only once it has
//! authenticated, and until then has no hold on a controller and counts against no host's limits.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use super::auth::{self, Authenticator};
use super::connect::{self, QueueRequest};
use super::connection::Exchange;
use super::queue::Queue;
use super::socket::End;
use super::target::Target;
use super::{ADMIN_CAPSULE_DATA, discovery};
use crate::nvme::Status;

/// ATR, in the result of Connect.
const MUST_AUTHENTICATE: u64 = 1 << 17;

enum Stage {
    Unconnected,
    /// A host has one try at Connect.
    Refused,
    Authenticating(QueueRequest, Authenticator),
    /// The host has authenticated, but cannot have its queue. Every command gets this status field.
    /// An authentication failure would not do, because Linux never reconnects after one.
    Unavailable(u16),
    /// A host with a secret may authenticate again.
    Admitted(Option<Authenticator>),
}

/// Decides which of a connection's commands reach its queue. It belongs to the receiving thread.
pub(super) struct Admission<'a> {
    target: &'a Arc<Target>,
    /// Has the queue before the host learns that it has been admitted.
    queue: &'a OnceLock<Queue>,
    stage: Stage,
    admit_by: Instant,
}

impl<'a> Admission<'a> {
    pub(super) fn new(target: &'a Arc<Target>, queue: &'a OnceLock<Queue>) -> Self {
        Self {
            target,
            queue,
            stage: Stage::Unconnected,
            admit_by: Instant::now() + target.policy.timeout,
        }
    }

    fn authenticator(&self) -> Option<&Authenticator> {
        match &self.stage {
            Stage::Authenticating(_, authenticator) => Some(authenticator),
            Stage::Admitted(authenticator) => authenticator.as_ref(),
            _ => None,
        }
    }

    pub(super) fn has_refused_connect(&self) -> bool {
        matches!(self.stage, Stage::Refused)
    }

    /// Fails if Connect or authentication is overdue.
    pub(super) fn check_deadline(&self, now: Instant) -> Result<(), End> {
        match self.authenticator() {
            Some(authenticator) => authenticator.check_deadline(now),
            None if self.queue.get().is_none() && now > self.admit_by => {
                Err(End::GivenUp("the host took too long to connect"))
            }
            None => Ok(()),
        }
    }

    /// Whether the command is a step of authentication.
    pub(super) fn authenticates(&self, exchange: &Exchange) -> bool {
        self.authenticator().is_some() && auth::is_authentication(exchange)
    }

    pub(super) fn max_transfer(&self, exchange: &Exchange) -> u64 {
        match self.queue.get() {
            _ if self.authenticates(exchange) => ADMIN_CAPSULE_DATA as u64,
            Some(queue) => queue.max_transfer(),
            None => connect::DATA_LEN as u64,
        }
    }

    /// Refuses a command that may not run now, and returns any other.
    pub(super) fn screen(&self, exchange: Exchange) -> Option<Exchange> {
        let trusted = self.authenticator();
        let trusted = trusted.is_none_or(Authenticator::is_authenticated);
        match self.stage {
            Stage::Unavailable(status) => exchange.answer(0, status),
            _ if trusted || auth::is_authentication(&exchange) => return Some(exchange),
            _ => exchange.complete(Err(Status::AUTHENTICATION_REQUIRED)),
        }
        None
    }

    /// Starts a command that has its data.
    pub(super) fn start(&mut self, exchange: Exchange) {
        // Authentication may have failed while the data was on its way.
        let Some(exchange) = self.screen(exchange) else {
            return;
        };
        let authenticates = self.authenticates(&exchange);
        self.stage = match (
            std::mem::replace(&mut self.stage, Stage::Refused),
            self.queue.get(),
        ) {
            (Stage::Unconnected, _) => self.connect(exchange),
            (Stage::Authenticating(request, authenticator), _) => {
                self.authenticate(request, authenticator, exchange)
            }
            (Stage::Admitted(Some(mut authenticator)), Some(queue)) if authenticates => {
                if queue.association.hear() {
                    let served = authenticator.serve(&exchange);
                    exchange.complete(served.map(|()| 0));
                }
                Stage::Admitted(Some(authenticator))
            }
            (stage, Some(queue)) => {
                queue.submit(exchange);
                stage
            }
            (stage, None) => {
                exchange.complete(Err(Status::COMMAND_SEQUENCE_ERROR));
                stage
            }
        };
    }

    fn connect(&self, exchange: Exchange) -> Stage {
        let request = match QueueRequest::of(self.target, &exchange) {
            Ok(request) => request,
            Err((host, refusal)) => {
                connect::refuse(exchange, host.as_deref(), refusal);
                return Stage::Refused;
            }
        };
        let controller = u64::from(request.controller);
        let secrets = &self.target.secrets;
        let is_exempt = secrets.open_discovery && request.subsystem == discovery::NQN;
        let credentials = secrets.credentials(&request.host.nqn, &request.subsystem);
        if let Some(credentials) = credentials.filter(|_| !is_exempt) {
            exchange.complete(Ok(controller | MUST_AUTHENTICATE));
            return Stage::Authenticating(request, Authenticator::new(credentials, self.admit_by));
        }
        match self.admit(&request, exchange, controller) {
            Ok(()) => Stage::Admitted(None),
            Err(_) => Stage::Refused,
        }
    }

    fn authenticate(
        &self,
        request: QueueRequest,
        mut authenticator: Authenticator,
        exchange: Exchange,
    ) -> Stage {
        let served = authenticator.serve(&exchange);
        if !authenticator.is_authenticated() {
            exchange.complete(served.map(|()| 0));
            return Stage::Authenticating(request, authenticator);
        }
        match self.admit(&request, exchange, 0) {
            Ok(()) => Stage::Admitted(Some(authenticator)),
            Err(status) => Stage::Unavailable(status),
        }
    }

    /// Makes the queue and completes `exchange` with `result`, or else refuses it and returns the
    /// status field.
    fn admit(&self, request: &QueueRequest, exchange: Exchange, result: u64) -> Result<(), u16> {
        match request.grant(self.target, &exchange.connection) {
            Ok(queue) => {
                self.queue.get_or_init(|| queue);
                exchange.complete(Ok(result));
                Ok(())
            }
            Err(refusal) => Err(connect::refuse(exchange, Some(&request.host.nqn), refusal)),
        }
    }
}

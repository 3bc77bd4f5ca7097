// SPDX-License-Identifier: MIT OR Apache-2.0

//! One host's controller, from the Connect of its admin queue to the end of that connection.

use std::collections::BTreeMap;
use std::mem;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use super::connection::{Connection, Exchange};
use super::gate::Gate;
use super::memories::Memories;
use super::properties::Properties;
use super::refusal::Refusal;
use super::{IO_CAPSULE_DATA, IO_QUEUES, MAX_QUEUE_ENTRIES};
use crate::controller::{Controller, Fabric, Port};
use crate::events::ErrorEvent;
use crate::nvme::opcode::{admin, fabrics};
use crate::nvme::{Command, Outcome, Status, require};
use crate::request::Outage;
use crate::subsystem::Subsystem;
use crate::sync::lock;

/// The feature that holds the keep-alive time-out.
const KEEP_ALIVE_TIMER: u8 = 0x0f;

/// How long a discovery controller waits for a host that has not asked for a keep-alive timer.
const DISCOVERY_PATIENCE: Duration = Duration::from_secs(120);

/// The longest keep-alive time-out, so that a dead host does not count against the limit for ever.
const LONGEST_SILENCE: Duration = Duration::from_secs(3600);

/// One host's view of a device. It outlasts the host's associations.
#[derive(Clone)]
pub(super) struct HostView {
    pub(super) subsystem: Arc<Subsystem>,
    pub(super) memories: Arc<Memories>,
}

/// An I/O controller from enable to reset.
#[derive(Clone)]
pub(super) struct Session {
    pub(super) controller: Arc<Controller>,
    /// A reset closes it.
    pub(super) gate: Arc<Gate>,
}

struct State {
    properties: Properties,
    session: Option<Session>,
    /// By queue identifier.
    queues: BTreeMap<u16, Weak<Connection>>,
    keep_alive: Duration,
    /// When the latest command came, on any queue.
    heard: Instant,
    /// It answers nothing any more.
    silent: bool,
    ended: bool,
}

pub(super) struct Association {
    /// CNTLID.
    pub(super) id: u16,
    /// A discovery controller has none.
    view: Option<HostView>,
    state: Mutex<State>,
}

impl Association {
    pub(super) fn new(
        id: u16,
        view: Option<HostView>,
        admin: &Arc<Connection>,
        keep_alive: Duration,
    ) -> Arc<Self> {
        let state = Mutex::new(State {
            properties: Properties::default(),
            session: None,
            queues: [(0, Arc::downgrade(admin))].into(),
            keep_alive,
            heard: Instant::now(),
            silent: false,
            ended: false,
        });
        Arc::new(Self { id, view, state })
    }

    pub(super) fn for_discovery(
        id: u16,
        admin: &Arc<Connection>,
        keep_alive: Duration,
    ) -> Arc<Self> {
        let asked = Some(keep_alive).filter(|time| !time.is_zero());
        Self::new(id, None, admin, asked.unwrap_or(DISCOVERY_PATIENCE))
    }

    pub(super) fn add_queue(&self, id: u16, connection: &Arc<Connection>) -> Result<(), Refusal> {
        let mut state = lock(&self.state);
        if id > IO_QUEUES {
            return Err(Refusal::Command(42, "the queue's identifier is too high"));
        }
        if state.session.is_none() || state.queues.contains_key(&id) {
            return Err(Refusal::Busy("its controller is not ready for that queue"));
        }
        state.queues.insert(id, Arc::downgrade(connection));
        Ok(())
    }

    /// Called when `connection`, which was queue `id`, has ended. Only the loss of the admin queue
    /// ends the association, because Linux closes its I/O queues before it resets or shuts down the
    /// controller.
    pub(super) fn lose(&self, connection: &Arc<Connection>, id: u16) {
        let mut state = lock(&self.state);
        let listed = state.queues.get(&id).map(Weak::as_ptr);
        if listed == Some(Arc::as_ptr(connection)) {
            state.queues.remove(&id);
        }
        if id == 0 {
            self.finish(&mut state);
        }
    }

    pub(super) fn has_expired(&self, now: Instant) -> bool {
        let state = lock(&self.state);
        now.saturating_duration_since(state.heard) > state.keep_alive.min(LONGEST_SILENCE)
    }

    /// Restarts the keep-alive timer for a command that bypasses [`Self::screen`], and returns
    /// whether to answer it.
    pub(super) fn hear(&self) -> bool {
        let mut state = lock(&self.state);
        state.heard = Instant::now();
        !state.silent
    }

    pub(super) fn has_ended(&self) -> bool {
        lock(&self.state).ended
    }

    pub(super) fn end(&self) {
        self.finish(&mut lock(&self.state));
    }

    /// Ends the association unless its controller is running, and returns whether it has ended. A
    /// host that resets its controller can connect again before the target notices that the old
    /// connection has closed.
    pub(super) fn end_unless_running(&self) -> bool {
        let mut state = lock(&self.state);
        if state.session.is_none() {
            self.finish(&mut state);
        }
        state.ended
    }

    pub(super) fn fall_silent(&self) {
        let mut state = lock(&self.state);
        self.stop(&mut state);
        state.silent = true;
    }

    /// Serves Fabrics and keep-alive commands, and refuses any command that comes at a wrong time.
    ///
    /// Returns any other command, with the session that is to run it. A discovery controller has no
    /// session.
    pub(super) fn screen(
        &self,
        queue: u16,
        exchange: Exchange,
    ) -> Option<(Exchange, Option<Session>)> {
        let command = exchange.command;
        let mut state = lock(&self.state);
        state.heard = Instant::now();
        let is_timer = command.dword(10) as u8 == KEEP_ALIVE_TIMER;
        let outcome = match (queue, exchange.fabrics_type(), command.opcode()) {
            _ if state.silent => return None,
            (0, Some(fabrics::PROPERTY_GET), _) => state.properties.get(&command),
            (0, Some(fabrics::PROPERTY_SET), _) => self.configure(&mut state, &command),
            (_, Some(fabrics::CONNECT), _) => Err(Status::COMMAND_SEQUENCE_ERROR),
            (_, Some(_), _) => Err(Status::INVALID_OPCODE),
            _ if state.properties.fatal => return None,
            _ if !state.properties.is_running() => Err(Status::COMMAND_SEQUENCE_ERROR),
            (0, _, admin::KEEP_ALIVE) => Ok(0),
            (0, _, admin::GET_FEATURES) if is_timer => Ok(state.keep_alive.as_millis() as u64),
            (0, _, admin::SET_FEATURES) if is_timer => state.set_keep_alive(&command),
            _ => return Some((exchange, state.session.clone())),
        };
        exchange.complete(outcome);
        None
    }

    /// Takes down the controller that `gate` belongs to, unless a reset has already done so, and
    /// returns whether it did. It calls `before_outage` first, and starts no command in between.
    pub(super) fn break_down(
        &self,
        gate: &Arc<Gate>,
        outage: Outage,
        before_outage: impl FnOnce(),
    ) -> bool {
        let mut state = lock(&self.state);
        let current = |session: &&Session| Arc::ptr_eq(&session.gate, gate);
        let Some(session) = state.session.as_ref().filter(current) else {
            return false;
        };
        before_outage();
        match outage {
            Outage::Fatal => {
                let event = ErrorEvent::PersistentInternalError;
                session.controller.report(event);
                self.stop(&mut state);
                state.properties.fatal = true;
            }
            Outage::Cut => self.finish(&mut state),
            Outage::Pulled => {
                self.stop(&mut state);
                state.silent = true;
            }
        }
        true
    }

    fn configure(&self, state: &mut State, command: &Command) -> Outcome {
        let was_enabled = state.properties.enabled();
        state.properties.set(command)?;
        if !state.properties.enabled() {
            self.stop(state);
            cut(state.queues.split_off(&1));
            let properties = &mut state.properties;
            (properties.ready, properties.fatal, properties.shut_down) = (false, false, false);
        } else if !was_enabled {
            state.properties.ready = self.start(state).is_some();
            state.properties.fatal = !state.properties.ready;
            state.properties.shut_down = false;
        }
        if state.properties.shutdown_requested() {
            self.stop(state);
            state.properties.shut_down = true;
        }
        Ok(0)
    }

    fn start(&self, state: &mut State) -> Option<()> {
        let sets = state.properties.selection()?;
        let Some(view) = &self.view else {
            return Some(());
        };
        let port = Port {
            vendor: 0,
            controller_id: self.id,
            io_queues: IO_QUEUES,
            sgl_support: Fabric::SGL_SUPPORT,
            admin_opcodes: &[admin::KEEP_ALIVE],
            fabric: Some(Fabric {
                queue_entries: MAX_QUEUE_ENTRIES,
                capsule_data: IO_CAPSULE_DATA as u32,
            }),
        };
        let enable = || Controller::enable(&view.subsystem, port, sets);
        let controller = view.memories.admit(enable);
        let controller = controller
            .inspect_err(|error| crate::log(&format!("cannot enable a controller: {error}")));
        state.session = Some(Session {
            controller: Arc::new(controller.ok()?),
            gate: Arc::default(),
        });
        Some(())
    }

    /// Abandons every command, and loses what a reset loses.
    fn stop(&self, state: &mut State) {
        if let (Some(session), Some(view)) = (state.session.take(), &self.view) {
            if view.subsystem.resources.faults.keeps_memory() {
                session.controller.spare_memory();
            }
            session.gate.close();
            view.subsystem.resources.counters.resets.add(1);
        }
    }

    fn finish(&self, state: &mut State) {
        self.stop(state);
        (state.silent, state.ended) = (true, true);
        cut(mem::take(&mut state.queues));
    }
}

impl State {
    fn set_keep_alive(&mut self, command: &Command) -> Outcome {
        require(!command.bit(10, 31), Status::FEATURE_NOT_SAVEABLE)?;
        require(command.dword(11) > 0, Status::INVALID_KEEP_ALIVE)?;
        self.keep_alive = Duration::from_millis(command.dword(11).into());
        Ok(0)
    }
}

fn cut(queues: BTreeMap<u16, Weak<Connection>>) {
    let connections = queues.values().filter_map(Weak::upgrade);
    connections.for_each(|connection| connection.cut());
}

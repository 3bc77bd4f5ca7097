// SPDX-License-Identifier: MIT OR Apache-2.0

//! Asynchronous events.

use std::collections::VecDeque;
use std::sync::Mutex;

use crate::nvme::Status;
use crate::nvme::log_page::{CHANGED_NAMESPACES, ERROR_LOG};
use crate::request::Request;
use crate::sync::lock;

/// How many Asynchronous Event Requests may be outstanding.
pub(crate) const REQUEST_LIMIT: usize = 4;

/// An event of the error type, with its event information.
#[derive(Clone, Copy)]
pub(crate) enum ErrorEvent {
    NoSuchDoorbell = 0x00,
    InvalidDoorbellValue = 0x01,
    /// Asks the host for a reset. Without it, Linux notices a fatal status only at a timeout.
    PersistentInternalError = 0x03,
}

#[derive(Default)]
struct State {
    requests: VecDeque<Request>,
    pending: Option<ErrorEvent>,
    /// An error was reported, and the host has not read the error log since.
    masked: bool,
    notice: Notice,
}

/// The state of the Namespace Attribute Changed notice.
#[derive(Default)]
struct Notice {
    enabled: bool,
    pending: bool,
    /// One was sent, and the host has not read the list since.
    masked: bool,
}

impl State {
    fn deliver(&mut self) {
        if let Some(event) = self.pending
            && let Some(request) = self.requests.pop_front()
        {
            self.pending = None;
            self.masked = true;
            request.complete(Ok((u64::from(ERROR_LOG) << 16) | ((event as u64) << 8)));
        }
        let notice = &mut self.notice;
        if notice.enabled
            && notice.pending
            && !notice.masked
            && let Some(request) = self.requests.pop_front()
        {
            const NOTICE: u64 = 2;
            (notice.pending, notice.masked) = (false, true);
            request.complete(Ok((u64::from(CHANGED_NAMESPACES) << 16) | NOTICE));
        }
    }
}

#[derive(Default)]
pub(crate) struct Events(Mutex<State>);

impl Events {
    pub(crate) fn request(&self, request: Request) {
        let mut state = lock(&self.0);
        if state.requests.len() == REQUEST_LIMIT {
            return request.complete(Err(Status::EVENT_LIMIT_EXCEEDED));
        }
        state.requests.push_back(request);
        state.deliver();
    }

    pub(crate) fn report(&self, event: ErrorEvent) {
        let mut state = lock(&self.0);
        if !state.masked || matches!(event, ErrorEvent::PersistentInternalError) {
            state.pending = Some(event);
            state.deliver();
        }
    }

    pub(crate) fn report_changed_namespaces(&self) {
        self.update(|notice| notice.pending = true);
    }

    pub(crate) fn enable_notices(&self, enabled: bool) {
        self.update(|notice| notice.enabled = enabled);
    }

    pub(crate) fn acknowledge_notice(&self) {
        self.update(|notice| notice.masked = false);
    }

    fn update(&self, change: impl FnOnce(&mut Notice)) {
        let mut state = lock(&self.0);
        change(&mut state.notice);
        state.deliver();
    }

    pub(crate) fn acknowledge_errors(&self) {
        lock(&self.0).masked = false;
    }
}

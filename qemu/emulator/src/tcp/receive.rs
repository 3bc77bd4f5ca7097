// SPDX-License-Identifier: MIT OR Apache-2.0

//! A connection's life, on the thread that receives.

use std::io::{BufReader, IoSlice};
use std::net::TcpStream;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use super::admission::Admission;
use super::connection::{Connection, Exchange};
use super::pdu::{self, Body, COMMON_LEN, DIGEST_LEN, Format, Header, Violation};
use super::queue::Queue;
use super::socket::{self, End};
use super::target::Target;
use super::{ADMIN_CAPSULE_DATA, IO_CAPSULE_DATA, send};
use crate::buffer::Direction;
use crate::nvme::{Command, Status};

/// Serves `connection` until it ends.
pub(super) fn serve(target: &Arc<Target>, connection: &Arc<Connection>) {
    let timeout = connection.policy.timeout;
    let queue = &OnceLock::new();
    let mut receiver = Receiver {
        connection,
        admission: Admission::new(target, queue),
        queue,
        input: BufReader::new(&connection.stream),
        header: Vec::new(),
        timeout,
        deadline: Instant::now() + timeout,
    };
    match receiver.greet() {
        Ok(format) => receiver.converse(format),
        Err(end) => send::terminate(connection, &receiver.explain(end)),
    }
}

struct Receiver<'a> {
    connection: &'a Arc<Connection>,
    admission: Admission<'a>,
    /// Set by `admission`.
    queue: &'a OnceLock<Queue>,
    input: BufReader<&'a TcpStream>,
    /// As much of the latest header as has been read.
    header: Vec<u8>,
    timeout: Duration,
    /// For the end of the PDU that is arriving.
    deadline: Instant,
}

impl Receiver<'_> {
    fn greet(&mut self) -> Result<Format, End> {
        let stream = &self.connection.stream;
        socket::prepare(stream, self.timeout).map_err(|_| End::Closed)?;
        self.begin_header()?;
        self.extend_header(Format::request_len(&self.header)?)?;
        let format = Format::requested(&self.header)?;
        let response = format.granted();
        socket::write_by(stream, &mut [IoSlice::new(&response)], self.deadline)?;
        Ok(format)
    }

    fn converse(&mut self, format: Format) {
        let (connection, queue) = (self.connection, self.queue);
        thread::scope(|scope| {
            let builder = thread::Builder::new().name("tcp-send".into());
            let mut outcome = builder
                .spawn_scoped(scope, || send::serve(connection, queue, format))
                .map(drop)
                .map_err(|_| End::GivenUp("cannot start a thread"));
            let end = loop {
                match outcome {
                    Ok(()) => outcome = self.take_pdu(format),
                    Err(end) => break end,
                }
            };
            let last_pdu = self.explain(end);
            let has_nothing_to_say = last_pdu.is_empty();
            // End the association before the host sees the socket close, so that it can connect
            // again at once.
            connection.gate.close();
            if let Some(queue) = queue.get() {
                queue.association.lose(connection, queue.id);
            }
            connection.close(last_pdu);
            if has_nothing_to_say {
                connection.cut();
            }
        });
    }

    /// Logs why the connection ends, and gives what the host is to be told.
    fn explain(&self, end: End) -> Vec<u8> {
        match end {
            End::Closed => {}
            End::GivenUp(why) => self.connection.log(why),
            End::Violation(violation) => {
                self.connection.log(&violation.describe());
                return violation.termination(&self.header);
            }
        }
        Vec::new()
    }

    /// Reads the common header of the next PDU. It gives up if Connect, authentication, requested
    /// data or a keep-alive is overdue.
    fn begin_header(&mut self) -> Result<(), End> {
        let mut first = [0];
        loop {
            let is_idle = socket::read_some(&mut self.input, &mut first)? == 0;
            let now = Instant::now();
            self.connection.check_solicited(now)?;
            self.admission.check_deadline(now)?;
            match self.queue.get() {
                Some(queue) if is_idle && queue.association.has_expired(now) => {
                    return Err(End::GivenUp("the keep-alive timer has expired"));
                }
                _ if is_idle => {}
                _ => {
                    self.deadline = now + self.timeout;
                    break;
                }
            }
        }
        self.header.clear();
        self.header.extend(first);
        self.extend_header(COMMON_LEN)?;
        if pdu::is_termination(&self.header) {
            return Err(End::GivenUp("the host has found a fault in a PDU"));
        }
        Ok(())
    }

    fn extend_header(&mut self, len: usize) -> Result<(), End> {
        let known = self.header.len();
        self.header.resize(len, 0);
        socket::read_by(&mut self.input, &mut self.header[known..], self.deadline)
    }

    /// Reads a PDU's data into `data`, and says whether it matches its digest.
    fn read_body(&mut self, format: Format, body: &Body, data: &mut [u8]) -> Result<bool, End> {
        let mut read = |buffer: &mut [u8]| socket::read_by(&mut self.input, buffer, self.deadline);
        read(&mut [0; u8::MAX as usize][..body.padding])?;
        read(data)?;
        let counters = &self.connection.counters;
        counters.net_bytes.add(data.len() as u64);
        if !format.data_digest || data.is_empty() {
            return Ok(true);
        }
        let mut found = [0; DIGEST_LEN];
        read(&mut found)?;
        Ok(found == pdu::digest(data))
    }

    fn take_pdu(&mut self, format: Format) -> Result<(), End> {
        self.begin_header()?;
        self.extend_header(format.header_len(&self.header)?)?;
        match format.parse(&self.header)? {
            (Header::Command(command), body) => self.take_command(format, command, &body),
            (
                Header::Data {
                    command_id,
                    tag,
                    offset,
                    last,
                },
                body,
            ) => self.take_data(format, (command_id, tag), offset, last, &body),
        }
    }

    fn take_command(&mut self, format: Format, command: Command, body: &Body) -> Result<(), End> {
        let room = match self.queue.get() {
            Some(queue) if queue.id > 0 => IO_CAPSULE_DATA,
            None if self.admission.has_refused_connect() => return Err(Violation::Sequence.into()),
            _ => ADMIN_CAPSULE_DATA,
        };
        if body.len > room {
            return Err(Violation::TooMuchData.into());
        }
        let mut data = vec![0; body.len];
        let intact = self.read_body(format, body, &mut data)?;
        let exchange = Exchange::new(self.connection, command, data)?;
        let Some(mut exchange) = self.admission.screen(exchange) else {
            return Ok(());
        };
        let fetches = exchange.direction() == Some(Direction::ToHost);
        match exchange.locate_data(self.admission.max_transfer(&exchange)) {
            Ok(true) => self.start(exchange, intact),
            // Authentication stays on this thread. Its buffer is no larger than a capsule.
            Ok(false) if fetches && self.admission.authenticates(&exchange) => {
                exchange.data.replace(vec![0; exchange.len]);
                self.start(exchange, intact);
            }
            Ok(false) => self.connection.wait_for_buffer(exchange),
            Err(status) => exchange.complete(Err(status)),
        }
        Ok(())
    }

    fn take_data(
        &mut self,
        format: Format,
        (command_id, tag): (u16, u16),
        offset: usize,
        last: bool,
        body: &Body,
    ) -> Result<(), End> {
        let solicited = self.connection.take_solicited(command_id, tag);
        let mut solicited = solicited.ok_or(Violation::Field(10))?;
        let (end, whole) = (offset + body.len, solicited.exchange.len);
        let data = solicited.exchange.data.get_mut().get_mut(offset..end);
        let data = data.ok_or(Violation::OutOfRange)?;
        if offset != solicited.received {
            return Err(Violation::Field(12).into());
        }
        if last != (end == whole) {
            return Err(Violation::Field(1).into());
        }
        solicited.intact &= self.read_body(format, body, data)?;
        solicited.received = end;
        if last {
            self.start(solicited.exchange, solicited.intact);
        } else {
            self.connection.expect_data(solicited);
        }
        Ok(())
    }

    /// Starts a command that has its data.
    fn start(&mut self, exchange: Exchange, intact: bool) {
        if intact {
            self.admission.start(exchange);
        } else {
            exchange.complete(Err(Status::TRANSIENT_TRANSPORT_ERROR));
        }
    }
}

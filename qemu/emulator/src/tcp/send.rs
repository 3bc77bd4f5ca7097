// SPDX-License-Identifier: MIT OR Apache-2.0

//! The thread that sends. It also starts the commands that had to wait for a buffer.

use std::io::IoSlice;
use std::sync::OnceLock;
use std::time::Instant;

use super::connection::{Connection, Exchange, Solicited, Task};
use super::pdu::Format;
use super::queue::Queue;
use super::socket::{self, End};
use crate::buffer::Direction;
use crate::nvme::Status;

/// Works until the connection ends, and then closes it.
pub(super) fn serve(connection: &Connection, queue: &OnceLock<Queue>, format: Format) {
    for tag in (0..=u16::MAX).cycle() {
        let done = match connection.next_task() {
            Task::Admit(exchange) => admit(connection, queue.get(), format, exchange, tag),
            Task::Reply(exchange, result, status) => reply(format, &exchange, result, status),
            Task::Terminate(pdu) => return terminate(connection, &pdu),
        };
        if let Err(end) = done {
            if let End::GivenUp(why) = end {
                connection.log(why);
            }
            return connection.cut();
        }
    }
}

/// Sends the last PDU, if it is not empty and the host will take it.
pub(super) fn terminate(connection: &Connection, pdu: &[u8]) {
    let _ = write(connection, [pdu]);
    connection.cut();
}

fn deadline(connection: &Connection) -> Instant {
    Instant::now() + connection.policy.timeout
}

fn write<const N: usize>(connection: &Connection, parts: [&[u8]; N]) -> Result<(), End> {
    let mut parts = parts.map(IoSlice::new);
    socket::write_by(&connection.stream, &mut parts, deadline(connection))
}

fn admit(
    connection: &Connection,
    queue: Option<&Queue>,
    format: Format,
    exchange: Exchange,
    tag: u16,
) -> Result<(), End> {
    exchange.data.replace(vec![0; exchange.len]);
    if exchange.direction() == Some(Direction::ToHost) {
        match queue {
            Some(queue) => queue.submit(exchange),
            None => exchange.complete(Err(Status::COMMAND_SEQUENCE_ERROR)),
        }
        return Ok(());
    }
    let request = format.ready_to_transfer(exchange.command.id(), tag, exchange.len);
    connection.expect_data(Solicited {
        exchange,
        tag,
        received: 0,
        intact: true,
        deadline: deadline(connection),
    });
    write(connection, [&request])
}

fn reply(format: Format, exchange: &Exchange, result: u64, status: u16) -> Result<(), End> {
    let connection = &exchange.connection;
    let data = exchange.data.borrow();
    // Send the whole buffer, even if the command did not fill it. Linux treats a short transfer as
    // a broken connection.
    let has_data = status == 0 && exchange.direction() == Some(Direction::ToHost);
    let data = if has_data { data.as_slice() } else { &[] };
    connection.counters.net_bytes.add(data.len() as u64);
    let entry = [
        result as u32,
        (result >> 32) as u32,
        connection.position(),
        (u32::from(status) << 16) | u32::from(exchange.command.id()),
    ];
    let (before, after) = format.reply(entry, data);
    write(connection, [&before, data, &after])
}

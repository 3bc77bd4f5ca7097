// SPDX-License-Identifier: MIT OR Apache-2.0
//! What a host sends over NVMe/TCP.

use super::commands::{command, payload};
use crate::choices::Choices;
use crate::tcp_host::{
    DEVICE, ENABLE, HOSTS, Line, PLAIN, Pdu, Server, TcpHost, configure, connect, connect_data,
    ic_request,
};
use crate::wire::{BLOCK, COMPUTE, MEMORY, get_log, memory_write};

const SOLICITED: usize = 256;
const ADMIN: [(u8, u32); 8] = [
    (0x02, 0),
    (0x06, 0),
    (0x09, 0),
    (0x0c, 0),
    (0x18, 0),
    (0x7f, 0),
    (0x7f, 4),
    (0x89, COMPUTE),
];
const IO: [(u8, u32); 6] = [
    (0x01, BLOCK),
    (0x02, BLOCK),
    (0x01, COMPUTE),
    (0x02, MEMORY),
    (0x05, MEMORY),
    (0x7f, 1),
];

thread_local! {
    /// With a host that only looks on.
    static SERVER: (Server, TcpHost) = {
        let server = Server::new();
        let bystander = TcpHost::new(server.address, HOSTS[1], PLAIN);
        bystander.load(0, b"safe");
        (server, bystander)
    };
}

/// The target sends only well-formed PDUs, closes the connection when the host does, and lets the
/// same host in again. Another host notices nothing.
pub fn pdus(bytes: &[u8]) -> bool {
    let choices = &mut Choices(bytes);
    SERVER.with(|(server, bystander)| {
        let digests = choices.within(0..4) as u8;
        let verdict = match choices.one_in(4) {
            true => opening(choices, server, digests),
            false => conversation(choices, server, digests),
        };
        assert_eq!(bystander.peek(0, 4), b"safe");
        verdict.is_none()
    })
}

fn send(choices: &mut Choices<'_>, line: &Line, mut pdu: Vec<u8>) {
    if choices.one_in(4) {
        choices.damage(&mut pdu);
    }
    line.send(&pdu);
}

fn opening(choices: &mut Choices<'_>, server: &Server, digests: u8) -> Option<usize> {
    let line = Line::open(server.address, digests);
    let subsystem = choices.of(&[DEVICE, "nqn.2014-08.org.nvmexpress.discovery"]);
    let data = connect_data(HOSTS[2], subsystem, 0xffff);
    let log = get_log(0x70, 0, 0, 1024).qword(12, choices.number());
    for pdu in [
        ic_request(digests, choices.within(0..32) as u8),
        line.capsule(connect(0), &data),
        line.capsule(configure(ENABLE), &[]),
        line.bare(log, 1024),
    ] {
        send(choices, &line, pdu);
    }
    line.hang_up()
}

fn conversation(choices: &mut Choices<'_>, server: &Server, digests: u8) -> Option<usize> {
    let host = TcpHost::new(server.address, HOSTS[0], digests);
    let r2t = host.io.offer(memory_write(0, SOLICITED as u32), SOLICITED);
    let mut sent = 0;
    for _ in 0..choices.within(1..8) {
        let (line, usual) = choices.of(&[(&host.io, &IO[..]), (&host.admin, &ADMIN)]);
        let pdu = match choices.within(0..3) {
            0 => line.capsule(command(choices, usual), &payload(choices)),
            1 => line.bare(command(choices, usual), choices.number() as u32 as usize),
            _ => {
                let piece = piece(choices, &host.io, &r2t, &mut sent);
                send(choices, &host.io, piece);
                continue;
            }
        };
        send(choices, line, pdu);
    }
    host.io.hang_up().or(host.admin.hang_up())
}

/// The next part of the data that `r2t` asks for, or more.
fn piece(choices: &mut Choices<'_>, line: &Line, r2t: &Pdu, sent: &mut usize) -> Vec<u8> {
    let (start, len) = (*sent, choices.of(&[128, 64, 256]));
    *sent += len;
    line.data(r2t, start, &vec![7; len], *sent == SOLICITED)
}

// SPDX-License-Identifier: MIT OR Apache-2.0
//! What a host sends over NVMe/TCP.

use super::commands::{command, payload};
use crate::choices::Choices;
use crate::tcp_auth_host::{self, Claimant, MUTUAL, SUCCESS2, failure, negotiate};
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
        let server = tcp_auth_host::server(|_| {});
        let bystander = TcpHost::new(server.address, HOSTS[1], PLAIN);
        bystander.load(0, b"safe");
        (server, bystander)
    };
}

/// The target sends only well-formed PDUs, closes the connection when the host does, and lets the
/// same host in again. Another host notices nothing, and a wrong response admits no host.
pub fn pdus(bytes: &[u8]) -> bool {
    let choices = &mut Choices(bytes);
    SERVER.with(|(server, bystander)| {
        let digests = choices.within(0..4) as u8;
        let verdict = match choices.within(0..5) {
            3 => opening(choices, server, digests),
            4 => authentication(choices, server),
            _ => conversation(choices, server, digests),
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

/// Gives the explanation code of the target's failure message, or else any fatal error status.
fn authentication(choices: &mut Choices<'_>, server: &Server) -> Option<usize> {
    let claimant = Claimant::admin(server, MUTUAL);
    let offer = negotiate(&[choices.of(&[1, 2, 3])], &[choices.of(&[0, 0, 1])]);
    let mut ask = |mut message: Vec<u8>| {
        if choices.one_in(2) {
            choices.damage(&mut message);
        }
        if choices.one_in(8) {
            message.truncate(choices.within(1..message.len()));
        }
        // These two have no answer.
        if message.starts_with(&[0, 0xf0]) || message.starts_with(&SUCCESS2[..2]) {
            message[0] = 2;
        }
        (claimant.ask(&message), message)
    };
    let (mut answer, _) = ask(offer);
    if failure(&answer).is_none() {
        // A damaged offer may have begun another transaction, in which the reply is out of place.
        answer[4..6].copy_from_slice(&SUCCESS2[4..6]);
        let (right, response) = (claimant.reply(&answer), 16..16 + usize::from(answer[6]));
        let sent;
        (answer, sent) = ask(right.clone());
        assert!(failure(&answer).is_some() || sent[response.clone()] == right[response]);
    }
    // Success2 is never sent. Only a host that has not challenged the controller can do without.
    let is_admitted = failure(&answer).is_none() && answer[8] == 0;
    let expected = if is_admitted { Ok(0) } else { Err(0x191) };
    let line = &claimant.line;
    line.send(&line.capsule(configure(ENABLE), &[]));
    assert!(line.receive().is_none_or(|pdu| pdu.reply() == expected));
    failure(&answer).map(usize::from).or(line.hang_up())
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

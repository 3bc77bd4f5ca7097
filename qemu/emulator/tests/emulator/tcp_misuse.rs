// SPDX-License-Identifier: MIT OR Apache-2.0

//! Malformed, oversized or slow input ends its own connection, and no other.

use std::io::Write;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use crate::direct_host::MAX_TRANSFER;
use crate::tcp_host::{
    DEVICE, DIGESTS, ENABLE, HOSTS, Line, PLAIN, Server, TcpHost, configure, connect, connect_data,
    ic_request,
};
use crate::wire::{PATIENCE, block_io, get_log, memory_write, noise, sqe};

const INVALID_FIELD: usize = 1;
const SEQUENCE: usize = 2;
const HEADER_DIGEST: usize = 3;
const OUT_OF_RANGE: usize = 4;
const TOO_MUCH_DATA: usize = 5;
const UNSUPPORTED: usize = 6;

fn changed(mut pdu: Vec<u8>, offset: usize, bytes: &[u8]) -> Vec<u8> {
    pdu[offset..][..bytes.len()].copy_from_slice(bytes);
    pdu
}

#[test]
fn a_wrong_greeting_is_told_so() {
    let server = Server::new();
    let request = |offset, byte| changed(ic_request(PLAIN, 0), offset, &[byte]);
    for (bytes, status) in [
        (b"GET / HTTP/1.1\r\n\r\n".to_vec(), SEQUENCE),
        (request(2, 127), INVALID_FIELD),
        (request(7, 0xff), INVALID_FIELD),
        (request(8, 1), UNSUPPORTED),
        (request(10, 32), INVALID_FIELD),
    ] {
        let line = Line::open(server.address, PLAIN);
        line.send(&bytes);
        assert_eq!(line.end(), Some(status));
    }
}

#[test]
fn a_wrong_pdu_ends_only_its_connection() {
    let server = Server::new();
    let bystander = TcpHost::new(server.address, HOSTS[1], PLAIN);
    let check = |digests, status, make: &dyn Fn(&Line) -> Vec<u8>| {
        let host = TcpHost::new(server.address, HOSTS[0], digests);
        host.io.send(&make(&host.io));
        assert_eq!(host.io.end(), Some(status));
        assert_eq!(host.admin.call(sqe(0x18, 0), &[]), Ok(0));
        host.admin.hang_up();
    };
    let write = |io: &Line| io.capsule(memory_write(0, 8), b"12345678");
    check(PLAIN, SEQUENCE, &|_| ic_request(PLAIN, 0));
    check(DIGESTS, HEADER_DIGEST, &|io| changed(write(io), 50, &[1]));
    for (offset, bytes, status) in [
        (0, &[0x05][..], INVALID_FIELD),
        (1, &[0x01], INVALID_FIELD),
        (1, &[0x02], INVALID_FIELD),
        (2, &[24], INVALID_FIELD),
        (3, &[68], INVALID_FIELD),
        (4, &[0; 4], INVALID_FIELD),
        (4, &[73, 0x40], TOO_MUCH_DATA),
        (4, &[0xff; 4], TOO_MUCH_DATA),
    ] {
        check(PLAIN, status, &|io| changed(write(io), offset, bytes));
    }

    let data = |io: &Line, offset, len, last| {
        let r2t = io.offer(memory_write(0, 4096), 4096);
        io.data(&r2t, offset, &noise(len), last)
    };
    check(PLAIN, OUT_OF_RANGE, &|io| data(io, 0, 4100, true));
    check(PLAIN, OUT_OF_RANGE, &|io| data(io, !3, 8, true));
    check(PLAIN, INVALID_FIELD, &|io| data(io, 8, 8, false));
    check(PLAIN, INVALID_FIELD, &|io| data(io, 0, 8, true));
    check(PLAIN, INVALID_FIELD, &|io| data(io, 0, 4096, false));
    for offset in [8, 10, 16] {
        let wrong = |io: &Line| changed(data(io, 0, 4096, true), offset, &[0xee]);
        check(PLAIN, INVALID_FIELD, &wrong);
    }
    check(PLAIN, TOO_MUCH_DATA, &|io| {
        let mut pdu = data(io, 0, (1 << 20) + 4, false);
        pdu.truncate(24);
        pdu
    });
    // More commands than the queue holds.
    check(PLAIN, SEQUENCE, &|io| {
        io.bare(memory_write(0, 4), 4).repeat(131)
    });
    bystander.expect_working();
}

#[test]
fn a_host_that_does_not_read_gets_few_buffers_and_holds_up_nobody() {
    let server = Server::new();
    let [deaf, other] = [0, 1].map(|n| TcpHost::new(server.address, HOSTS[n], PLAIN));
    let read = block_io(0x02, 1, MAX_TRANSFER / 512);
    deaf.io
        .send(&deaf.io.bare(read, MAX_TRANSFER as usize).repeat(100));
    // The target has taken in all of those when it has done this.
    deaf.io
        .send(&deaf.io.capsule(block_io(0x01, 0, 1), &noise(512)));
    let (start, mut looks) = (Instant::now(), 1);
    while other.io.fetch(block_io(0x02, 0, 1), 512) != noise(512) {
        assert!(start.elapsed() < PATIENCE);
        looks += 1;
    }
    // It takes one of the threads that served the other host's reads.
    other.io.fetch(read, MAX_TRANSFER as usize);
    let started = server.device.counters.commands.get() - looks - 2;
    assert!(started <= 20, "{started} reads have a buffer");
}

/// Sends all of a host's side at once, so that it does not matter how soon the target gives up.
fn impatient(
    server: &Server,
    name: &str,
    keep_alive: u32,
    then: &dyn Fn(&Line) -> Vec<u8>,
) -> Line {
    let line = Line::open(server.address, PLAIN);
    let data = connect_data(name, DEVICE, 0xffff);
    let opening = [
        ic_request(PLAIN, 0),
        line.capsule(connect(0).dword(12, keep_alive), &data),
        line.capsule(configure(ENABLE), &[]),
        then(&line),
    ];
    line.send(&opening.concat());
    line
}

/// Sends `bytes` now and then, until the target has closed the connection.
fn keep_sending(line: &Line, bytes: &[u8]) {
    let start = Instant::now();
    while (&line.stream).write_all(bytes).is_ok() {
        assert!(start.elapsed() < PATIENCE, "the connection stays open");
        thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn a_host_that_is_slow_at_any_step_is_given_up() {
    let server = Server::with(|policy| policy.timeout = Duration::from_millis(200));
    let silent = Line::open(server.address, PLAIN);
    let unconnected = Line::open(server.address, PLAIN);
    unconnected.send(&ic_request(PLAIN, 0));
    let set_feature = sqe(0x09, 0).dword(10, 0x16);
    let owing = impatient(&server, HOSTS[0], !0, &|line| line.bare(set_feature, 512));
    let dripping = impatient(&server, HOSTS[1], !0, &|line| {
        line.capsule(set_feature, &[0; 8192])[..80].to_vec()
    });
    keep_sending(&dripping, &[0]);
    for line in [silent, unconnected, owing] {
        assert_eq!(line.end(), None);
    }
}

#[test]
fn a_host_that_is_slow_to_read_is_given_up() {
    static LOG: Mutex<Vec<String>> = Mutex::new(Vec::new());
    let server = Server::with(|policy| {
        policy.timeout = Duration::from_millis(200);
        policy.log = |message| LOG.lock().unwrap().push(message.into());
    });
    let log = get_log(1, 0, 0, 1 << 18).dword(11, 15);
    let reads = |line: &Line| line.bare(log, MAX_TRANSFER as usize).repeat(30);
    let start = Instant::now();
    // On a busy machine even connecting can take too long.
    loop {
        let deaf = impatient(&server, HOSTS[0], !0, &reads);
        let name = format!("{}:", deaf.stream.local_addr().unwrap());
        let verdict = loop {
            assert!(start.elapsed() < PATIENCE, "{LOG:?}");
            thread::sleep(Duration::from_millis(20));
            let log = LOG.lock().unwrap();
            if let Some(line) = log.iter().find(|line| line.starts_with(&name)) {
                break line.clone();
            }
        };
        if verdict.contains("too long to read") {
            return assert_eq!(deaf.end(), None);
        }
    }
}

#[test]
fn a_host_that_falls_silent_loses_its_controller() {
    let server = Server::with(|policy| policy.timeout = Duration::from_secs(1));
    let line = impatient(&server, HOSTS[0], 50, &|_| Vec::new());
    assert_eq!(line.end(), None);
}

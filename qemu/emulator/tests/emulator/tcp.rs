// SPDX-License-Identifier: MIT OR Apache-2.0

//! NVMe/TCP, for a host that keeps the rules.

use std::num::NonZeroU64;

use nvme_csd_emulator::fault::{Fault, Schedule};

use crate::direct_host::MAX_TRANSFER;
use crate::tcp_host::{
    DEVICE, DIGESTS, ENABLE, HOSTS, Line, PLAIN, Server, TcpHost, configure, connect, connect_data,
    fabrics, ic_request, number,
};
use crate::wire::{self, get_log, identify, memory_read, memory_write, noise, sqe};

const DISCOVERY: &str = "nqn.2014-08.org.nvmexpress.discovery";

#[test]
fn data_arrives_in_a_capsule_or_on_request_with_any_digests() {
    for digests in 0..4 {
        let server = Server::new();
        let host = TcpHost::new(server.address, HOSTS[0], digests);
        let before = server.device.counters.net_bytes.get();
        let (small, large) = (noise(16 << 10), noise(100_000));
        host.load(0, &small);
        let r2t = host.io.offer(memory_write(1 << 20, 100_000), 100_000);
        host.io
            .send(&host.io.data(&r2t, 0, &large[..60_000], false));
        // Another command may come between two pieces.
        assert_eq!(host.peek(0, small.len()), small);
        let rest = host.io.data(&r2t, 60_000, &large[60_000..], true);
        host.io.send(&rest);
        assert_eq!(host.io.receive().unwrap().reply(), Ok(0));
        assert_eq!(host.peek(1 << 20, large.len()), large);

        let counters = &server.device.counters;
        let moved = 2 * (small.len() + large.len()) as u64;
        assert_eq!(counters.net_bytes.get() - before, moved);
        assert_eq!(counters.host_bytes.get(), 0);
        host.expect_working();
    }
}

#[test]
fn data_starts_where_the_host_wants_it() {
    let server = Server::new();
    let line = Line::open(server.address, DIGESTS);
    line.send(&ic_request(DIGESTS, 15));
    line.receive().unwrap();
    let data = connect_data(HOSTS[0], DEVICE, 0xffff);
    let controller = line.call(connect(0), &data).unwrap();
    assert_eq!(line.call(configure(ENABLE), &[]), Ok(0));
    line.send(&line.bare(identify(1, 0, 0), 4096));
    let pdu = line.receive().unwrap();
    assert_eq!(pdu.header[3], 64);
    assert_eq!(number(&pdu.data[78..80]) as u64, controller);
}

#[test]
fn a_full_queue_of_large_reads_completes() {
    let server = Server::new();
    let host = TcpHost::new(server.address, HOSTS[0], PLAIN);
    for id in 0..127u16 {
        let read = memory_read(0, 256 << 10).bytes(2, &id.to_le_bytes());
        host.io.send(&host.io.bare(read, 256 << 10));
    }
    let mut ids: Vec<_> = (0..127)
        .map(|_| {
            assert_eq!(host.io.receive().unwrap().data.len(), 256 << 10);
            number(&host.io.receive().unwrap().header[20..22])
        })
        .collect();
    ids.sort_unstable();
    assert!(ids.into_iter().eq(0..127));
}

#[test]
fn a_command_with_a_wrong_pointer_or_data_digest_fails_alone() {
    let server = Server::new();
    let host = TcpHost::new(server.address, HOSTS[0], DIGESTS);
    let (io, write) = (&host.io, memory_write(0, 8));
    let with_sgl = |kind, offset, len| {
        let command = write.sgl(&wire::sgl_descriptor(kind, offset, len));
        io.pdu(0x04, 0, &command.0, b"12345678")
    };
    let mut damaged = io.capsule(write, b"12345678");
    damaged[80] ^= 1;
    let too_long = MAX_TRANSFER + 4;
    for (pdu, status) in [
        (damaged, 0x22),
        (io.pdu(0x04, 0, &write.prps(0, 0).0, &[]), 0x02),
        (with_sgl(0x00, 0, 8), 0x11),
        (with_sgl(0x01, u64::MAX, 8), 0x16),
        (with_sgl(0x01, 4, 8), 0x0f),
        (with_sgl(0x01, 0, 4), 0x0f),
        (io.bare(memory_write(0, too_long), too_long as usize), 0x02),
        (io.bare(memory_read(0, 8), 12), 0x0f),
        (io.capsule(configure(0), &[]), 0x01),
    ] {
        io.send(&pdu);
        assert_eq!(io.receive().unwrap().reply(), Err(status));
    }
    assert_eq!(host.peek(0, 8), [0; 8]);
}

#[test]
fn discovery_lists_the_device_at_the_address_that_the_host_reached() {
    let server = Server::new();
    let line = Line::greeted(server.address, PLAIN);
    let data = connect_data(HOSTS[0], DISCOVERY, 0xffff);
    line.call(connect(0).dword(12, 0), &data).unwrap();
    assert_eq!(line.call(configure(1), &[]), Ok(0));
    assert_eq!(line.fetch(identify(1, 0, 0), 4096)[111], 2);
    assert_eq!(line.fetch(get_log(0x70, 0, 0, 20), 20)[8], 1);

    let entry = line.fetch(get_log(0x70, 0, 0, 1024).dword(12, 1024), 1024);
    let text =
        |at: usize, len| String::from_utf8_lossy(&entry[at..][..len]).replace([' ', '\0'], "");
    assert_eq!(entry[..3], [3, 1, 2]);
    assert_eq!(text(256, 256), DEVICE);
    let address = format!("{}:{}", text(512, 256), text(32, 32));
    assert_eq!(address, server.address.to_string());
}

#[test]
fn only_fabrics_commands_work_until_it_is_enabled_and_a_reset_loses_the_memory() {
    let server = Server::new();
    let host = TcpHost::new(server.address, HOSTS[0], PLAIN);
    let status = || host.admin.call(fabrics(0x04).dword(11, 0x1c), &[]);
    host.load(0, b"data");
    assert_eq!(status(), Ok(1));
    assert_eq!(host.admin.call(configure(0), &[]), Ok(0));
    assert_eq!((status(), host.io.end()), (Ok(0), None));
    assert_eq!(host.admin.call(sqe(0x18, 0), &[]), Err(0x0c));

    assert_eq!(host.admin.call(configure(ENABLE), &[]), Ok(0));
    assert_eq!(host.admin.call(sqe(0x18, 0), &[]), Ok(0));
    let io = Line::greeted(server.address, PLAIN);
    let data = connect_data(HOSTS[0], DEVICE, host.controller);
    io.call(connect(1), &data).unwrap();
    assert_eq!(io.fetch(memory_read(0, 4), 4), [0; 4]);
}

#[test]
fn a_reset_or_a_cut_strikes_one_host_and_a_pull_all() {
    let server = Server::new();
    let bystander = TcpHost::new(server.address, HOSTS[1], PLAIN);
    let strike = |fault| {
        let host = TcpHost::new(server.address, HOSTS[0], PLAIN);
        let (execute, data) = host.prepare_crc();
        host.admin.send(&host.admin.capsule(sqe(0x0c, 0), &[]));
        let faults = &server.device.faults;
        faults.arm(fault, Schedule::After(NonZeroU64::MIN));
        assert_eq!(host.admin.call(sqe(0x18, 0), &[]), Ok(0));
        host.io.send(&host.io.capsule(execute, &data));
        host
    };

    let host = strike(Fault::Reset);
    assert_eq!(host.admin.receive().unwrap().reply(), Ok(0x01_0300));
    let status = host.admin.call(fabrics(0x04).dword(11, 0x1c), &[]);
    assert_eq!(status, Ok(0b11));
    let host = strike(Fault::Cut);
    assert!(host.io.receive().is_none() && host.admin.receive().is_none());
    bystander.expect_working();

    let _host = strike(Fault::Pull);
    let is_refused = || {
        let line = Line::greeted(server.address, PLAIN);
        line.send(&line.capsule(connect(0), &connect_data(HOSTS[1], DEVICE, 0xffff)));
        line.receive().is_none()
    };
    while !is_refused() {}
    bystander.io.send(&bystander.io.bare(memory_read(0, 4), 4));
    server.target.reinsert();
    assert!(bystander.io.receive().is_none());
    TcpHost::new(server.address, HOSTS[1], PLAIN).expect_working();
}

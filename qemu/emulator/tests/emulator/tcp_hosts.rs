// SPDX-License-Identifier: MIT OR Apache-2.0

//! Whom an NVMe/TCP target admits, and what its hosts have in common.

use std::num::NonZeroU64;

use nvme_csd_emulator::fault::{Fault, Schedule};

use crate::tcp_host::{
    DEVICE, ENABLE, HOSTS, Line, PLAIN, Server, TcpHost, configure, connect, connect_data, fabrics,
    ic_request,
};
use crate::wire::{self, Reply, Sqe, block_io, get_log, noise};

const BUSY: Reply = Err(0x181);

fn try_to_connect(server: &Server, command: Sqe, data: &[u8]) -> Reply {
    Line::greeted(server.address, PLAIN).call(command, data)
}

fn try_as(server: &Server, host: &str) -> Reply {
    try_to_connect(server, connect(0), &connect_data(host, DEVICE, 0xffff))
}

#[test]
fn hosts_share_the_blocks_and_nothing_else() {
    let server = Server::new();
    let [first, second] = [0, 1].map(|n| TcpHost::new(server.address, HOSTS[n], PLAIN));
    let (execute, data) = first.prepare_crc();
    let range = wire::range(wire::MEMORY, 0, 4);
    let set = first.admin.call(wire::create_set(1), &range).unwrap();
    assert_eq!(first.io.call(block_io(0x01, 5, 1), &noise(512)), Ok(0));
    assert!(first.io.call(wire::memory_write(1, 4), b"data").is_err());

    assert_eq!(second.admin.fetch(get_log(1, 0, 0, 64), 64), [0; 64]);
    assert_eq!(second.peek(4096, 12), [0; 12]);
    assert_eq!(second.io.call(execute, &data), Err(0x198));
    assert!(
        second
            .admin
            .call(wire::delete_set(set as u32), &[])
            .is_err()
    );
    assert_eq!(second.io.fetch(block_io(0x02, 5, 1), 512), noise(512));
    assert_eq!(first.io.call(execute, &data), Ok(wire::CHECK_VALUE));

    let nmic = |nsid| first.admin.fetch(wire::identify(0x08, 0, nsid), 4096)[1];
    assert_eq!([wire::BLOCK, wire::MEMORY].map(nmic), [1, 0]);
}

#[test]
fn memory_that_outlives_its_controller_goes_back_to_the_same_host_only() {
    let server = Server::new();
    server.device.faults.keep_memory();
    let first = TcpHost::new(server.address, HOSTS[0], PLAIN);
    first.load(0, b"mine");
    first.admin.hang_up();
    let peek = |name| TcpHost::new(server.address, name, PLAIN).peek(0, 4);
    assert_eq!(peek(HOSTS[1]), [0; 4]);
    assert_eq!(peek(HOSTS[0]), b"mine");
}

#[test]
fn a_wrong_connect_is_refused_with_its_cause() {
    let server = Server::new();
    let victim = TcpHost::new(server.address, HOSTS[0], PLAIN);
    let fresh = connect_data(HOSTS[1], DEVICE, 0xffff);
    let own = connect_data(HOSTS[0], DEVICE, victim.controller);
    let mut other_id = own.clone();
    other_id[0] = 1;
    let discovery = "nqn.2014-08.org.nvmexpress.discovery";
    for (command, data, status) in [
        (connect(0), connect_data("nqn.test:", DEVICE, 0xffff), 0x184),
        (connect(0), connect_data("", discovery, 0xffff), 0x184),
        (connect(0), connect_data("", "nqn.no", 0xffff), 0x184),
        (connect(0), connect_data(HOSTS[1], "nqn.no", 0xffff), 0x182),
        (connect(0), connect_data(HOSTS[1], DEVICE, 7), 0x182),
        (connect(0), vec![b'x'; 1024], 0x182),
        (connect(0), fresh[..1020].to_vec(), 0x00f),
        (connect(0).dword(10, 1), fresh.clone(), 0x180),
        (connect(0).dword(11, 0), fresh.clone(), 0x182),
        (connect(0).dword(11, 128), fresh.clone(), 0x182),
        (connect(0).dword(12, 0), fresh.clone(), 0x182),
        (wire::sqe(0x18, 0), Vec::new(), 0x00c),
        // Nobody else gets a queue of the victim's controller.
        (
            connect(2),
            connect_data(HOSTS[1], DEVICE, victim.controller),
            0x181,
        ),
        (connect(2), other_id, 0x181),
        (connect(1), own.clone(), 0x181),
        (connect(17), own, 0x182),
    ] {
        assert_eq!(try_to_connect(&server, command, &data), Err(status));
    }
    victim.expect_working();
}

#[test]
fn a_host_has_one_controller_and_a_device_a_limit_of_hosts() {
    let server = Server::with(|policy| policy.max_hosts = 2);
    let [first, second] = [0, 1].map(|n| TcpHost::new(server.address, HOSTS[n], PLAIN));
    assert_eq!(try_as(&server, HOSTS[0]), BUSY);
    assert_eq!(try_as(&server, HOSTS[2]), BUSY);
    first.admin.hang_up();
    assert_eq!(first.io.end(), None);
    assert!(try_as(&server, HOSTS[2]).is_ok());
    second.expect_working();
}

#[test]
fn idle_strangers_give_way_and_then_the_connections_are_limited() {
    let server = Server::with(|policy| policy.max_connections = 4);
    let strangers = [(); 4].map(|()| Line::greeted(server.address, PLAIN));
    let hosts = [0, 1].map(|n| TcpHost::new(server.address, HOSTS[n], PLAIN));
    assert!(strangers.iter().all(|line| line.receive().is_none()));
    let surplus = Line::open(server.address, PLAIN);
    surplus.send(&ic_request(PLAIN, 0));
    assert!(surplus.receive().is_none());
    hosts.iter().for_each(TcpHost::expect_working);
}

#[test]
fn a_host_gets_four_discovery_controllers() {
    let server = Server::new();
    let data = |host| connect_data(host, "nqn.2014-08.org.nvmexpress.discovery", 0xffff);
    let lines = [(); 5].map(|()| Line::greeted(server.address, PLAIN));
    let replies = lines
        .each_ref()
        .map(|line| line.call(connect(0), &data(HOSTS[0])));
    assert!(replies[..4].iter().all(Result::is_ok) && replies[4] == BUSY);
    assert!(try_to_connect(&server, connect(0), &data(HOSTS[1])).is_ok());
}

#[test]
fn a_host_keeps_no_more_than_four_local_memories_alive() {
    let server = Server::new();
    let (faults, counters) = (&server.device.faults, &server.device.counters);
    faults.arm(Fault::Hold, Schedule::Every(NonZeroU64::MIN));
    for held in 1..=4 {
        let host = TcpHost::new(server.address, HOSTS[0], PLAIN);
        let (execute, data) = host.prepare_crc();
        host.io.send(&host.io.capsule(execute, &data));
        while counters.faults_fired.get() < held {
            std::thread::yield_now();
        }
        host.admin.hang_up();
    }
    let admin = Line::greeted(server.address, PLAIN);
    let data = connect_data(HOSTS[0], DEVICE, 0xffff);
    admin.call(connect(0), &data).unwrap();
    assert_eq!(admin.call(configure(ENABLE), &[]), Ok(0));
    let fatal = Ok(0b10);
    assert_eq!(admin.call(fabrics(0x04).dword(11, 0x1c), &[]), fatal);
    faults.clear();
    TcpHost::new(server.address, HOSTS[1], PLAIN).expect_working();
}

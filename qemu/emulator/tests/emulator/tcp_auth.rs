// SPDX-License-Identifier: MIT OR Apache-2.0

//! Only a host that proves its secret gets a command through.

use std::time::Duration;

use crate::tcp_auth_host::{
    Claimant, DISCOVERY, FAILURE2, MUTUAL, ONE_WAY, SUCCESS2, auth_receive, auth_send, failure,
    negotiate, server,
};
use crate::tcp_host::{
    ENABLE, HOSTS, Line, PLAIN, Server, TcpHost, configure, connect, connect_data, fabrics, number,
};
use crate::wire::{Reply, block_io, get_log, identify, memory_read, memory_write, sqe};

const AUTHENTICATION_REQUIRED: Reply = Err(0x191);

fn working_host(server: &Server, name: &'static str) -> TcpHost {
    let admin = Claimant::admin(server, name).authenticated();
    admin.into_host(server)
}

/// Tries admin and I/O commands, with their data in each place where it can be.
fn expect_no_command(line: &Line) {
    for pdu in [
        line.capsule(fabrics(0x04).dword(11, 0x1c), &[]),
        line.capsule(configure(ENABLE), &[]),
        line.capsule(sqe(0x18, 0), &[]),
        line.capsule(connect(0), &connect_data(HOSTS[0], DISCOVERY, 0xffff)),
        line.capsule(memory_write(0, 4), b"evil"),
        line.bare(identify(1, 0, 0), 4096),
        line.bare(get_log(0x70, 0, 0, 1024), 1024),
        line.bare(memory_read(0, 4), 4),
        line.bare(block_io(0x01, 0, 1), 512),
    ] {
        line.send(&pdu);
        // The target closes the connection soon after a failure.
        let Some(answer) = line.receive() else { return };
        assert_eq!(answer.reply(), AUTHENTICATION_REQUIRED);
    }
}

/// Has `attempt` fail on a new admin queue, on a new I/O queue of a working controller, and on a
/// new discovery controller.
fn on_each_queue(attempt: impl Fn(&mut Claimant)) {
    let server = server(|_| {});
    let fails = |mut claimant: Claimant| {
        attempt(&mut claimant);
        expect_no_command(&claimant.line);
    };
    fails(Claimant::admin(&server, MUTUAL));
    let host = working_host(&server, MUTUAL);
    host.load(0, b"mine");
    fails(Claimant::io(&server, MUTUAL, 2, host.controller));
    fails(Claimant::discovery(&server, MUTUAL));
    assert_eq!(host.peek(0, 4), b"mine");
}

#[test]
fn every_hash_works_with_every_group() {
    let server = server(|_| {});
    let admin = Claimant::admin(&server, MUTUAL);
    for (hash, len) in [(1, 32), (2, 48), (3, 64)] {
        for (group, bits) in (0..).zip([0, 2048, 3072, 4096, 6144, 8192]) {
            let challenge = admin.ask(&negotiate(&[hash], &[0, group]));
            assert_eq!(challenge[6..10], [len, 0, hash, group]);
            assert_eq!(8 * number(&challenge[10..12]), bits);
            assert_eq!(admin.finish(&challenge), Ok(0));
        }
    }
    admin.into_host(&server).expect_working();
}

#[test]
fn hosts_with_two_secrets_one_and_none_share_a_target() {
    let server = server(|_| {});
    working_host(&server, ONE_WAY).expect_working();
    TcpHost::new(server.address, HOSTS[0], PLAIN).expect_working();
    let mut incurious = Claimant::admin(&server, MUTUAL);
    incurious.mutual = false;
    let host = incurious.authenticated().into_host(&server);
    host.expect_working();

    let discovery = Claimant::discovery(&server, MUTUAL);
    let line = discovery.authenticated().line;
    assert_eq!(line.call(configure(ENABLE), &[]), Ok(0));
    assert_eq!(line.fetch(get_log(0x70, 0, 0, 1024), 1024)[8], 1);
}

#[test]
fn a_missing_answer_gets_no_command_through() {
    on_each_queue(|_| {});
    on_each_queue(|claimant| drop(claimant.challenge()));
    // Success2 in place of the reply.
    on_each_queue(|claimant| {
        claimant.challenge();
        assert_eq!(failure(&claimant.ask(&SUCCESS2)), Some(7));
    });
    // A right reply, after which the host does not accept the controller's response.
    for rejects in [false, true] {
        on_each_queue(|claimant| {
            let reply = claimant.reply(&claimant.challenge());
            assert_eq!(failure(&claimant.ask(&reply)), None);
            assert!(!rejects || claimant.send(&FAILURE2).is_ok());
        });
    }
}

#[test]
fn a_wrong_answer_gets_no_command_through_and_no_second_try() {
    on_each_queue(|claimant| {
        let challenge = claimant.challenge();
        let right = claimant.reply(&challenge);
        claimant.key[31] ^= 1;
        assert_eq!(claimant.send(&claimant.reply(&challenge)), Ok(0));
        for message in [&right[..], &SUCCESS2, &negotiate(&[1], &[0])] {
            assert_eq!(claimant.send(message), AUTHENTICATION_REQUIRED);
        }
        let verdict = claimant.line.fetch(auth_receive(4096), 4096);
        assert_eq!(verdict[..8], [0, 0xf1, 0, 0, 0x34, 0x12, 1, 1]);
        assert_eq!(verdict[8..], [0; 4088]);
    });
}

#[test]
fn a_replayed_answer_gets_no_command_through() {
    // In the null group only the challenge keeps a reply from being valid twice.
    for group in [0, 1] {
        let offer = negotiate(&[1], &[group]);
        let server = server(|_| {});
        let first = Claimant::admin(&server, MUTUAL);
        let recorded = first.reply(&first.ask(&offer));
        assert_eq!(failure(&first.ask(&recorded)), None);
        assert_eq!(first.send(&SUCCESS2), Ok(0));
        assert_eq!(first.line.call(configure(ENABLE), &[]), Ok(0));
        let replay = |claimant: &Claimant| {
            claimant.ask(&offer);
            assert_eq!(failure(&claimant.ask(&recorded)), Some(1));
            expect_no_command(&claimant.line);
        };
        replay(&Claimant::admin(&server, MUTUAL));
        replay(&Claimant::io(&server, MUTUAL, 1, first.controller));
        replay(&first);
        // As after a restart of the target.
        on_each_queue(|claimant| replay(claimant));
    }
}

#[test]
fn a_bad_message_is_refused_with_its_cause() {
    let server = server(|_| {});
    let with = |offset: usize, value| {
        let mut offer = negotiate(&[1], &[0]);
        offer[offset] = value;
        offer
    };
    for (offer, cause) in [
        (with(8, 2), 2),
        (with(6, 2), 3),
        (negotiate(&[0, 4], &[0]), 4),
        (negotiate(&[1], &[6]), 5),
        (with(7, 2), 6),
        (with(10, 31), 6),
        (vec![0; 3], 6),
        (with(1, 9), 7),
    ] {
        let claimant = Claimant::admin(&server, MUTUAL);
        assert_eq!(failure(&claimant.ask(&offer)), Some(cause), "{offer:?}");
    }
    // The reply has 32 bytes of response at 16, 32 of challenge, and 384 of public value.
    type Damage = fn(&mut Vec<u8>, &[u8]);
    let damages: [(Damage, u8); 8] = [
        (|reply, _| reply[47] ^= 0x80, 1),
        (
            |reply, sent| reply[48..80].copy_from_slice(&sent[16..48]),
            1,
        ),
        (|reply, _| reply[6] = 0, 6),
        (|reply, _| reply.truncate(463), 6),
        (|reply, _| reply[10..12].fill(0), 6),
        (|reply, _| reply[463] = 1, 6),
        (|reply, _| reply[80..].fill(0xff), 6),
        (|reply, _| reply[4] ^= 1, 7),
    ];
    for (index, (damage, cause)) in damages.into_iter().enumerate() {
        let claimant = Claimant::admin(&server, MUTUAL);
        let challenge = claimant.challenge();
        let mut reply = claimant.reply(&challenge);
        damage(&mut reply, &challenge);
        assert_eq!(failure(&claimant.ask(&reply)), Some(cause), "{index}");
        expect_no_command(&claimant.line);
    }
    let mut curious = Claimant::admin(&server, ONE_WAY);
    curious.mutual = true;
    let reply = curious.reply(&curious.challenge());
    assert_eq!(failure(&curious.ask(&reply)), Some(1));
}

#[test]
fn a_bad_command_leaves_the_transaction_as_it_was() {
    let server = server(|_| {});
    let claimant = Claimant::admin(&server, MUTUAL);
    let (line, offer) = (&claimant.line, negotiate(&[1], &[1]));
    let status = |command, len| {
        line.send(&line.bare(command, len));
        line.receive().unwrap().reply()
    };
    assert_eq!(status(auth_receive(4096), 4096), Err(0x00c));
    assert_eq!(line.call(auth_send(72).dword(10, 0), &offer), Err(0x002));
    assert_eq!(line.call(auth_send(71), &offer), Err(0x00f));
    // The message need not be in the capsule.
    let r2t = line.offer(auth_send(72), 72);
    line.send(&line.data(&r2t, 0, &offer, true));
    assert_eq!(line.receive().unwrap().reply(), Ok(0));
    assert_eq!(status(auth_receive(16), 16), Err(0x002));
    assert_eq!(status(auth_receive(1 << 20), 1 << 20), Err(0x002));
    let challenge = line.fetch(auth_receive(4096), 4096);
    assert_eq!(claimant.finish(&challenge), Ok(0));
}

#[test]
fn impostors_neither_disturb_a_host_nor_use_up_its_limits() {
    let server = server(|policy| policy.max_hosts = 1);
    let admin = Claimant::admin(&server, MUTUAL).authenticated();
    // A second Connect that counted would end this controller, which is not yet enabled.
    let mut impostors = vec![
        Claimant::admin(&server, MUTUAL),
        Claimant::admin(&server, ONE_WAY),
        Claimant::io(&server, MUTUAL, 1, admin.controller),
    ];
    let discover = || Claimant::discovery(&server, MUTUAL);
    impostors.extend([(); 4].map(|()| discover()));
    let host = admin.into_host(&server);
    host.load(0, b"mine");
    discover().authenticated();
    for impostor in impostors {
        expect_no_command(&impostor.line);
        impostor.line.hang_up();
    }
    assert_eq!(host.peek(0, 4), b"mine");
    assert_eq!(server.device.counters.resets.get(), 0);
}

#[test]
fn impostors_give_way_at_the_limit_of_connections() {
    let server = server(|policy| policy.max_connections = 2);
    let impostors = [(); 2].map(|()| Claimant::admin(&server, MUTUAL));
    let host = working_host(&server, MUTUAL);
    assert!(impostors.iter().all(|one| one.line.receive().is_none()));
    host.expect_working();
}

#[test]
fn a_host_that_authenticates_but_gets_no_controller_may_try_again() {
    let server = server(|_| {});
    let host = working_host(&server, MUTUAL);
    let second = Claimant::admin(&server, MUTUAL);
    assert_eq!(second.finish(&second.challenge()), Err(0x181));
    // Linux repeats the command, and reconnects only if Do Not Retry stays clear.
    let line = &second.line;
    line.send(&line.capsule(auth_send(16), &SUCCESS2));
    assert_eq!(number(&line.receive().unwrap().header[22..24]), 0x181 << 1);
    // Another host's secret opens none of this host's queues.
    let other = Claimant::io(&server, ONE_WAY, 2, host.controller);
    assert_eq!(other.send(&other.reply(&other.challenge())), Ok(0));
    other.line.send(&other.line.bare(auth_receive(4096), 4096));
    assert_eq!(other.line.receive().unwrap().reply(), Err(0x181));
    assert_eq!(other.line.call(memory_write(0, 4), b"evil"), Err(0x181));
    host.expect_working();
}

#[test]
fn commands_go_on_during_reauthentication_and_end_when_it_fails() {
    let server = server(|_| {});
    let mut admin = Claimant::admin(&server, MUTUAL).authenticated();
    assert_eq!(admin.line.call(configure(ENABLE), &[]), Ok(0));
    let mut io = Claimant::io(&server, MUTUAL, 1, admin.controller).authenticated();
    let challenge = io.challenge();
    assert_eq!(io.line.call(memory_write(0, 4), b"mine"), Ok(0));
    assert_eq!(io.finish(&challenge), Ok(0));
    assert_eq!(io.line.fetch(memory_read(0, 4), 4), b"mine");

    // This command's data comes only after the failure.
    let r2t = io.line.offer(memory_write(0, 4), 4);
    io.key[0] ^= 1;
    assert_eq!(io.send(&io.reply(&io.challenge())), Ok(0));
    io.line.send(&io.line.data(&r2t, 0, b"evil", true));
    assert_eq!(io.line.receive().unwrap().reply(), AUTHENTICATION_REQUIRED);
    expect_no_command(&io.line);

    admin.key[0] ^= 1;
    let reply = admin.reply(&admin.challenge());
    assert_eq!(failure(&admin.ask(&reply)), Some(1));
    assert_eq!((admin.line.end(), io.line.end()), (None, None));
}

#[test]
fn a_transaction_that_is_not_finished_times_out() {
    let server = server(|policy| policy.timeout = Duration::from_secs(2));
    // The null group, so that a busy machine gets through the first transaction in time.
    let offer = negotiate(&[1], &[0]);
    let again = Claimant::admin(&server, ONE_WAY);
    assert_eq!(again.finish(&again.ask(&offer)), Ok(0));
    again.ask(&offer);
    let silent = Claimant::admin(&server, MUTUAL);
    // Commands do not put the deadline off.
    let busy = Claimant::admin(&server, MUTUAL).line;
    for _ in 0..6000 {
        busy.send(&busy.capsule(sqe(0x18, 0), &[]));
        if busy.receive().is_none() {
            return assert_eq!((silent.line.end(), again.line.end()), (None, None));
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    panic!("the connection is still open");
}

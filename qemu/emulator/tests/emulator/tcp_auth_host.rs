// SPDX-License-Identifier: MIT OR Apache-2.0

//! A host's side of DH-HMAC-CHAP, byte by byte.
//!
//! Its private exponent is always 1, so its public value is 2, and the shared secret is the target's
//! public value. Linux's host checks real exponents, and transformed keys, in the end-to-end tests.

use std::net::SocketAddr;

use hmac::{Hmac, KeyInit, Mac};
use nvme_csd_emulator::tcp::{Policy, Secrets};
use sha2::{Digest, Sha256, Sha384, Sha512};

use crate::tcp_host::{
    DEVICE, DIGESTS, ENABLE, Line, Server, TcpHost, configure, connect, connect_data, fabrics,
    number,
};
use crate::wire::{Reply, Sqe};

pub const DISCOVERY: &str = "nqn.2014-08.org.nvmexpress.discovery";

/// A host with both secrets, and one with no secret for the controller. Neither is on the allow-list.
pub const MUTUAL: &str = "nqn.test:mutual";
pub const ONE_WAY: &str = "nqn.test:one-way";

/// The bytes 0 to 31, and 100 to 147.
pub const HOST_SECRET: &str = "DHHC-1:00:AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh+KfiaR:";
pub const CONTROLLER_SECRET: &str =
    "DHHC-1:00:ZGVmZ2hpamtsbW5vcHFyc3R1dnd4eXp7fH1+f4CBgoOEhYaHiImKi4yNjo+QkZKTvGwQfg==:";

const TRANSACTION: [u8; 2] = [0x34, 0x12];
const SEQUENCE: [u8; 4] = [9, 8, 7, 6];
pub const SUCCESS2: [u8; 16] = [1, 4, 0, 0, 0x34, 0x12, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
pub const FAILURE2: [u8; 8] = [0, 0xf0, 0, 0, 0x34, 0x12, 1, 1];

pub fn server(adjust: impl FnOnce(&mut Policy)) -> Server {
    let file = format!("{MUTUAL} {HOST_SECRET} {CONTROLLER_SECRET}\n{ONE_WAY} {HOST_SECRET}");
    Server::with_secrets(Secrets::parse("file", &file).unwrap(), adjust)
}

pub fn auth_send(len: usize) -> Sqe {
    fabrics(0x05).dword(10, 0xe901_0100).dword(11, len as u32)
}

pub fn auth_receive(len: usize) -> Sqe {
    fabrics(0x06).dword(10, 0xe901_0100).dword(11, len as u32)
}

pub fn negotiate(hashes: &[u8], groups: &[u8]) -> Vec<u8> {
    let mut message = vec![0; 72];
    message[4..6].copy_from_slice(&TRANSACTION);
    message[7..12].copy_from_slice(&[1, 1, 0, hashes.len() as u8, groups.len() as u8]);
    message[12..][..hashes.len()].copy_from_slice(hashes);
    message[42..][..groups.len()].copy_from_slice(groups);
    message
}

/// The explanation code, if the message is a failure.
pub fn failure(message: &[u8]) -> Option<u8> {
    (message[..2] == [0, 0xf1]).then_some(message[7])
}

fn hmac(hash: u8, key: &[u8], parts: &[&[u8]]) -> Vec<u8> {
    fn with<M: Mac + KeyInit>(key: &[u8], parts: &[&[u8]]) -> Vec<u8> {
        let mac = M::new_from_slice(key).unwrap().chain_update(parts.concat());
        mac.finalize().into_bytes().to_vec()
    }
    [
        with::<Hmac<Sha256>>,
        with::<Hmac<Sha384>>,
        with::<Hmac<Sha512>>,
    ][usize::from(hash) - 1](key, parts)
}

/// The response to `value`, in the transaction that the target's `challenge` message began.
fn response(challenge: &[u8], key: &[u8], value: &[u8], sequence: &[u8], names: &str) -> Vec<u8> {
    let hash = challenge[8];
    let shared = &challenge[16 + usize::from(challenge[6])..][..number(&challenge[10..12])];
    let value = match hash {
        _ if shared.is_empty() => value.to_vec(),
        1 => hmac(hash, &Sha256::digest(shared), &[value]),
        2 => hmac(hash, &Sha384::digest(shared), &[value]),
        _ => hmac(hash, &Sha512::digest(shared), &[value]),
    };
    let parts: [&[u8]; 5] = [&value, sequence, &TRANSACTION, &[0], names.as_bytes()];
    hmac(hash, key, &parts)
}

/// A connection whose Connect has been answered with a demand to authenticate.
pub struct Claimant {
    pub line: Line,
    pub controller: u16,
    pub key: Vec<u8>,
    /// Whether it challenges the controller.
    pub mutual: bool,
    host: &'static str,
    subsystem: &'static str,
}

impl Claimant {
    pub fn admin(server: &Server, host: &'static str) -> Self {
        Self::at(server.address, host, DEVICE, (0, 0xffff))
    }

    pub fn io(server: &Server, host: &'static str, queue: u32, controller: u16) -> Self {
        Self::at(server.address, host, DEVICE, (queue, controller))
    }

    pub fn discovery(server: &Server, host: &'static str) -> Self {
        Self::at(server.address, host, DISCOVERY, (0, 0xffff))
    }

    pub fn at(
        address: SocketAddr,
        host: &'static str,
        subsystem: &'static str,
        (queue, controller): (u32, u16),
    ) -> Self {
        let line = Line::greeted(address, DIGESTS);
        let result = line.call(connect(queue), &connect_data(host, subsystem, controller));
        let result = result.unwrap();
        assert_eq!(result >> 16, 0b10);
        Self {
            line,
            controller: result as u16,
            key: (0..32).collect(),
            mutual: host == MUTUAL,
            host,
            subsystem,
        }
    }

    pub fn send(&self, message: &[u8]) -> Reply {
        self.line.call(auth_send(message.len()), message)
    }

    /// Sends a message, and fetches the target's answer.
    pub fn ask(&self, message: &[u8]) -> Vec<u8> {
        assert_eq!(self.send(message), Ok(0));
        self.line.fetch(auth_receive(4096), 4096)
    }

    /// The challenge to what Linux offers.
    pub fn challenge(&self) -> Vec<u8> {
        self.ask(&negotiate(&[1, 2, 3], &[0, 1, 2, 3, 4, 5]))
    }

    pub fn reply(&self, challenge: &[u8]) -> Vec<u8> {
        assert_eq!(challenge[..6], [1, 1, 0, 0, 0x34, 0x12]);
        let (len, public_len) = (usize::from(challenge[6]), number(&challenge[10..12]));
        let names = format!("HostHost{}\0{}", self.host, self.subsystem);
        let (sequence, value) = (&challenge[12..16], &challenge[16..][..len]);
        let mut reply = vec![1, 2, 0, 0, 0x34, 0x12, len as u8, 0, self.mutual.into(), 0];
        reply.extend(&challenge[10..12]);
        reply.extend(SEQUENCE);
        reply.extend(response(challenge, &self.key, value, sequence, &names));
        reply.extend(vec![u8::from(self.mutual); len]);
        reply.extend((1..=public_len).map(|byte| if byte == public_len { 2 } else { 0 }));
        reply
    }

    /// Replies to `challenge`, checks the controller's response, and ends the transaction.
    pub fn finish(&self, challenge: &[u8]) -> Reply {
        let (len, success) = (challenge[6], self.ask(&self.reply(challenge)));
        let header = [1, 3, 0, 0, 0x34, 0x12, len, 0, self.mutual.into()];
        assert_eq!(success[..9], header);
        if !self.mutual {
            return Ok(0);
        }
        let (key, value) = (Vec::from_iter(100..148), vec![1; len.into()]);
        let names = format!("Controller{}\0{}", self.subsystem, self.host);
        let expected = response(challenge, &key, &value, &SEQUENCE, &names);
        assert_eq!(success[16..][..len.into()], expected);
        self.send(&SUCCESS2)
    }

    pub fn authenticated(self) -> Self {
        assert_eq!(self.finish(&self.challenge()), Ok(0));
        self
    }

    /// Enables the controller of this authenticated admin queue, and gives it an I/O queue.
    pub fn into_host(self, server: &Server) -> TcpHost {
        assert_eq!(self.line.call(configure(ENABLE), &[]), Ok(0));
        let io = Self::io(server, self.host, 1, self.controller).authenticated();
        TcpHost {
            admin: self.line,
            io: io.line,
            controller: self.controller,
        }
    }
}

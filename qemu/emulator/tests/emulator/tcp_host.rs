// SPDX-License-Identifier: MIT OR Apache-2.0

//! An NVMe/TCP host, byte by byte, and a target on loopback for it.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use nvme_csd_emulator::tcp::{Policy, Secrets, Target};

use crate::direct_host::Device;
use crate::wire::{self, PATIENCE, Reply, Sqe, sgl_descriptor, sqe};

pub const DEVICE: &str = "nqn.2026-01.invalid.nvme-csd:TEST";
pub const HOSTS: [&str; 3] = ["nqn.test:a", "nqn.test:b", "nqn.test:c"];

/// Neither digest, and both.
pub const PLAIN: u8 = 0;
pub const DIGESTS: u8 = 3;

/// A keep-alive time-out, in milliseconds, that never passes.
const FOREVER: u32 = 3_600_000;

pub struct Server {
    pub address: SocketAddr,
    pub device: Device,
    pub target: Arc<Target>,
}

impl Server {
    pub fn new() -> Self {
        Self::with(|_| {})
    }

    pub fn with(adjust: impl FnOnce(&mut Policy)) -> Self {
        Self::with_secrets(Secrets::default(), adjust)
    }

    pub fn with_secrets(secrets: Secrets, adjust: impl FnOnce(&mut Policy)) -> Self {
        let mut policy = Policy {
            allowed: HOSTS.map(String::from).into(),
            max_hosts: 8,
            max_connections: 256,
            timeout: Duration::from_secs(3600),
            advertised: None,
            log: |_| {},
        };
        adjust(&mut policy);
        let device = Device::plain();
        let offered = vec![Arc::clone(&device.subsystem)];
        let target = Target::with_secrets(offered, Arc::clone(&device.counters), policy, secrets);
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, served) = (listener.local_addr().unwrap(), Arc::clone(&target));
        thread::spawn(move || served.serve(&listener));
        Self {
            address,
            device,
            target,
        }
    }
}

/// CRC-32C, a bit at a time.
fn digest(bytes: &[u8]) -> [u8; 4] {
    let shift = |crc: u32, _| (crc >> 1) ^ (0x82f6_3b78 * (crc & 1));
    let step = |crc: u32, &byte: &u8| (0..8).fold(crc ^ u32::from(byte), shift);
    (!bytes.iter().fold(!0, step)).to_le_bytes()
}

pub fn number(bytes: &[u8]) -> usize {
    let bytes = bytes.iter().rev();
    bytes.fold(0, |sum, &byte| sum << 8 | usize::from(byte))
}

pub fn ic_request(digests: u8, alignment: u8) -> Vec<u8> {
    let mut request = vec![0, 0, 128, 0, 128, 0, 0, 0, 0, 0, alignment, digests];
    request.resize(128, 0);
    request
}

pub fn fabrics(kind: u32) -> Sqe {
    sqe(0x7f, kind)
}

/// Connect, for a queue of 128 entries.
pub fn connect(queue: u32) -> Sqe {
    let command = fabrics(0x01).dword(10, queue << 16).dword(11, 127);
    command.dword(12, FOREVER)
}

pub fn connect_data(host: &str, subsystem: &str, controller: u16) -> Vec<u8> {
    let mut data = vec![0; 1024];
    data[16..18].copy_from_slice(&controller.to_le_bytes());
    data[256..][..subsystem.len()].copy_from_slice(subsystem.as_bytes());
    data[512..][..host.len()].copy_from_slice(host.as_bytes());
    data
}

pub fn configure(value: u32) -> Sqe {
    fabrics(0x00).dword(11, 0x14).dword(12, value)
}

pub const ENABLE: u32 = 0x0046_0061;

pub struct Pdu {
    pub header: Vec<u8>,
    pub data: Vec<u8>,
}

impl Pdu {
    /// What a response says.
    pub fn reply(&self) -> Reply {
        assert_eq!(self.header[0], 0x05, "{:x?}", self.header);
        match (number(&self.header[22..24]) >> 1) & 0x7ff {
            0 => Ok(number(&self.header[8..16]) as u64),
            status => Err(status as u16),
        }
    }
}

/// One connection.
pub struct Line {
    pub stream: TcpStream,
    digests: u8,
}

impl Line {
    /// One on which nothing has been sent.
    pub fn open(address: SocketAddr, digests: u8) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_nodelay(true).unwrap();
        Self { stream, digests }
    }

    pub fn greeted(address: SocketAddr, digests: u8) -> Self {
        let line = Self::open(address, digests);
        line.send(&ic_request(digests, 0));
        let response = line.receive().unwrap().header;
        assert_eq!((response[0], response[11]), (0x01, digests));
        line
    }

    /// The target may have closed the connection.
    pub fn send(&self, bytes: &[u8]) {
        let _ = (&self.stream).write_all(bytes);
    }

    pub fn pdu(&self, kind: u8, flags: u8, fields: &[u8], data: &[u8]) -> Vec<u8> {
        let digests = self.digests & if data.is_empty() { 1 } else { 3 };
        let header_len = 8 + fields.len();
        let start = header_len + 4 * usize::from(digests & 1);
        let whole = start + data.len() + 2 * usize::from(digests & 2);
        let offset = if data.is_empty() { 0 } else { start as u8 };
        let mut pdu = vec![kind, flags | digests, header_len as u8, offset];
        pdu.extend((whole as u32).to_le_bytes());
        pdu.extend(fields);
        if digests & 1 != 0 {
            pdu.extend(digest(&pdu));
        }
        pdu.extend(data);
        if digests & 2 != 0 {
            pdu.extend(digest(data));
        }
        pdu
    }

    /// A command with its data in the capsule.
    pub fn capsule(&self, command: Sqe, data: &[u8]) -> Vec<u8> {
        let command = command.sgl(&sgl_descriptor(0x01, 0, data.len() as u32));
        self.pdu(0x04, 0, &command.0, data)
    }

    /// A command whose `len` bytes travel in PDUs of their own.
    pub fn bare(&self, command: Sqe, len: usize) -> Vec<u8> {
        let command = command.sgl(&sgl_descriptor(0x5a, 0, len as u32));
        self.pdu(0x04, 0, &command.0, &[])
    }

    /// Data in answer to an R2T.
    pub fn data(&self, r2t: &Pdu, offset: usize, data: &[u8], last: bool) -> Vec<u8> {
        let place = [offset as u32, data.len() as u32, 0].map(u32::to_le_bytes);
        let fields = [&r2t.header[8..12], place.as_flattened()].concat();
        self.pdu(0x06, u8::from(last) << 2, &fields, data)
    }

    fn read(&self, len: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; len];
        match (&self.stream).read_exact(&mut bytes) {
            Ok(()) => Some(bytes),
            Err(error) if error.kind() == ErrorKind::WouldBlock => panic!("the target is silent"),
            Err(_) => None,
        }
    }

    /// The next PDU, which must be well formed, or nothing at the end of the connection.
    pub fn receive(&self) -> Option<Pdu> {
        let mut header = self.read(8)?;
        let (kind, flags, whole) = (header[0], header[1], number(&header[4..8]));
        assert!([1, 3, 5, 7, 9].contains(&kind), "{header:x?}");
        assert_eq!(header[2], if kind == 1 { 128 } else { 24 });
        header.extend(self.read(usize::from(header[2]) - 8)?);
        let mut taken = header.len();
        if flags & 1 != 0 {
            assert_eq!(self.read(4)?, digest(&header));
            taken += 4;
        }
        let start = usize::from(header[3]).max(taken);
        self.read(start - taken)?;
        let data = self.read(whole - start - 2 * usize::from(flags & 2))?;
        if flags & 2 != 0 {
            assert_eq!(self.read(4)?, digest(&data));
        }
        Some(Pdu { header, data })
    }

    pub fn call(&self, command: Sqe, data: &[u8]) -> Reply {
        self.send(&self.capsule(command, data));
        self.receive().unwrap().reply()
    }

    /// Sends a command that needs `len` bytes, and gives the target's R2T.
    pub fn offer(&self, command: Sqe, len: usize) -> Pdu {
        self.send(&self.bare(command, len));
        let r2t = self.receive().unwrap();
        assert_eq!((r2t.header[0], number(&r2t.header[16..20])), (0x09, len));
        r2t
    }

    /// The data of a command that must succeed.
    pub fn fetch(&self, command: Sqe, len: usize) -> Vec<u8> {
        self.send(&self.bare(command, len));
        let pdu = self.receive().unwrap();
        let expected = (0x07, 0b100 | self.digests);
        assert_eq!(
            (pdu.header[0], pdu.header[1]),
            expected,
            "{:x?}",
            pdu.header
        );
        assert_eq!(self.receive().unwrap().reply(), Ok(0));
        pdu.data
    }

    /// Reads to the end, and gives the fatal error status, if the target sent one.
    pub fn end(&self) -> Option<usize> {
        let last = std::iter::from_fn(|| self.receive()).last();
        let termination = last.filter(|pdu| pdu.header[0] == 0x03);
        termination.map(|pdu| number(&pdu.header[8..10]))
    }

    /// Closes the connection, and waits until the target has too.
    pub fn hang_up(&self) -> Option<usize> {
        let _ = self.stream.shutdown(Shutdown::Write);
        self.end()
    }
}

/// An enabled controller with one I/O queue.
pub struct TcpHost {
    pub admin: Line,
    pub io: Line,
    pub controller: u16,
}

impl TcpHost {
    pub fn new(address: SocketAddr, name: &str, digests: u8) -> Self {
        let admin = Line::greeted(address, digests);
        let connected = admin.call(connect(0), &connect_data(name, DEVICE, 0xffff));
        let controller = connected.unwrap() as u16;
        assert_eq!(admin.call(configure(ENABLE), &[]), Ok(0));
        let io = Line::greeted(address, digests);
        let connected = io.call(connect(1), &connect_data(name, DEVICE, controller));
        assert_eq!(connected, Ok(controller.into()));
        Self {
            admin,
            io,
            controller,
        }
    }

    pub fn load(&self, start: u64, data: &[u8]) {
        let write = wire::memory_write(start, data.len() as u32);
        assert_eq!(self.io.call(write, data), Ok(0));
    }

    pub fn peek(&self, start: u64, len: usize) -> Vec<u8> {
        self.io.fetch(wire::memory_read(start, len as u32), len)
    }

    /// Activates CRC-32, and gives a command, with its data, that must have the check value.
    pub fn prepare_crc(&self) -> (Sqe, Vec<u8>) {
        let log = self.admin.fetch(wire::get_log(0x82, 4, 2, 4096), 4096);
        let index = wire::program_index(&log, wire::CRC32);
        assert_eq!(self.admin.call(wire::activate(index), &[]), Ok(0));
        self.load(4096, b"123456789...");
        let data = wire::operands(&[(4096, 9)]);
        (wire::execute(index, 0, 1, data.len()), data)
    }

    pub fn expect_working(&self) {
        let (execute, data) = self.prepare_crc();
        assert_eq!(self.io.call(execute, &data), Ok(wire::CHECK_VALUE));
    }
}

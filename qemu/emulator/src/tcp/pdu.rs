// SPDX-License-Identifier: MIT OR Apache-2.0

//! Protocol data units (PDUs): parsing a host's, and making the target's.

use super::MAX_PDU_DATA;
use crate::nvme::Command;
use crate::nvme::fields::{put, u16_at, u32_at};

const IC_REQUEST: u8 = 0x00;
const IC_RESPONSE: u8 = 0x01;
const HOST_TERMINATION: u8 = 0x02;
const TERMINATION: u8 = 0x03;
const COMMAND: u8 = 0x04;
const RESPONSE: u8 = 0x05;
const HOST_DATA: u8 = 0x06;
const DATA: u8 = 0x07;
const READY_TO_TRANSFER: u8 = 0x09;

const HEADER_DIGEST: u8 = 1 << 0;
const DATA_DIGEST: u8 = 1 << 1;
const LAST: u8 = 1 << 2;

/// What every header starts with: type, flags, HLEN, PDO and PLEN.
pub(super) const COMMON_LEN: usize = 8;
pub(super) const DIGEST_LEN: usize = 4;
const GREETING_LEN: usize = 128;
const COMMAND_LEN: usize = 72;
const SHORT_LEN: usize = 24;

/// A fatal error status (FES), with its information.
#[derive(Clone, Copy, Debug)]
pub(super) enum Violation {
    /// The header's field at this offset is invalid.
    Field(u32),
    Sequence,
    /// The digest that came with the header.
    HeaderDigest(u32),
    OutOfRange,
    TooMuchData,
    /// The header's field at this offset asks for what is not on offer.
    Unsupported(u32),
}

impl Violation {
    pub(super) fn describe(self) -> String {
        match self {
            Self::Field(offset) => format!("byte {offset} of a PDU's header is invalid"),
            Self::Sequence => "a PDU is out of sequence".into(),
            Self::HeaderDigest(_) => "a header digest is wrong".into(),
            Self::OutOfRange => "data is outside the range that was asked for".into(),
            Self::TooMuchData => "a PDU has too much data".into(),
            Self::Unsupported(offset) => format!("byte {offset} of a PDU's header is unsupported"),
        }
    }

    /// The C2HTermReq, which quotes the offending `header` and has no digests.
    pub(super) fn termination(self, header: &[u8]) -> Vec<u8> {
        let (status, information): (u16, u32) = match self {
            Self::Field(offset) => (1, offset),
            Self::Sequence => (2, 0),
            Self::HeaderDigest(found) => (3, found),
            Self::OutOfRange => (4, 0),
            Self::TooMuchData => (5, 0),
            Self::Unsupported(offset) => (6, offset),
        };
        let quoted = &header[..header.len().min(GREETING_LEN)];
        let mut pdu = blank(TERMINATION, SHORT_LEN, SHORT_LEN + quoted.len());
        put(&mut pdu, 8, status.to_le_bytes());
        put(&mut pdu, 10, information.to_le_bytes());
        pdu.extend(quoted);
        pdu
    }
}

fn check(condition: bool, violation: Violation) -> Result<(), Violation> {
    if condition { Ok(()) } else { Err(violation) }
}

fn blank(kind: u8, header_len: usize, whole_len: usize) -> Vec<u8> {
    let mut header = vec![0; header_len];
    put(&mut header, 0, [kind, 0, header_len as u8]);
    put(&mut header, 4, (whole_len as u32).to_le_bytes());
    header
}

pub(super) fn digest(bytes: &[u8]) -> [u8; DIGEST_LEN] {
    crc32c::crc32c(bytes).to_le_bytes()
}

/// The header of a PDU from the host.
pub(super) enum Header {
    Command(Command),
    Data {
        command_id: u16,
        tag: u16,
        offset: usize,
        last: bool,
    },
}

/// What follows a header: padding, data, and then a digest if there is data and that was agreed.
pub(super) struct Body {
    pub(super) padding: usize,
    pub(super) len: usize,
}

/// What the two ends agreed on as the connection began.
#[derive(Clone, Copy)]
pub(super) struct Format {
    header_digest: bool,
    pub(super) data_digest: bool,
    /// The host wants data at a multiple of this, from the start of its PDU.
    alignment: usize,
}

/// Whether the host says, with the header that starts with `common`, that it has found a fault.
pub(super) fn is_termination(common: &[u8]) -> bool {
    common[0] == HOST_TERMINATION
}

impl Format {
    /// The length of the ICReq that starts with `common`.
    pub(super) fn request_len(common: &[u8]) -> Result<usize, Violation> {
        check(common[0] == IC_REQUEST, Violation::Sequence)?;
        check(common[1] == 0, Violation::Field(1))?;
        check(usize::from(common[2]) == GREETING_LEN, Violation::Field(2))?;
        check(
            u32_at(common, 4) as usize == GREETING_LEN,
            Violation::Field(4),
        )?;
        Ok(GREETING_LEN)
    }

    /// Grants all that the ICReq asks for.
    pub(super) fn requested(request: &[u8]) -> Result<Self, Violation> {
        check(u16_at(request, 8) == 0, Violation::Unsupported(8))?;
        check(request[10] < 32, Violation::Field(10))?;
        Ok(Self {
            header_digest: request[11] & HEADER_DIGEST != 0,
            data_digest: request[11] & DATA_DIGEST != 0,
            alignment: 4 * (usize::from(request[10]) + 1),
        })
    }

    /// The ICResp.
    pub(super) fn granted(self) -> Vec<u8> {
        let mut pdu = blank(IC_RESPONSE, GREETING_LEN, GREETING_LEN);
        pdu[11] = self.flags(true);
        put(&mut pdu, 12, (MAX_PDU_DATA as u32).to_le_bytes());
        pdu
    }

    fn flags(self, has_data: bool) -> u8 {
        (u8::from(self.header_digest) * HEADER_DIGEST)
            | (u8::from(self.data_digest && has_data) * DATA_DIGEST)
    }

    fn header_digest_len(self) -> usize {
        usize::from(self.header_digest) * DIGEST_LEN
    }

    fn data_digest_len(self) -> usize {
        usize::from(self.data_digest) * DIGEST_LEN
    }

    /// The length, with its digest, of the header that starts with `common`.
    pub(super) fn header_len(self, common: &[u8]) -> Result<usize, Violation> {
        let len = match common[0] {
            COMMAND => COMMAND_LEN,
            HOST_DATA => SHORT_LEN,
            IC_REQUEST => return Err(Violation::Sequence),
            _ => return Err(Violation::Field(0)),
        };
        check(usize::from(common[2]) == len, Violation::Field(2))?;
        let has_digest = common[1] & HEADER_DIGEST != 0;
        check(has_digest == self.header_digest, Violation::Field(1))?;
        Ok(len + self.header_digest_len())
    }

    /// `bytes` are as many as [`Self::header_len`] said.
    pub(super) fn parse(self, bytes: &[u8]) -> Result<(Header, Body), Violation> {
        let (fields, found) = bytes.split_at(bytes.len() - self.header_digest_len());
        if self.header_digest && found != digest(fields) {
            return Err(Violation::HeaderDigest(u32_at(found, 0)));
        }
        let body = self.body(bytes)?;
        if fields[0] == COMMAND {
            let entry = std::array::from_fn(|index| fields[COMMON_LEN + index]);
            return Ok((Header::Command(Command(entry)), body));
        }
        let len = u32_at(fields, 16) as usize;
        check(len > 0 && len == body.len, Violation::Field(16))?;
        check(len <= MAX_PDU_DATA, Violation::TooMuchData)?;
        let header = Header::Data {
            command_id: u16_at(fields, 8),
            tag: u16_at(fields, 10),
            offset: u32_at(fields, 12) as usize,
            last: fields[1] & LAST != 0,
        };
        Ok((header, body))
    }

    fn body(self, header: &[u8]) -> Result<Body, Violation> {
        let (start, whole) = (usize::from(header[3]), u32_at(header, 4) as usize);
        let has_data = whole != header.len();
        let digests = header[1] & (HEADER_DIGEST | DATA_DIGEST);
        check(digests == self.flags(has_data), Violation::Field(1))?;
        if !has_data {
            return Ok(Body { padding: 0, len: 0 });
        }
        let len = whole.saturating_sub(start + self.data_digest_len());
        check(len > 0, Violation::Field(4))?;
        let padding = start.checked_sub(header.len()).filter(|_| start % 4 == 0);
        let padding = padding.ok_or(Violation::Field(3))?;
        Ok(Body { padding, len })
    }

    /// Appends a header with these 16 bytes of its own, its digest, and any padding before its data.
    fn append(self, pdus: &mut Vec<u8>, kind: u8, fields: [u32; 4], data_len: usize) {
        let mut len = SHORT_LEN + self.header_digest_len();
        let mut header = blank(kind, SHORT_LEN, len);
        header[1] = self.flags(data_len > 0);
        if data_len > 0 {
            len = len.next_multiple_of(self.alignment);
            header[1] |= LAST;
            header[3] = len as u8;
            let whole = len + data_len + self.data_digest_len();
            put(&mut header, 4, (whole as u32).to_le_bytes());
        }
        put(
            &mut header,
            COMMON_LEN,
            fields.map(u32::to_le_bytes).concat(),
        );
        if self.header_digest {
            header.extend(digest(&header));
        }
        header.resize(len, 0);
        pdus.extend(header);
    }

    /// An R2T for all `len` bytes of a command.
    pub(super) fn ready_to_transfer(self, command_id: u16, tag: u16, len: usize) -> Vec<u8> {
        let mut pdu = Vec::new();
        let names = (u32::from(tag) << 16) | u32::from(command_id);
        self.append(&mut pdu, READY_TO_TRANSFER, [names, 0, len as u32, 0], 0);
        pdu
    }

    /// What goes before and after `data`, to make one C2HData of it and follow that with the
    /// response that holds the completion `entry`.
    pub(super) fn reply(self, entry: [u32; 4], data: &[u8]) -> (Vec<u8>, Vec<u8>) {
        let (mut before, mut after) = (Vec::new(), Vec::new());
        if !data.is_empty() {
            let fields = [entry[3] & 0xffff, 0, data.len() as u32, 0];
            self.append(&mut before, DATA, fields, data.len());
            if self.data_digest {
                after.extend(digest(data));
            }
        }
        self.append(&mut after, RESPONSE, entry, 0);
        (before, after)
    }
}

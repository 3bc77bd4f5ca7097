// SPDX-License-Identifier: MIT OR Apache-2.0

//! The messages of DH-HMAC-CHAP: parsing a host's, and making the target's.

use super::hash::Hash;
use crate::nvme::fields::{put, u16_at, u32_at};

/// The first two bytes of each message: its protocol, or 0 for any, and its identifier.
const NEGOTIATE: [u8; 2] = [0, 0x00];
const CHALLENGE: [u8; 2] = [DH_HMAC_CHAP, 0x01];
const REPLY: [u8; 2] = [DH_HMAC_CHAP, 0x02];
const SUCCESS1: [u8; 2] = [DH_HMAC_CHAP, 0x03];
const SUCCESS2: [u8; 2] = [DH_HMAC_CHAP, 0x04];
const FAILURE2: [u8; 2] = [0, 0xf0];
const FAILURE1: [u8; 2] = [0, 0xf1];

const DH_HMAC_CHAP: u8 = 1;

/// The fixed part of the messages that any protocol has, and of DH-HMAC-CHAP's own.
const COMMON_LEN: usize = 8;
const HEADER_LEN: usize = 16;

/// Negotiate has a descriptor for each protocol, with a list of hashes and a list of groups.
const DESCRIPTOR_LEN: usize = 64;
const LIST_LEN: usize = 30;

/// Why a transaction fails: the explanation code for the host, and the cause for the log.
#[derive(Clone, Copy)]
pub(super) struct Failure(u8, pub(super) &'static str);

impl Failure {
    pub(super) const WRONG_RESPONSE: Self = Self(1, "its response does not match its secret");
    pub(super) const REFLECTED: Self = Self(1, "it sent the target's challenge back");
    pub(super) const NO_CONTROLLER_SECRET: Self =
        Self(1, "it asks for a controller's secret, and has none here");
    pub(super) const NO_RANDOMNESS: Self = Self(1, "the target cannot get random numbers");
    const NO_PROTOCOL: Self = Self(2, "it does not offer DH-HMAC-CHAP");
    const WANTS_TLS: Self = Self(3, "it asks for TLS, which the target does not have");
    pub(super) const NO_HASH: Self = Self(4, "it offers no hash that the target has");
    pub(super) const NO_GROUP: Self = Self(5, "it offers no group that the target has");
    pub(super) const PUBLIC_VALUE: Self = Self(6, "its Diffie-Hellman value is invalid");
    pub(super) const MALFORMED: Self = Self(6, "a message is malformed");
    pub(super) const OUT_OF_SEQUENCE: Self = Self(7, "a message is out of sequence");
}

/// A message from the host.
pub(super) enum Message<'a> {
    Negotiate(Offer<'a>),
    Reply(Reply<'a>),
    /// It accepts the controller's response.
    Success2,
    /// It gives up.
    Failure2,
}

/// The identifiers of what the host supports.
pub(super) struct Offer<'a> {
    pub(super) hashes: &'a [u8],
    pub(super) groups: &'a [u8],
}

pub(super) struct Reply<'a> {
    pub(super) response: &'a [u8],
    /// If the host wants the controller to authenticate too.
    pub(super) challenge: Option<&'a [u8]>,
    pub(super) sequence: u32,
    pub(super) public_value: &'a [u8],
}

/// The transaction that a message belongs to, or 0 if it is too short to say.
pub(super) fn transaction(bytes: &[u8]) -> u16 {
    bytes.get(4..6).map_or(0, |field| u16_at(field, 0))
}

impl<'a> Message<'a> {
    pub(super) fn parse(bytes: &'a [u8]) -> Result<Self, Failure> {
        let (common, rest) = split(bytes, COMMON_LEN)?;
        match [common[0], common[1]] {
            NEGOTIATE if common[6] != 0 => Err(Failure::WANTS_TLS),
            NEGOTIATE => Offer::parse(common[7].into(), rest).map(Self::Negotiate),
            REPLY => Reply::parse(bytes).map(Self::Reply),
            SUCCESS2 => Ok(Self::Success2),
            FAILURE2 => Ok(Self::Failure2),
            _ => Err(Failure::OUT_OF_SEQUENCE),
        }
    }
}

impl<'a> Offer<'a> {
    fn parse(count: usize, bytes: &'a [u8]) -> Result<Self, Failure> {
        let (descriptors, _) = split(bytes, count * DESCRIPTOR_LEN)?;
        let mut descriptors = descriptors.chunks(DESCRIPTOR_LEN);
        let ours = descriptors.find(|descriptor| descriptor[0] == DH_HMAC_CHAP);
        let ours = ours.ok_or(Failure::NO_PROTOCOL)?;
        let (hashes, groups) = ours[4..].split_at(LIST_LEN);
        Ok(Self {
            hashes: split(hashes, ours[2].into())?.0,
            groups: split(groups, ours[3].into())?.0,
        })
    }
}

impl<'a> Reply<'a> {
    fn parse(bytes: &'a [u8]) -> Result<Self, Failure> {
        let (header, rest) = split(bytes, HEADER_LEN)?;
        let (response, rest) = split(rest, header[6].into())?;
        let (challenge, rest) = split(rest, header[6].into())?;
        Ok(Self {
            response,
            challenge: (header[8] & 1 != 0).then_some(challenge),
            sequence: u32_at(header, 12),
            public_value: split(rest, u16_at(header, 10).into())?.0,
        })
    }
}

fn split(bytes: &[u8], len: usize) -> Result<(&[u8], &[u8]), Failure> {
    bytes.split_at_checked(len).ok_or(Failure::MALFORMED)
}

fn blank(kind: [u8; 2], transaction: u16, len: usize) -> Vec<u8> {
    let mut message = vec![0; len];
    put(&mut message, 0, kind);
    put(&mut message, 4, transaction.to_le_bytes());
    message
}

pub(super) fn challenge(
    transaction: u16,
    hash: Hash,
    group: u8,
    sequence: u32,
    challenge: &[u8],
    public_value: &[u8],
) -> Vec<u8> {
    let mut header = blank(CHALLENGE, transaction, HEADER_LEN);
    put(&mut header, 6, [hash.len() as u8, 0, hash as u8, group]);
    put(&mut header, 10, (public_value.len() as u16).to_le_bytes());
    put(&mut header, 12, sequence.to_le_bytes());
    [&header, challenge, public_value].concat()
}

/// Accepts the host, with the controller's `response` if the host asked for one.
pub(super) fn success(transaction: u16, hash: Hash, response: Option<&[u8]>) -> Vec<u8> {
    let mut header = blank(SUCCESS1, transaction, HEADER_LEN);
    header[6] = hash.len() as u8;
    header[8] = response.is_some().into();
    [&header, response.unwrap_or_default()].concat()
}

pub(super) fn failure(transaction: u16, failure: Failure) -> Vec<u8> {
    const AUTHENTICATION_FAILED: u8 = 1;
    let mut message = blank(FAILURE1, transaction, COMMON_LEN);
    put(&mut message, 6, [AUTHENTICATION_FAILED, failure.0]);
    message
}

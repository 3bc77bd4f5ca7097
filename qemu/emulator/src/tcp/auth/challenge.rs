// SPDX-License-Identifier: MIT OR Apache-2.0

//! The cryptography of one transaction: a challenge, and the responses of both ends.

use ctutils::CtEq;

use super::group::{EXPONENT_LEN, Group, NULL_GROUP};
use super::hash::Hash;
use super::message::{self, Failure, Offer, Reply};
use super::secrets::Credentials;
use crate::nvme::fields::u32_at;

/// A challenge to the host. It is random and is checked once, so a replayed response fails.
pub(super) struct Challenge {
    transaction: u16,
    hash: Hash,
    /// `None` for the null group.
    group: Option<Group>,
    exponent: Vec<u8>,
    sequence: u32,
    value: Vec<u8>,
}

impl Challenge {
    pub(super) fn new(
        credentials: &Credentials,
        transaction: u16,
        offer: &Offer<'_>,
    ) -> Result<Self, Failure> {
        let hash = Hash::choose(offer.hashes, credentials.host_key.len());
        let hash = hash.ok_or(Failure::NO_HASH)?;
        let group = Group::choose(offer.groups);
        if group.is_none() && !offer.groups.contains(&NULL_GROUP) {
            return Err(Failure::NO_GROUP);
        }
        Ok(Self {
            transaction,
            hash,
            group,
            exponent: random(EXPONENT_LEN)?,
            // Zero is reserved.
            sequence: u32_at(&random(4)?, 0).max(1),
            value: random(hash.len())?,
        })
    }

    pub(super) fn message(&self) -> Vec<u8> {
        let (group, public_value) = match self.group {
            Some(group) => (group.id, group.public_value(&self.exponent)),
            None => (NULL_GROUP, Vec::new()),
        };
        message::challenge(
            self.transaction,
            self.hash,
            group,
            self.sequence,
            &self.value,
            &public_value,
        )
    }

    /// Checks the host's response, and returns the message that accepts it. The controller responds
    /// to the host's own challenge only after that check, so a stranger learns nothing of its key.
    pub(super) fn check(
        self,
        credentials: &Credentials,
        reply: &Reply<'_>,
    ) -> Result<Vec<u8>, Failure> {
        if reply.response.len() != self.hash.len() {
            return Err(Failure::MALFORMED);
        }
        let session_key = self.session_key(reply.public_value)?;
        let respond = |key: &[u8], challenge: &[u8], sequence: u32, names: String| {
            const NO_SECURE_CHANNEL: u8 = 0;
            let mut input = match &session_key {
                Some(session_key) => self.hash.hmac(session_key, challenge),
                None => challenge.to_vec(),
            };
            input.extend(sequence.to_le_bytes());
            input.extend(self.transaction.to_le_bytes());
            input.push(NO_SECURE_CHANNEL);
            input.extend(names.bytes());
            self.hash.hmac(key, &input)
        };
        let (host, subsystem) = (&credentials.host, &credentials.subsystem);

        let names = format!("HostHost{host}\0{subsystem}");
        let expected = respond(&credentials.host_key, &self.value, self.sequence, names);
        if !expected.as_slice().ct_eq(reply.response).to_bool() {
            return Err(Failure::WRONG_RESPONSE);
        }
        let response = match (reply.challenge, &credentials.controller_key) {
            (None, _) => None,
            (Some(challenge), _) if challenge == self.value => return Err(Failure::REFLECTED),
            (Some(_), None) => return Err(Failure::NO_CONTROLLER_SECRET),
            (Some(challenge), Some(key)) => {
                let names = format!("Controller{subsystem}\0{host}");
                Some(respond(key, challenge, reply.sequence, names))
            }
        };
        let response = response.as_deref();
        Ok(message::success(self.transaction, self.hash, response))
    }

    /// The null group has none.
    fn session_key(&self, public_value: &[u8]) -> Result<Option<Vec<u8>>, Failure> {
        match self.group {
            None if public_value.is_empty() => Ok(None),
            None => Err(Failure::PUBLIC_VALUE),
            Some(group) => {
                let shared = group.shared_secret(public_value, &self.exponent);
                let shared = shared.ok_or(Failure::PUBLIC_VALUE)?;
                Ok(Some(self.hash.digest(&shared)))
            }
        }
    }
}

fn random(len: usize) -> Result<Vec<u8>, Failure> {
    let mut bytes = vec![0; len];
    getrandom::fill(&mut bytes).map_err(|_| Failure::NO_RANDOMNESS)?;
    Ok(bytes)
}

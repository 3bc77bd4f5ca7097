// SPDX-License-Identifier: MIT OR Apache-2.0

//! The hash functions of DH-HMAC-CHAP.

use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256, Sha384, Sha512};

/// The discriminant is the identifier, in messages and in the text of a secret.
#[derive(Clone, Copy)]
pub(super) enum Hash {
    Sha256 = 1,
    Sha384 = 2,
    Sha512 = 3,
}

impl Hash {
    /// Weakest first.
    pub(super) const ALL: [Self; 3] = [Self::Sha256, Self::Sha384, Self::Sha512];

    /// Of the hashes with these identifiers, the one that is as long as the key, or else the
    /// strongest.
    pub(super) fn choose(offered: &[u8], key_len: usize) -> Option<Self> {
        let all = Self::ALL.into_iter();
        all.filter(|hash| offered.contains(&(*hash as u8)))
            .max_by_key(|hash| (hash.len() == key_len, hash.len()))
    }

    pub(super) fn len(self) -> usize {
        match self {
            Self::Sha256 => 32,
            Self::Sha384 => 48,
            Self::Sha512 => 64,
        }
    }

    pub(super) fn digest(self, message: &[u8]) -> Vec<u8> {
        match self {
            Self::Sha256 => Sha256::digest(message).to_vec(),
            Self::Sha384 => Sha384::digest(message).to_vec(),
            Self::Sha512 => Sha512::digest(message).to_vec(),
        }
    }

    pub(super) fn hmac(self, key: &[u8], message: &[u8]) -> Vec<u8> {
        fn with<M: Mac + KeyInit>(key: &[u8], message: &[u8]) -> Vec<u8> {
            let mac = M::new_from_slice(key).expect("HMAC takes a key of any length");
            mac.chain_update(message).finalize().into_bytes().to_vec()
        }
        match self {
            Self::Sha256 => with::<Hmac<Sha256>>(key, message),
            Self::Sha384 => with::<Hmac<Sha384>>(key, message),
            Self::Sha512 => with::<Hmac<Sha512>>(key, message),
        }
    }
}

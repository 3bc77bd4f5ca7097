// SPDX-License-Identifier: MIT OR Apache-2.0

//! The file of secrets.
//!
//! No error quotes the file, since a secret may be in any column by mistake. For the same reason
//! nothing here is `Debug`.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use base64ct::{Base64, Encoding};

use super::hash::Hash;
use crate::tcp::MAX_NQN;

/// What the text of every secret starts with.
pub const SECRET_PREFIX: &str = "DHHC-1:";

/// The hosts that must authenticate, with their secrets.
#[derive(Default)]
pub struct Secrets {
    hosts: BTreeMap<String, HostSecrets>,
    /// Whether they may discover without authenticating. nvme-cli gives a discovery controller no
    /// secret, so it needs this.
    pub open_discovery: bool,
}

struct HostSecrets {
    host: Secret,
    controller: Option<Secret>,
}

struct Secret {
    bytes: Vec<u8>,
    /// The hash that binds the key to its owner's NQN.
    transformation: Option<Hash>,
}

/// The two ends of a connection, and their keys.
pub(in crate::tcp) struct Credentials {
    pub(super) host: String,
    pub(super) subsystem: String,
    pub(super) host_key: Vec<u8>,
    pub(super) controller_key: Option<Vec<u8>>,
}

impl Secrets {
    /// Reads lines of `HOST-NQN HOST-SECRET [CONTROLLER-SECRET]`.
    pub fn read(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        ensure!(
            !name.contains(SECRET_PREFIX),
            "secrets takes the name of a file, not a secret"
        );
        let bytes = fs::read(path).with_context(|| format!("cannot read {name}"))?;
        ensure!(
            !matches!(bytes[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]),
            "{name}:1: the file is in UTF-16: save it as UTF-8"
        );
        Self::parse(&name, &String::from_utf8_lossy(&bytes))
    }

    /// The same for the `text` of a file with that `name`.
    pub fn parse(name: &str, text: &str) -> Result<Self> {
        let mut secrets = Self::default();
        for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
            let added = secrets.add(line);
            added.with_context(|| format!("{name}:{number}"))?;
        }
        ensure!(!secrets.hosts.is_empty(), "{name}: the file has no secret");
        Ok(secrets)
    }

    fn add(&mut self, line: &str) -> Result<()> {
        let words = line.split_whitespace();
        let words: Vec<_> = words.take_while(|word| !word.starts_with('#')).collect();
        let (nqn, host, controller) = match words[..] {
            [] => return Ok(()),
            [nqn, host] => (nqn, host, None),
            [nqn, host, controller] => (nqn, host, Some(controller)),
            _ => bail!("expected HOST-NQN HOST-SECRET [CONTROLLER-SECRET]"),
        };
        ensure!(
            nqn.starts_with("nqn.") && nqn.len() <= MAX_NQN && !nqn.contains(SECRET_PREFIX),
            "the line must start with the NQN in the host's /etc/nvme/hostnqn, and then a space"
        );
        ensure!(!self.has(nqn), "an earlier line has the same host");
        let controller = controller.map(Secret::parse).transpose();
        let secrets = HostSecrets {
            host: Secret::parse(host).context("the host's secret")?,
            controller: controller.context("the controller's secret")?,
        };
        self.hosts.insert(nqn.into(), secrets);
        Ok(())
    }

    /// Whether the host with that NQN has a secret.
    pub fn has(&self, host: &str) -> bool {
        self.hosts.contains_key(host)
    }

    pub(in crate::tcp) fn credentials(&self, host: &str, subsystem: &str) -> Option<Credentials> {
        let secrets = self.hosts.get(host)?;
        Some(Credentials {
            host: host.into(),
            subsystem: subsystem.into(),
            host_key: secrets.host.key(host),
            controller_key: secrets.controller.as_ref().map(|one| one.key(subsystem)),
        })
    }
}

impl Secret {
    /// The text is `DHHC-1:HH:BASE64:`, where BASE64 holds the secret and then its CRC-32.
    fn parse(text: &str) -> Result<Self> {
        let fields = text.strip_prefix(SECRET_PREFIX);
        let fields = fields.and_then(|rest| rest.strip_suffix(':')?.split_once(':'));
        let (hash, encoded) = fields
            .context("expected DHHC-1:HH:BASE64: with its last colon, from nvme gen-dhchap-key")?;
        let transformation = match hash {
            "00" => None,
            "01" => Some(Hash::Sha256),
            "02" => Some(Hash::Sha384),
            "03" => Some(Hash::Sha512),
            _ => bail!("its hash is not 00, 01, 02 or 03"),
        };
        let decoded = Base64::decode_vec(encoded).ok();
        let decoded = decoded.context("its base64 is malformed: copy it again")?;
        let fits = |(bytes, _): &(&[u8], _)| Hash::ALL.map(Hash::len).contains(&bytes.len());
        let parts = decoded.split_last_chunk().filter(fits);
        let (bytes, crc) = parts.context("it does not have 32, 48 or 64 bytes: copy it again")?;
        ensure!(
            crc32fast::hash(bytes) == u32::from_le_bytes(*crc),
            "its CRC is wrong: copy it again"
        );
        Ok(Self {
            bytes: bytes.into(),
            transformation,
        })
    }

    fn key(&self, owner: &str) -> Vec<u8> {
        match self.transformation {
            Some(hash) => hash.hmac(&self.bytes, format!("{owner}NVMe-over-Fabrics").as_bytes()),
            None => self.bytes.clone(),
        }
    }
}

// SPDX-License-Identifier: MIT OR Apache-2.0
//! The members that have been decoded lately, and reading ahead.

use std::collections::VecDeque;
use std::fs::File;
use std::ops::{Deref, Range};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::{io, thread};

use nvme_csd::job::{Decoders, Member, MemberReader};
use parking_lot::Mutex;

use crate::Shared;
use crate::label::{Stored, ctime_of};
use crate::node::Node;

const MAX_BYTES: u64 = 64 << 20;
/// Few enough to search one by one.
const MAX_MEMBERS: usize = 256;
/// Members that are decoded ahead of a sequential reader, and ahead of all readers together.
const AHEAD: usize = 3;
const MAX_AHEAD: usize = 8;
pub(crate) const MISMATCH: &str = "it does not hold what its attribute user.csd.file says";

#[derive(Default)]
pub(crate) struct Cache {
    /// The one that was used last is at the back.
    members: Mutex<VecDeque<Entry>>,
    decoders: Decoders,
    was_used: AtomicBool,
    threads_ahead: AtomicUsize,
    /// The content that has been decoded on the `cpu`, `host-memory` and `p2p` paths.
    pub(crate) decoded_bytes: [AtomicU64; 3],
}

/// A compressed backing file that is open.
pub(crate) struct Compressed {
    pub(crate) reader: MemberReader,
    /// Its node's number and its time of last change, so that its members outlive a close.
    version: (u64, i64),
    /// Where the latest read ended.
    position: AtomicU64,
}

struct Entry {
    key: ((u64, i64), usize),
    bytes: u64,
    slot: Arc<Slot>,
}

/// Whoever needs it first decodes the member, and the others wait.
type Slot = OnceLock<Result<Arc<Vec<u8>>, String>>;

/// Some bytes of a reply.
pub(crate) struct Part(Arc<Vec<u8>>, Range<usize>);

impl Compressed {
    pub(crate) fn new(node: &Node, file: &File, stored: Stored) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            reader: MemberReader::new(file.try_clone()?, stored.format),
            version: (node.number, ctime_of(&file.metadata()?)),
            position: AtomicU64::new(0),
        }))
    }

    /// The member that holds this byte of the content. The error is the cause in words.
    fn member_at(&self, position: u64, stored: Stored) -> Result<Member, String> {
        let member = self.reader.member_at(position, stored.bytes);
        let member = member.map_err(|error| error.kind.to_string())?;
        let ends = (member.content.end, member.stored.end);
        match ends.0 < stored.size || ends == (stored.size, stored.bytes) {
            true => Ok(member),
            false => Err(MISMATCH.into()),
        }
    }

    pub(crate) fn last_member(&self, stored: Stored) -> Result<Member, String> {
        self.member_at(stored.size.saturating_sub(1), stored)
    }
}

impl Cache {
    /// Frees the device's memory, if nothing was decoded since the last call.
    pub(crate) fn release_if_idle(&self) {
        if !self.was_used.swap(false, Relaxed) {
            self.decoders.release();
        }
    }

    /// Also says whether it is new.
    fn slot(&self, file: &Compressed, member: &Member) -> (Arc<Slot>, bool) {
        let (mut members, key) = (self.members.lock(), (file.version, member.index));
        let known = members.iter().rposition(|it| it.key == key);
        // A failure may have passed.
        let known = known
            .and_then(|index| members.remove(index))
            .filter(|it| !matches!(it.slot.get(), Some(Err(_))));
        let (is_new, slot) = (known.is_none(), known.map(|it| it.slot).unwrap_or_default());
        let bytes = member.content.end - member.content.start;
        members.push_back(Entry {
            key,
            bytes,
            slot: slot.clone(),
        });
        while is_new
            && (members.len() > MAX_MEMBERS
                || members.iter().map(|it| it.bytes).sum::<u64>() > MAX_BYTES)
        {
            members.pop_front();
        }
        (slot, is_new)
    }
}

impl Shared {
    /// The error is the cause in words.
    pub(crate) fn read_compressed(
        self: &Arc<Self>,
        file: &Arc<Compressed>,
        stored: Stored,
        wanted: Range<u64>,
    ) -> Result<Vec<Part>, String> {
        let (mut position, end) = (wanted.start, wanted.end.min(stored.size));
        // The first read of a file may be its only one.
        let is_sequential = file.position.swap(end, Relaxed) == position && position > 0;
        let mut parts = Vec::new();
        while position < end {
            let member = file.member_at(position, stored)?;
            if is_sequential {
                self.read_ahead(file, stored, member.content.end);
            }
            let bytes = self.decode(file, &member, &self.cache.slot(file, &member).0)?;
            let offset = |position: u64| (position - member.content.start) as usize;
            parts.push(Part(
                bytes,
                offset(position)..offset(end.min(member.content.end)),
            ));
            position = member.content.end;
        }
        Ok(parts)
    }

    fn decode(
        &self,
        file: &Compressed,
        member: &Member,
        slot: &Slot,
    ) -> Result<Arc<Vec<u8>>, String> {
        let decode = || {
            self.cache.was_used.store(true, Relaxed);
            let decoded = file
                .reader
                .decode(member, &self.cache.decoders, &self.settings.options);
            let (bytes, path) = decoded.map_err(|error| error.kind.to_string())?;
            self.cache.decoded_bytes[path as usize].fetch_add(bytes.len() as u64, Relaxed);
            Ok(Arc::new(bytes))
        };
        slot.get_or_init(decode).clone()
    }

    fn read_ahead(self: &Arc<Self>, file: &Arc<Compressed>, stored: Stored, mut position: u64) {
        for _ in 0..AHEAD {
            let is_wanted =
                position < stored.size && self.cache.threads_ahead.load(Relaxed) < MAX_AHEAD;
            let Some(Ok(member)) = is_wanted.then(|| file.member_at(position, stored)) else {
                return;
            };
            position = member.content.end;
            if let (slot, true) = self.cache.slot(file, &member) {
                let (shared, file) = (self.clone(), file.clone());
                self.cache.threads_ahead.fetch_add(1, Relaxed);
                let started = thread::Builder::new().spawn(move || {
                    let _ = shared.decode(&file, &member, &slot);
                    shared.cache.threads_ahead.fetch_sub(1, Relaxed);
                });
                self.cache
                    .threads_ahead
                    .fetch_sub(started.is_err().into(), Relaxed);
            }
        }
    }
}

impl From<Vec<u8>> for Part {
    fn from(bytes: Vec<u8>) -> Self {
        let whole = 0..bytes.len();
        Self(Arc::new(bytes), whole)
    }
}

impl Deref for Part {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0[self.1.clone()]
    }
}

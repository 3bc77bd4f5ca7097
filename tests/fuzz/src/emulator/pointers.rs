// SPDX-License-Identifier: MIT OR Apache-2.0
//! PRPs and SGLs.

use super::host;
use crate::choices::Choices;
use crate::pcie_host::{DATA, PcieHost};
use crate::wire::{Sqe, memory_read, memory_write, noise, sgl_descriptor};

const PAGE: usize = 4096;
const SOURCE_PAGES: usize = 8;
const LISTS: u64 = DATA + (1 << 20);
const READ_BACK: u64 = DATA + (2 << 20);

/// Writes a data pointer's lists to RAM, and now and then spoils one.
struct Builder<'a, 'b> {
    choices: &'a mut Choices<'b>,
    host: &'a PcieHost,
    source: &'a [u8],
    /// What the pointer describes, unless it is spoilt.
    expected: Vec<u8>,
    spoilt: bool,
}

impl Builder<'_, '_> {
    fn piece(&mut self, offset: usize, length: usize) -> u64 {
        self.expected.extend(&self.source[offset..][..length]);
        DATA + offset as u64
    }

    fn page(&mut self, offset: usize) -> u64 {
        let page = self.choices.within(0..SOURCE_PAGES);
        self.piece(PAGE * page + offset, PAGE - offset)
    }

    fn spoil(&mut self, bytes: &mut [u8]) {
        self.spoilt |= self.choices.one_in(4) && self.choices.damage(bytes);
    }

    fn put(&mut self, address: u64, mut list: Vec<u8>) {
        self.spoil(&mut list);
        self.host.poke(address, &list);
    }

    fn prps(&mut self, command: Sqe) -> Sqe {
        let offset = 4 * self.choices.within(0..PAGE / 4);
        let first = self.page(offset);
        let pages: Vec<_> = (0..self.choices.within(0..8))
            .map(|_| self.page(0))
            .collect();
        let unused = 4 * self.choices.within(0..self.expected.len().min(PAGE) / 4);
        self.expected.truncate(self.expected.len() - unused);
        if pages.len() < 2 {
            return command.prps(first, pages.first().copied().unwrap_or(0));
        }

        // The list starts near the end of a page, so that it often has to go on in another.
        let room = self.choices.within(1..10);
        let list = LISTS + (PAGE - 8 * room) as u64;
        let bytes = |entries: &[u64]| entries.iter().flat_map(|e| e.to_le_bytes()).collect();
        if pages.len() <= room {
            self.put(list, bytes(&pages));
        } else {
            let (next, (here, there)) = (LISTS + 2 * PAGE as u64, pages.split_at(room - 1));
            self.put(list, bytes(&[here, &[next]].concat()));
            self.put(next, bytes(there));
        }
        command.prps(first, list)
    }

    /// A descriptor for the data, by way of this many segments.
    fn sgl(&mut self, segments: u64) -> Vec<u8> {
        if segments == 0 {
            let offset = 4 * self.choices.within(0..PAGE);
            let length = 4 * self.choices.within(1..PAGE / 2);
            return sgl_descriptor(0x00, self.piece(offset, length), length as u32);
        }
        let mut list: Vec<_> = (0..self.choices.within(0..4))
            .flat_map(|_| self.sgl(0))
            .collect();
        list.extend(self.sgl(segments - 1));
        let (address, kind) = (
            LISTS + 256 * segments,
            if segments == 1 { 0x30 } else { 0x20 },
        );
        let descriptor = sgl_descriptor(kind, address, list.len() as u32);
        self.put(address, list);
        descriptor
    }
}

/// A sound pointer gathers exactly its bytes, and one that is refused moves none.
pub fn pointers(bytes: &[u8]) -> bool {
    let (mut host, source) = (host(), noise(SOURCE_PAGES * PAGE));
    host.poke(DATA, &source);
    let mut builder = Builder {
        choices: &mut Choices(bytes),
        host: &host,
        source: &source,
        expected: Vec::new(),
        spoilt: false,
    };
    let mut write = match builder.choices.within(0..8) {
        0..4 => builder.prps(memory_write(0, 0)),
        kind => memory_write(0, 0).sgl(&builder.sgl(kind as u64 - 4)),
    };
    builder.spoil(&mut write.0[24..40]);
    let (expected, spoilt) = (builder.expected, builder.spoilt);

    let length = expected.len() as u32;
    let accepted = host.io(write.dword(12, length)).is_ok();
    let read = memory_read(0, length).sgl(&sgl_descriptor(0x00, READ_BACK, length));
    assert_eq!(host.io(read), Ok(0));
    let found = host.peek(READ_BACK, expected.len());
    assert!(spoilt || (accepted && found == expected));
    assert!(accepted || found.iter().all(|&byte| byte == 0));
    accepted
}

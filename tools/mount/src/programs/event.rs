// SPDX-License-Identifier: MIT OR Apache-2.0
//! A write event: a program over what a process has written, whose output becomes an attribute.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::fs::{MemfdFlags, OFlags, XattrFlags, memfd_create};

use super::RESULT;
use super::object::Program;
use super::runner::Order;
use crate::Shared;
use crate::content::read_at;
use crate::control::MAX_VALUE_BYTES;
use crate::credentials::Caller;
use crate::node::Node;

const MAX_RANGES: usize = 4096;
/// The output waits in memory, and an attribute holds less than this.
const MAX_OUTPUT_BYTES: u64 = 1 << 20;

pub(crate) struct Event {
    caller: Caller,
    program: Program,
    written: Mutex<Written>,
}

/// What the process has written since it attached the program.
#[derive(Default)]
struct Written {
    /// The end of each range, by its start. None touches another.
    ranges: BTreeMap<u64, u64>,
    /// Whether the program has yet to see some of that.
    is_new: bool,
    /// While it has a handle whose writes are not seen: all past this size counts as its own.
    unseen_from: Option<u64>,
}

impl Event {
    pub(super) fn new(caller: Caller, program: Program, unseen_from: Option<u64>) -> Arc<Self> {
        let written = Mutex::new(Written {
            unseen_from,
            ..Written::default()
        });
        Arc::new(Self {
            caller,
            program,
            written,
        })
    }

    pub(crate) fn add(&self, range: Range<u64>) {
        self.written.lock().add(range);
    }

    pub(super) fn end_unseen(&self) {
        self.written.lock().unseen_from = None;
    }
}

impl Written {
    fn add(&mut self, Range { mut start, mut end }: Range<u64>) {
        self.is_new = true;
        // Past the limit, the run is refused whatever else is written.
        if self.ranges.len() > MAX_RANGES {
            return;
        }
        while let Some((&from, &to)) = self
            .ranges
            .range(..=end)
            .next_back()
            .filter(|&(_, &to)| to >= start)
        {
            self.ranges.remove(&from);
            (start, end) = (start.min(from), end.max(to));
        }
        self.ranges.insert(start, end);
    }

    /// The ranges for a run on a file of this size; `None` if the last run had the same.
    fn take(&mut self, size: u64) -> Option<Vec<Range<u64>>> {
        if let Some(start) = self.unseen_from.filter(|&start| start < size) {
            self.add(start..size);
        }
        let ranges = self
            .ranges
            .iter()
            .map(|(&start, &end)| start..end.min(size));
        let ranges = Vec::from_iter(ranges.filter(|range| !range.is_empty()));
        (std::mem::take(&mut self.is_new) && !ranges.is_empty()).then_some(ranges)
    }
}

impl Shared {
    /// Runs the write event of the process of `thread`, if it has one and has written anything new.
    pub(crate) fn run_event(&self, node: &Arc<Node>, thread: u32) -> io::Result<()> {
        let Some(event) = self.programs.event(node.number, thread) else {
            return Ok(());
        };
        // The writes that the daemon serves wait meanwhile, so the program sees one state of the file.
        let content = &mut *node.content.lock();
        let size = node.attributes(&self.tree.backing(node)?.metadata)?.size;
        let Some(ranges) = event.written.lock().take(size) else {
            return Ok(());
        };
        self.expand_closed(node, content)?;
        node.prepare_change();
        let backing = self.tree.backing(node)?;
        let outcome = (|| {
            if ranges.len() > MAX_RANGES {
                return Err(io::Error::other(
                    "the process has written more than 4,096 separate ranges",
                ));
            }
            let input = event.caller.act(|| backing.open(OFlags::RDONLY))?;
            let output = File::from(memfd_create(c"result", MemfdFlags::CLOEXEC)?);
            let order = Order {
                program: event.program.clone(),
                ranges,
                is_compressed: false,
                max_output_bytes: Some(MAX_OUTPUT_BYTES),
            };
            self.start_runner(&event.caller, &order, input, &output)?
                .wait()
                .map_err(io::Error::other)?;
            let result = read_at(&output, 0, MAX_VALUE_BYTES + 1)?;
            let kept = rustix::fs::setxattr(backing.path(), RESULT, &result, XattrFlags::empty());
            kept.map_err(|cause| {
                io::Error::other(format!(
                    "its output cannot be kept as an attribute: {cause}"
                ))
            })
        })();
        self.errors.lock().remove(&node.number);
        outcome.map_err(|cause| {
            // An earlier result would pass for this one.
            let _ = rustix::fs::removexattr(backing.path(), RESULT);
            self.fail(node, cause)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Written;

    #[test]
    fn ranges_that_touch_are_joined_and_each_run_has_them_all() {
        let mut written = Written::default();
        for range in [10..20, 40..50, 0..5, 20..25, 60..70, 45..60] {
            written.add(range);
        }
        assert_eq!(written.take(65), Some(vec![0..5, 10..25, 40..65]));
        assert_eq!(written.take(65), None);
        written.unseen_from = Some(68);
        assert_eq!(written.take(80), Some(vec![0..5, 10..25, 40..80]));
    }
}

// SPDX-License-Identifier: MIT OR Apache-2.0
//! Compressing the files that are closed and idle.

use std::collections::{BTreeMap, HashMap};
use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant, SystemTime};
use std::{io, iter, thread};

use nvme_csd::job::{self, Cancellation, Endpoint, ErrorKind, Name, Recorder};
use parking_lot::{Condvar, Mutex};
use rustix::fs::OFlags;

use crate::cache::Compressed;
use crate::label::{Form, Label, Stored, can_read_label, ctime_of};
use crate::node::Node;
use crate::{Shared, content, lease};

/// Files at a time. A small one spends most of its time waiting for syncs.
const WORKERS: usize = 4;
/// A file that takes no more than this cannot take less.
const BLOCK_BYTES: u64 = 4 << 10;
/// A file stays plain unless it shrinks by this share, since reading it would cost more for nothing.
const LEAST_GAIN: u64 = 32;
/// How long a file that is in use waits for another try.
const RETRY: Duration = Duration::from_secs(5);
/// The kernel reports a close, and lets go of a file, a moment after the call has returned.
const CLOSE_PATIENCE: Duration = Duration::from_millis(200);

/// The nodes that wait for their time.
#[derive(Default)]
pub(crate) struct Queue {
    waiting: Mutex<Waiting>,
    changed: Condvar,
}

#[derive(Default)]
struct Waiting {
    by_time: BTreeMap<(Instant, u64), Arc<Node>>,
    times: HashMap<u64, Instant>,
}

/// How a try at compressing a file ended.
#[derive(PartialEq, Eq)]
enum Outcome {
    /// Nothing more is to be done until it is next closed.
    Settled,
    Open,
    /// It is mapped, or is open in the backing folder, or its times were changed meanwhile.
    InUse,
}

impl Queue {
    /// A node that is waiting already starts again.
    pub(crate) fn add(&self, node: &Arc<Node>, wait: Duration) {
        self.remove(node);
        let (mut waiting, due) = (self.waiting.lock(), Instant::now() + wait);
        waiting.times.insert(node.number, due);
        waiting.by_time.insert((due, node.number), node.clone());
        if waiting
            .by_time
            .first_key_value()
            .is_some_and(|(first, _)| first.0 == due)
        {
            self.changed.notify_one();
        }
    }

    pub(crate) fn remove(&self, node: &Node) {
        let mut waiting = self.waiting.lock();
        if let Some(due) = waiting.times.remove(&node.number) {
            waiting.by_time.remove(&(due, node.number));
        }
    }

    pub(crate) fn next(&self) -> Arc<Node> {
        let mut waiting = self.waiting.lock();
        loop {
            match waiting.by_time.first_entry() {
                Some(first) if first.key().0 <= Instant::now() => {
                    let node = first.remove();
                    waiting.times.remove(&node.number);
                    self.changed.notify_one();
                    return node;
                }
                Some(first) => {
                    let due = first.key().0;
                    self.changed.wait_until(&mut waiting, due);
                }
                None => self.changed.wait(&mut waiting),
            }
        }
    }
}

impl Node {
    /// Whether it is a plain file that is worth a try. A swap would part the names of a linked one.
    pub(crate) fn may_shrink(&self, backing: &Metadata) -> bool {
        let is_untried = |label: Label| match label.form {
            Form::Plain => true,
            Form::Incompressible => !label.is_current(backing),
            Form::Compressed(_) | Form::Unknown => false,
        };
        backing.is_file()
            && backing.nlink() == 1
            && space(backing) > BLOCK_BYTES
            && can_read_label(backing.mode())
            && self.label().is_none_or(is_untried)
    }
}

/// Starts the workers, and the search for files that an earlier mount left plain.
pub(crate) fn start(shared: &Arc<Shared>) -> io::Result<()> {
    for _ in 0..WORKERS {
        let shared = shared.clone();
        thread::Builder::new().spawn(move || {
            loop {
                // The cause is kept for the file's `user.csd.error`.
                let _ = shared.attend(&shared.queue.next(), Duration::ZERO);
            }
        })?;
    }
    let committer = shared.clone();
    thread::Builder::new().spawn(move || committer.commit_when_due())?;
    let shared = shared.clone();
    let search = move || shared.for_each_file(|node| shared.adopt(node), drop);
    thread::Builder::new().spawn(search).map(drop)
}

impl Shared {
    /// Compresses every file that is closed, and gives what went wrong.
    pub(crate) fn flush(&self) -> Vec<String> {
        let failures = Mutex::new(Vec::new());
        self.for_each_file(
            |node| self.attend(node, CLOSE_PATIENCE),
            |why| failures.lock().push(why),
        );
        failures.into_inner()
    }

    /// Calls `work` for each regular file, several at a time, and `failed` with each error in words.
    pub(crate) fn for_each_file(
        &self,
        work: impl Fn(&Arc<Node>) -> io::Result<()> + Sync,
        failed: impl Fn(String) + Sync,
    ) {
        let report = |node: &Node, cause: io::Error| {
            let path = node.path(&self.tree.names.read());
            failed(format!("{}: {cause}", Name(&path)));
        };
        let (sender, files) = mpsc::sync_channel::<Arc<Node>>(WORKERS);
        let files = Mutex::new(files);
        let serve = || {
            for node in iter::from_fn(|| files.lock().recv().ok()) {
                work(&node).unwrap_or_else(|cause| report(&node, cause));
            }
        };
        thread::scope(|scope| {
            for _ in 0..WORKERS {
                scope.spawn(serve);
            }
            let mut folders = vec![self.tree.root.clone()];
            while let Some(folder) = folders.pop() {
                let listed = self.tree.list(&folder);
                for name in listed
                    .map_err(|cause| report(&folder, cause))
                    .unwrap_or_default()
                {
                    let names = self.tree.names.read();
                    let found = folder
                        .backing(&names)
                        .and_then(|it| self.tree.look_up(&names, (&folder, &it), &name));
                    drop(names);
                    match found {
                        Ok((node, backing)) if backing.metadata.is_dir() => folders.push(node),
                        Ok((node, backing)) if backing.metadata.is_file() => {
                            drop(sender.send(node))
                        }
                        Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
                            report(&folder, cause)
                        }
                        _ => {}
                    }
                }
            }
            drop(sender);
        });
    }

    /// Takes a file as the mount found it.
    fn adopt(&self, node: &Arc<Node>) -> io::Result<()> {
        let content = node.content.lock();
        let backing = self.tree.backing(node)?;
        let is_torn = |stored: &Stored| backing.metadata.len() > stored.bytes;
        if let Some(stored) = node.stored().filter(is_torn) {
            let file = backing.open(OFlags::RDWR)?;
            // The label of a file that was overwritten in the backing folder is not about its bytes.
            let last = Compressed::new(node, &file, stored)?.last_member(stored);
            last.map_err(|why| self.fail(node, why))?;
            content::trim(&file, stored)?;
        }
        drop(content);
        let changed = SystemTime::UNIX_EPOCH
            + Duration::from_nanos(ctime_of(&backing.metadata).max(0) as u64);
        let wait = self
            .settings
            .idle
            .saturating_sub(changed.elapsed().unwrap_or_default());
        match node.may_shrink(&backing.metadata) {
            true if wait.is_zero() => return self.attend(node, wait),
            true => self.queue.add(node, wait),
            false => {}
        }
        Ok(())
    }

    /// Does what is due for a file. If it is in use, it waits so long for that to end.
    fn attend(&self, node: &Arc<Node>, patience: Duration) -> io::Result<()> {
        let (_alone, start) = (node.compressing.lock(), Instant::now());
        loop {
            let outcome = self.compress(node);
            node.place.lock().compression = None;
            match outcome
                .inspect_err(|cause| self.note(node, format_args!("it stays plain: {cause}")))?
            {
                Outcome::Settled => {}
                _ if start.elapsed() < patience => {
                    thread::sleep(patience / 20);
                    continue;
                }
                Outcome::InUse => self.queue.add(node, RETRY.max(self.settings.idle)),
                // It is queued when it is closed.
                Outcome::Open => {}
            }
            return Ok(());
        }
    }

    fn compress(&self, node: &Arc<Node>) -> io::Result<Outcome> {
        let content = node.content.lock();
        let backing = self.tree.backing(node)?;
        if !node.may_shrink(&backing.metadata) {
            return Ok(Outcome::Settled);
        } else if content.is_open() {
            return Ok(Outcome::Open);
        }
        let old = backing.open(OFlags::RDONLY | OFlags::NOATIME)?;
        if !lease::is_only_user(&old)? {
            return Ok(Outcome::InUse);
        }
        let mut options = self.settings.options.clone();
        options.cancellation = Cancellation::default();
        node.place.lock().compression = Some(options.cancellation.clone());
        drop(content);

        let (new, how) = (
            Arc::new(self.tree.successor(node)?),
            &self.settings.compression,
        );
        let [src, dst] = [&old, &*new].map(|file| file.try_clone().map(Endpoint::descriptor));
        let report = match job::compress(src?, dst?, how, &options) {
            _ if options.cancellation.is_cancelled() => return Ok(Outcome::Open),
            Err(error) if matches!(error.kind, ErrorKind::Changed) => return Ok(Outcome::InUse),
            report => report.map_err(|error| io::Error::other(error.kind))?,
        };
        Recorder::default().finished(&report);
        if let Some(reason) = &report.reason {
            *self.fallback.lock() = Some(reason.to_string());
        }
        let stored = Stored {
            format: how.format,
            path: report.path(),
            size: report.bytes_in,
            bytes: report.bytes_out,
        };
        self.conclude(node, &old, (&new, stored), &options.cancellation)
    }

    /// Swaps the compressed file in, if that is still right and gains anything.
    fn conclude(
        &self,
        node: &Arc<Node>,
        old: &File,
        (new, stored): (&Arc<File>, Stored),
        cancellation: &Cancellation,
    ) -> io::Result<Outcome> {
        let (content, backing) = (node.content.lock(), old.metadata()?);
        if cancellation.is_cancelled() || content.is_open() {
            return Ok(Outcome::Open);
        } else if !node.may_shrink(&backing) {
            return Ok(Outcome::Settled);
        }
        let before = space(&backing);
        if stored.bytes.next_multiple_of(BLOCK_BYTES) > before - before / LEAST_GAIN - 1 {
            let _names = self.tree.names.write();
            let label = Label::new(Form::Incompressible, node.number, node.ctime(&backing));
            label.write(old)?;
            node.place.lock().label = Some(label);
            return Ok(Outcome::Settled);
        }
        let start = Instant::now();
        while !lease::is_only_user(old)? {
            if start.elapsed() > CLOSE_PATIENCE {
                return Ok(Outcome::InUse);
            }
            thread::sleep(CLOSE_PATIENCE / 20);
        }
        let is_wanted =
            || !cancellation.is_cancelled() && old.metadata().is_ok_and(|it| it.nlink() == 1);
        self.tree.swap(
            (node, &content),
            old,
            (new, Form::Compressed(stored)),
            is_wanted,
        )?;
        Ok(Outcome::Settled)
    }
}

/// What a file takes, apart from its holes and from blocks that are reserved past its end.
fn space(file: &Metadata) -> u64 {
    (file.blocks() * 512)
        .min(file.len().next_multiple_of(BLOCK_BYTES))
        .max(1)
}

// SPDX-License-Identifier: MIT OR Apache-2.0
//! The eBPF programs that a process attaches to a file through an extended attribute.
//!
//! A *read stream* runs once, over the file as it is then, into a file with no name, and the process
//! reads that. A *write event* runs at each sync or close, over the ranges that the process has written.

mod event;
mod object;
mod runner;
mod stream;

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io;
use std::sync::Arc;

use event::Event;
use nix::errno::Errno;
use parking_lot::Mutex;
pub use runner::serve;
use stream::Stream;

use crate::Shared;
use crate::credentials::{Caller, Process, Sender, pid_of};
use crate::node::Node;

pub(crate) const ERROR: &str = "user.csd.error";
pub(crate) const RESULT: &str = "user.csd.result";
/// Each holds a program in memory, and a stream also a descriptor and its output.
const MAX_FOR_A_USER: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    ReadStream,
    WriteEvent,
}

#[derive(Default)]
pub(crate) struct Programs(Mutex<HashMap<u64, OfFile>>);

/// What belongs to one node's number. It outlasts the node.
#[derive(Default)]
struct OfFile {
    /// By the ID of the process.
    attached: HashMap<(u32, Kind), Attachment>,
    /// The handles whose writes do not reach the daemon, and the thread that opened each.
    unseen: HashMap<u64, u32>,
}

struct Attachment {
    process: Process,
    uid: u32,
    /// What the attribute was set to.
    value: Vec<u8>,
    program: Attached,
}

#[derive(Clone)]
enum Attached {
    Stream(Arc<Stream>),
    Event(Arc<Event>),
}

impl Kind {
    pub(crate) fn of(attribute: &OsStr) -> Option<Self> {
        match attribute.to_str()? {
            "user.process.csd_read_stream" => Some(Self::ReadStream),
            "user.process.csd_write_event" => Some(Self::WriteEvent),
            _ => None,
        }
    }
}

impl Programs {
    pub(crate) fn has_any(&self, file: u64) -> bool {
        let files = self.0.lock();
        files.get(&file).is_some_and(|it| !it.attached.is_empty())
    }

    /// Looks at what the process of `thread` has attached. It is quick for a file that has nothing.
    fn find<T>(
        &self,
        file: u64,
        kind: Kind,
        thread: u32,
        look: impl FnOnce(&Attachment) -> T,
    ) -> Option<T> {
        self.has_any(file).then_some(())?;
        let pid = pid_of(thread).ok()?;
        self.0
            .lock()
            .get(&file)?
            .attached
            .get(&(pid, kind))
            .filter(|it| !it.process.has_ended())
            .map(look)
    }

    pub(crate) fn stream(&self, file: u64, thread: u32) -> Option<Arc<Stream>> {
        match self.find(file, Kind::ReadStream, thread, |it| it.program.clone())? {
            Attached::Stream(stream) => Some(stream),
            Attached::Event(_) => None,
        }
    }

    pub(crate) fn event(&self, file: u64, thread: u32) -> Option<Arc<Event>> {
        match self.find(file, Kind::WriteEvent, thread, |it| it.program.clone())? {
            Attached::Event(event) => Some(event),
            Attached::Stream(_) => None,
        }
    }

    pub(crate) fn value(&self, file: u64, kind: Kind, thread: u32) -> Option<Vec<u8>> {
        self.find(file, kind, thread, |it| it.value.clone())
    }

    pub(crate) fn detach(&self, file: u64, kind: Kind, thread: u32) -> io::Result<()> {
        let key = (pid_of(thread)?, kind);
        let removed = self
            .0
            .lock()
            .get_mut(&file)
            .and_then(|it| it.attached.remove(&key));
        Ok(removed.map(drop).ok_or(Errno::ENODATA)?)
    }

    /// Says whether a new handle may write unseen, and if so notes that it does.
    pub(crate) fn allow_unseen(&self, file: u64, handle: u64, thread: u32) -> bool {
        let mut files = self.0.lock();
        let file = files.entry(file).or_default();
        let is_allowed = file
            .attached
            .keys()
            .all(|(_, kind)| *kind != Kind::WriteEvent);
        file.unseen.extend(is_allowed.then_some((handle, thread)));
        is_allowed
    }

    pub(crate) fn release(&self, file: u64, handle: u64) {
        let mut files = self.0.lock();
        let Some(of_file) = files
            .get_mut(&file)
            .filter(|it| it.unseen.contains_key(&handle))
        else {
            return;
        };
        of_file.unseen.remove(&handle);
        for attachment in of_file
            .attached
            .values()
            .filter(|_| of_file.unseen.is_empty())
        {
            if let Attached::Event(event) = &attachment.program {
                event.end_unseen();
            }
        }
        if of_file.unseen.is_empty() && of_file.attached.is_empty() {
            files.remove(&file);
        }
    }

    /// Drops what belonged to processes that have ended, which ends their programs too.
    pub(crate) fn forget_the_dead(&self) {
        self.0.lock().retain(|_, file| {
            file.attached.retain(|_, it| !it.process.has_ended());
            !file.attached.is_empty() || !file.unseen.is_empty()
        });
    }
}

impl Shared {
    /// Sets one of the two attributes, for the process that asks. `user.csd.error` says why not.
    pub(crate) fn attach(
        &self,
        node: &Arc<Node>,
        kind: Kind,
        sender: Sender,
        value: &[u8],
    ) -> io::Result<()> {
        self.errors.lock().remove(&node.number);
        let attached =
            Caller::of(sender).and_then(|caller| self.attach_for(caller, node, kind, value));
        attached.map_err(|cause| {
            self.note(node, &cause);
            match cause.kind() {
                io::ErrorKind::NotFound => Errno::ENOENT,
                io::ErrorKind::PermissionDenied => Errno::EACCES,
                io::ErrorKind::InvalidInput => Errno::EINVAL,
                io::ErrorKind::ResourceBusy => Errno::EBUSY,
                io::ErrorKind::QuotaExceeded => Errno::EDQUOT,
                io::ErrorKind::Unsupported => Errno::EOPNOTSUPP,
                _ => return cause,
            }
            .into()
        })
    }

    fn attach_for(
        &self,
        caller: Caller,
        node: &Arc<Node>,
        kind: Kind,
        value: &[u8],
    ) -> io::Result<()> {
        let refuse = |kind, why: &str| Err(io::Error::new(kind, why));
        if !self.settings.programs {
            return refuse(
                io::ErrorKind::Unsupported,
                "the mount was made with --no-programs",
            );
        } else if !self.tree.backing(node)?.metadata.is_file() {
            return refuse(
                io::ErrorKind::InvalidInput,
                "only a regular file takes a program",
            );
        }
        self.programs.forget_the_dead();
        let files = self.programs.0.lock();
        let all = files.values().flat_map(|file| file.attached.values());
        if all.filter(|it| it.uid == caller.uid).count() >= MAX_FOR_A_USER {
            return refuse(
                io::ErrorKind::QuotaExceeded,
                "a user may have at most 64 programs attached",
            );
        }
        let unseen = Vec::from_iter(
            files
                .get(&node.number)
                .into_iter()
                .flat_map(|it| it.unseen.values().copied()),
        );
        drop(files);

        let (pid, uid, program) = (caller.pid, caller.uid, self.read_program(&caller, value)?);
        let is_another = |&thread: &u32| !pid_of(thread).is_ok_and(|it| it == pid);
        let process = Process::open(pid)?;
        let program = match kind {
            Kind::ReadStream => Attached::Stream(self.start_stream(&caller, node, program)?),
            Kind::WriteEvent if unseen.iter().any(is_another) => {
                let why = "another process has opened the file only for writing, and its writes cannot be told from these";
                return refuse(io::ErrorKind::ResourceBusy, why);
            }
            Kind::WriteEvent => {
                let size = self.tree.backing(node)?.metadata.len();
                Attached::Event(Event::new(
                    caller,
                    program,
                    (!unseen.is_empty()).then_some(size),
                ))
            }
        };
        let (mut files, value) = (self.programs.0.lock(), value.to_vec());
        let attached = &mut files.entry(node.number).or_default().attached;
        attached.insert(
            (pid, kind),
            Attachment {
                process,
                uid,
                value,
                program,
            },
        );
        Ok(())
    }

    /// The value of `user.csd.error`: why the caller's own stream failed, or else what last did.
    pub(crate) fn error(&self, node: &Node, thread: u32) -> Option<String> {
        let own = self
            .programs
            .stream(node.number, thread)
            .and_then(|it| it.failure());
        own.or_else(|| self.errors.lock().get(&node.number).cloned())
    }
}

// SPDX-License-Identifier: MIT OR Apache-2.0
//! A safe layer over the ioctls of `/dev/nvme-csdN`. `Documentation/ioctl.md` has the rules.
//!
//! ```no_run
//! use nvme_csd::device::{Device, Op};
//!
//! const CRC32: u64 = 0x0243_5344_0000_0004;
//!
//! let mut device = Device::open("/dev/nvme-csd0")?;
//! let buffer = device.alloc(4096)?;
//! let text = buffer.part(0, 5);
//! device.submit(&[
//!     Op::load_memory(b"hello", text).link(),
//!     Op::execute(CRC32, &[text], [0, 0], &5u32.to_le_bytes()),
//! ])?;
//! assert_eq!(device.reap(2, None)?[1].result, Ok(0x3610_a686));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod buffer;
mod completion;
mod counters;
mod file;
mod info;
mod node;
mod op;
pub mod passthrough;
mod program;
mod queue;
mod status;

use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

pub use buffer::{Buffer, Operand};
pub use completion::{Completion, Failure};
pub use counters::{Counters, Tally, Totals};
pub use file::{File, Staging};
pub use info::{Info, Transport};
use node::Node;
pub use op::Op;
pub use program::{Program, ProgramEntry, ProgramType};
use queue::Queue;
pub use queue::SubmitError;
pub use status::Status;

/// The paths of all nodes, in the order of their controllers. Empty if the module is not loaded.
pub fn nodes() -> io::Result<Vec<PathBuf>> {
    let mut nodes = Vec::new();
    for entry in fs::read_dir("/dev")? {
        let entry = entry?;
        let name = entry.file_name();
        let number = name.to_str().and_then(|name| name.strip_prefix("nvme-csd"));
        if let Some(Ok(controller)) = number.map(str::parse::<u32>) {
            nodes.push((controller, entry.path()));
        }
    }
    nodes.sort();
    Ok(nodes.into_iter().map(|(_, path)| path).collect())
}

/// The nodes that a job chooses from: the module's, and those for [`passthrough`].
pub fn all_nodes() -> io::Result<Vec<PathBuf>> {
    let mut nodes = nodes()?;
    nodes.extend(passthrough::nodes_beside(&nodes));
    Ok(nodes)
}

/// One open node, with its own buffers, files, programs, limits and completions.
///
/// Its descriptor polls readable while a completion is ready. It stays open until this and every
/// [`Buffer`], [`File`] and [`Program`] from it are dropped.
#[derive(Debug)]
pub struct Device {
    node: Arc<Node>,
    queue: Queue,
}

impl Device {
    /// Opens a node, such as one from [`nodes`].
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        Ok(Self {
            node: Arc::new(Node::open(path.as_ref())?),
            queue: Queue::default(),
        })
    }

    /// Describes the device, and the limits of this open node.
    pub fn info(&self) -> io::Result<Info> {
        self.node.info().map(|raw| Info::from_raw(&raw))
    }

    /// The identifiers of the device-defined programs that have one.
    pub fn programs(&self) -> io::Result<Vec<u64>> {
        self.node.programs()
    }

    /// Every device-defined program, in the order of their indexes. Downloaded programs are
    /// private to the node that loaded them, and are not listed.
    ///
    /// The error is [`io::ErrorKind::Unsupported`] if the driver is older than this call.
    pub fn program_list(&self) -> io::Result<Vec<ProgramEntry>> {
        let entries = self.node.program_list()?;
        Ok(entries.iter().map(ProgramEntry::from_raw).collect())
    }

    /// The kinds of program that [`Self::load_program`] takes. There may be none.
    pub fn program_types(&self) -> io::Result<Vec<ProgramType>> {
        let types = self.node.program_types()?;
        Ok(types.iter().map(ProgramType::from_raw).collect())
    }

    /// Gives the device a program, for [`Op::run`]. The driver may append zeros to `image`.
    ///
    /// The error is `ENOEXEC` if the device finds fault with the program, `E2BIG` past
    /// [`Info::max_program_bytes`], and [`io::ErrorKind::QuotaExceeded`] past
    /// [`Info::max_programs`].
    pub fn load_program(&self, kind: &ProgramType, image: &[u8]) -> io::Result<Program> {
        Program::new(&self.node, kind, image)
    }

    /// Allocates `size` bytes of zeroed local memory.
    ///
    /// It never waits: the error is [`io::ErrorKind::StorageFull`] when the device's memory is full,
    /// and [`io::ErrorKind::QuotaExceeded`] past this node's limits.
    pub fn alloc(&self, size: u64) -> io::Result<Buffer> {
        Buffer::new(&self.node, size)
    }

    /// Makes a regular file or block device available to loads and stores.
    pub fn add_file(&self, file: impl AsFd) -> io::Result<File> {
        File::new(&self.node, file.as_fd())
    }

    /// Sends test data over the route between a file's drives and the device, even if that route
    /// has carried data before, and says why the file cannot go peer-to-peer; `None` if it can.
    /// Nothing is written to the drives.
    pub fn prove_file(&self, file: impl AsFd) -> io::Result<Option<Staging>> {
        let answer = self.node.prove_file(file.as_fd())?;
        Ok(Staging::on_path(answer.path, answer.reason))
    }

    /// Starts a batch, whole or not at all. Operations joined by [`Op::link`] form a chain and run
    /// in order; separate chains run at the same time.
    pub fn submit(&mut self, batch: &[Op<'_>]) -> Result<(), SubmitError> {
        self.queue.submit(&self.node, batch)
    }

    /// Waits until `min` completions are ready, nothing is left in flight, or `timeout` has passed,
    /// and gives all that are ready. After [`io::ErrorKind::Interrupted`] nothing is lost.
    pub fn reap(&mut self, min: usize, timeout: Option<Duration>) -> io::Result<Vec<Completion>> {
        self.queue.reap(&self.node, min, timeout)
    }
}

impl AsFd for Device {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.node.as_fd()
    }
}

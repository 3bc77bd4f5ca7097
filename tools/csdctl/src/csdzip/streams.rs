// SPDX-License-Identifier: MIT OR Apache-2.0
//! Jobs that write to standard output, and `-t` and `-l`.
//!
//! A standard stream that is a regular file at its start is given to the job as a file, so that its
//! data can go peer-to-peer. Afterwards it has the position that reading or writing would have left.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::thread;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::statfs::fstatfs;
use nvme_csd::job::{self, Endpoint, Error, ErrorKind, Report, Task};
use nvme_csd_programs::member::crc32;

use super::header::{Header, Start};
use super::summary::Sizes;
use super::{Csdzip, names};

const STDIN: &str = "stdin";
const STDOUT: &str = "stdout";
/// The output of a smaller source is written in order, which lets processes share a standard output.
const MIN_IN_PLACE_BYTES: u64 = 256 << 10;

/// An open source.
struct Input<'a> {
    /// `None` for standard input.
    name: Option<&'a Path>,
    file: File,
    /// Whether it is a regular file at its start.
    is_whole: bool,
    /// Why the thread that passes a stream on to the job could not read it.
    failure: Arc<OnceLock<io::Error>>,
}

/// The CRC-32 of what is written to it.
struct Crc32(u32);

impl Write for Crc32 {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 = crc32(self.0, bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Csdzip<'_> {
    pub(super) fn standard_input(&mut self) {
        let (is_terminal, verb) = match self.flags.decompress {
            true => (io::stdin().is_terminal(), "read from"),
            false => (io::stdout().is_terminal(), "written to"),
        };
        if is_terminal && !self.flags.force && !self.flags.list {
            return self.console.fail(format_args!(
                "compressed data not {verb} a terminal; use -f to force it, or -h for help"
            ));
        }
        self.stream(None, duplicate(io::stdin()));
    }

    pub(super) fn file_to_standard_output(&mut self, name: &Path) {
        self.stream(Some(name), File::open(name));
    }

    /// Gives `None` if it has reported a failure.
    fn stream(&mut self, name: Option<&Path>, opened: io::Result<File>) -> Option<()> {
        let (flags, src) = (self.flags, name.unwrap_or(Path::new(STDIN)));
        let file = self.checked(src, "open", opened)?;
        let input = Input {
            name,
            is_whole: is_at_start(&file),
            file,
            failure: Arc::default(),
        };
        let (mut task, mut header, mut taken) = (self.task.clone(), self.own_header(name), vec![]);
        if flags.decompress {
            // As gzip does. This thread and the one that passes the stream on have to wait for it.
            let _ = fcntl(&input.file, FcntlArg::F_GETFL).and_then(|flags| {
                let blocking = OFlag::from_bits_retain(flags) - OFlag::O_NONBLOCK;
                fcntl(&input.file, FcntlArg::F_SETFL(blocking))
            });
            let start;
            (start, taken) = self.checked(src, "read", Start::read(&input.file))?;
            match start {
                Start::Other if flags.force && !flags.list => task = Task::Copy,
                start => header = self.expect_gzip(src, start, &taken)?,
            }
        }
        if flags.test && matches!(task, Task::Copy) {
            return Some(());
        }
        let from = self.checked(src, "read", input.endpoint(taken))?;

        let mut crc = Crc32(0);
        let outcome = match (flags.list, flags.verbose) {
            (true, true) => self.decompress_into(from.clone(), &mut crc),
            _ if flags.list || flags.test => Ok(job::test(from.clone(), &self.options)),
            _ => self.write(&task, &input, &from),
        };
        let outcome = self.checked(Path::new(STDOUT), "write", outcome)?;
        if let Some(cause) = input.failure.get() {
            self.console
                .fail_at(src, format_args!("cannot read: {cause}"));
            return None;
        }
        if input.is_whole {
            // A file in /proc may refuse, and nothing is lost by that.
            let _ = (&input.file).seek(SeekFrom::End(0));
        }
        let report = self.conclude(src, outcome)?;
        let sizes = Sizes::of(&report, header.bytes, flags);
        match name {
            _ if flags.list => self.list(&input, &header, sizes, crc.0),
            _ if flags.test => self.tell(src, " OK"),
            _ if matches!(task, Task::Copy) => {}
            _ => self.tell(src, &sizes.ratio()),
        }
        Some(())
    }

    /// Runs `task` to standard output.
    fn write(
        &self,
        task: &Task,
        input: &Input<'_>,
        from: &Endpoint,
    ) -> io::Result<Result<Report, Error>> {
        let mut stdout = duplicate(io::stdout())?;
        let is_large = input.file.metadata()?.len() >= MIN_IN_PLACE_BYTES;
        if input.is_whole && is_large && suits_writing_in_place(&stdout)? {
            let to = Endpoint::named_descriptor(stdout.try_clone()?, STDOUT);
            let outcome = task.run(from.clone(), to, &self.options);
            let has_begun = !matches!(&outcome, Err(it) if matches!(it.kind, ErrorKind::Exists | ErrorKind::LooksLikeInput { .. }));
            if has_begun && stdout.stream_position()? > 0 {
                return Err(io::Error::other(
                    "another process wrote to it meanwhile, and some of that may be lost",
                ));
            }
            if has_begun {
                // Chunks are stored in any order. For a bad source, a second run then writes exactly
                // what decodes before the fault.
                let _ = outcome.as_ref().map_err(|_| stdout.set_len(0));
                stdout.seek(SeekFrom::End(0))?;
                let blames_the_source = |error: &Error| error.file != Path::new(STDOUT);
                if !(self.flags.decompress && outcome.as_ref().is_err_and(blames_the_source)) {
                    return Ok(outcome);
                }
            }
        }
        Ok(task.run(from.clone(), Endpoint::Standard, &self.options))
    }

    fn decompress_into(
        &self,
        from: Endpoint,
        crc: &mut Crc32,
    ) -> io::Result<Result<Report, Error>> {
        let (mut reader, writer) = io::pipe()?;
        thread::scope(|scope| {
            thread::Builder::new().spawn_scoped(scope, move || io::copy(&mut reader, crc))?;
            Ok(job::decompress(
                from,
                Endpoint::descriptor(writer),
                &self.options,
            ))
        })
    }

    fn list(&mut self, input: &Input<'_>, header: &Header, sizes: Sizes, crc: u32) {
        let flags = self.flags;
        let plain = |src: &Path| names::stripped(src, &flags.suffix).unwrap_or(src.to_owned());
        let mut name = input.name.map_or(PathBuf::from(STDOUT), plain);
        let mut time = input.file.metadata().map_or(0, |it| it.mtime());
        if flags.name {
            header
                .name
                .as_ref()
                .inspect(|saved| name.set_file_name(saved));
            time = header.time.map_or(time, i64::from);
        }
        let verbose = flags.verbose.then_some((crc, time));
        self.listing.row(sizes, &name, verbose, &mut self.console);
    }
}

impl Input<'_> {
    /// What the job reads, given the bytes that were `taken` from the file to look at its start.
    fn endpoint(&self, taken: Vec<u8>) -> io::Result<Endpoint> {
        let (name, mut file) = (
            self.name.unwrap_or(Path::new(STDIN)),
            self.file.try_clone()?,
        );
        match (self.is_whole, self.name) {
            (true, Some(name)) => return Ok(name.into()),
            (true, None) => return Ok(Endpoint::named_descriptor(file, name)),
            (false, None) if taken.is_empty() => return Ok(Endpoint::Standard),
            (false, _) => {}
        }
        let ((reader, mut writer), failure) = (io::pipe()?, Arc::clone(&self.failure));
        thread::Builder::new().spawn(move || {
            // A job that ends early closes this pipe, which is no reason to end the process.
            let _ = SigSet::from(Signal::SIGPIPE).thread_block();
            match io::copy(&mut (&taken[..]).chain(&mut file), &mut writer) {
                Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => drop(failure.set(cause)),
                _ => {}
            }
        })?;
        Ok(Endpoint::named_descriptor(reader, name))
    }
}

fn duplicate(stream: impl AsFd) -> io::Result<File> {
    Ok(stream.as_fd().try_clone_to_owned()?.into())
}

/// An empty file in /proc or /sys takes only plain writes. Those filesystems have no blocks.
fn suits_writing_in_place(file: &File) -> io::Result<bool> {
    let flags = OFlag::from_bits_retain(fcntl(file, FcntlArg::F_GETFL)?);
    let is_empty = is_at_start(file) && file.metadata()?.len() == 0;
    Ok(is_empty && !flags.contains(OFlag::O_APPEND) && fstatfs(file)?.blocks() > 0)
}

fn is_at_start(mut file: &File) -> bool {
    file.metadata().is_ok_and(|it| it.is_file()) && file.stream_position().is_ok_and(|at| at == 0)
}

// SPDX-License-Identifier: MIT OR Apache-2.0
//! Standard output, standard error and the exit status. `println!` would panic on a closed pipe.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use indicatif::ProgressBar;
use nvme_csd::job::{Name, Options, Recorder};

use crate::progress;

#[derive(Default)]
pub struct Console {
    /// Every job that ends is told to this, for `csdctl stats`.
    pub jobs: Recorder,
    /// What its messages start with.
    program: &'static str,
    /// It says nothing on standard error but why something failed.
    quiet: bool,
    failed: bool,
    warned: bool,
    repairable: bool,
    stdout_broken: bool,
    stdout_has_data: bool,
    bar: Option<ProgressBar>,
}

impl Console {
    pub fn new(program: &'static str, quiet: bool) -> Self {
        let mut console = Self::default();
        (console.program, console.quiet) = (program, quiet);
        console
    }

    pub fn is_quiet(&self) -> bool {
        self.quiet
    }

    /// From now on, lines of output go to standard error, and there is no progress bar.
    pub fn leave_stdout_to_data(&mut self) {
        self.stdout_has_data = true;
    }

    /// On a terminal, shows until the end how far jobs with these options are through `sources`.
    pub fn show_progress<'a>(
        &mut self,
        sources: impl Iterator<Item = &'a Path>,
        options: &Options,
    ) {
        if !self.stdout_has_data && !self.quiet {
            self.bar = progress::start(sources, &options.progress);
        }
    }

    /// The same for sources that take long to find. Another thread adds them to the total.
    pub fn show_progress_through(
        &mut self,
        sources: impl Iterator<Item = PathBuf> + Send + 'static,
        options: &Options,
    ) {
        self.show_progress(std::iter::empty(), options);
        self.bar
            .as_ref()
            .inspect(|bar| progress::extend(bar, sources));
    }

    /// Prints a line of output. The jobs go on if it cannot, and a reader that left is no failure.
    pub fn print(&mut self, line: impl Display) {
        self.print_bytes(line.to_string().as_bytes());
    }

    /// The same for a line that need not be UTF-8.
    pub fn print_bytes(&mut self, line: &[u8]) {
        self.print_exactly(&[line, b"\n"].concat());
    }

    /// The same, with no newline added.
    pub fn print_exactly(&mut self, text: &[u8]) {
        if self.stdout_broken {
            return;
        }
        if self.stdout_has_data {
            return self.print_to_stderr(text);
        }
        // `Stdout` itself would report success if the descriptor is closed.
        let stdout = io::stdout().as_fd().try_clone_to_owned();
        if let Err(cause) = stdout.and_then(|stdout| self.write(File::from(stdout), text)) {
            self.stdout_broken = true;
            if cause.kind() != io::ErrorKind::BrokenPipe {
                self.fail(format_args!("standard output: cannot write: {cause}"));
            }
        }
    }

    /// It takes one write, so that parallel runs do not mix lines.
    pub fn print_to_stderr(&self, text: &[u8]) {
        let _ = self.write(io::stderr(), text);
    }

    /// Says something on standard error, even if it is quiet.
    pub fn say(&self, message: impl Display) {
        self.print_to_stderr(format!("{}: {message}\n", self.program).as_bytes());
    }

    /// The same, unless it is quiet.
    pub fn note(&self, message: impl Display) {
        if !self.quiet {
            self.say(message);
        }
    }

    /// The same, and makes the exit status 2 unless something fails, as a warning of gzip does.
    pub fn warn(&mut self, message: impl Display) {
        self.note(message);
        self.warned = true;
    }

    /// Says something on standard error, and makes the exit status 1.
    pub fn fail(&mut self, message: impl Display) {
        self.say(message);
        self.failed = true;
    }

    /// The same for a message about a file.
    pub fn fail_at(&mut self, file: &Path, message: impl Display) {
        self.fail(format_args!("{}: {message}", Name(file)));
    }

    /// Makes the exit status 1, where there is nobody to tell why.
    pub fn fail_silently(&mut self) {
        self.failed = true;
    }

    fn write(&self, mut stream: impl Write, bytes: &[u8]) -> io::Result<()> {
        let mut write = || stream.write_all(bytes).and_then(|()| stream.flush());
        match &self.bar {
            Some(bar) => bar.suspend(write),
            None => write(),
        }
    }

    /// Makes the exit status 3, unless something fails.
    pub fn found_repairable_damage(&mut self) {
        self.repairable = true;
    }

    pub fn has_failed(&self) -> bool {
        self.failed
    }

    pub fn exit_code(&self) -> ExitCode {
        ExitCode::from(match (self.failed, self.repairable) {
            (true, _) => 1,
            (false, true) => 3,
            (false, false) if self.warned => 2,
            (false, false) => 0,
        })
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        self.bar.take().inspect(|bar| bar.finish_and_clear());
    }
}

// SPDX-License-Identifier: MIT OR Apache-2.0
//! `csdctl`: arguments in, reports out. `Documentation/csdctl.md` is the manual.
#![deny(unsafe_code)]

mod args;
mod console;
mod csdzip;
mod decompress;
mod dedupe;
mod doctor;
mod ec;
mod exec;
mod generate;
mod grep;
mod hash;
mod list;
mod mount;
mod pairs;
mod programs;
mod progress;
mod report;
mod run;
mod selftest;
mod signals;
mod stats;
#[allow(unsafe_code)]
mod sys;
mod sysfs;
mod test;

use std::process::ExitCode;

use args::{Command, Invocation};
use console::Console;
use nix::sys::signal::{SigSet, Signal};
use nvme_csd::job::Task;

fn main() -> ExitCode {
    // A write past `ulimit -f` then fails like any other, instead of killing the process. Nor is a
    // mount killed when a file that it has leased is opened.
    let _ = SigSet::from_iter([Signal::SIGXFSZ, Signal::SIGIO]).thread_block();
    signals::tidy_up_when_stopped();

    if let Some(exit_code) = csdzip::run_if_called() {
        return exit_code;
    }

    let Invocation { command, quiet } = args::parse();
    let mut console = Console::new("csdctl", quiet);
    match command {
        Command::Generate(arguments) => generate::run(&arguments, &mut console),
        Command::Doctor(arguments) => doctor::run(&arguments, &mut console),
        Command::List { json } => list::run(json, &mut console),
        Command::Stats(format) => stats::run(&format, &mut console),
        Command::Compress { how, pairs } => how
            .task()
            .and_then(|task| pairs::run(&task, &pairs, &mut console))
            .unwrap_or_else(|why| args::refuse("compress", why)),
        Command::Decompress(arguments) => decompress::run(&arguments, &mut console)
            .unwrap_or_else(|why| args::refuse("decompress", why)),
        Command::Copy(pairs) => pairs::run(&Task::Copy, &pairs, &mut console)
            .unwrap_or_else(|why| args::refuse("copy", why)),
        Command::Test(arguments) => test::run(&arguments, &mut console),
        Command::Hash(arguments) => hash::run(&arguments, &mut console),
        Command::Dedupe(arguments) => dedupe::run(&arguments, &mut console),
        Command::Run(arguments) => run::run(&arguments, &mut console),
        Command::Grep(arguments) => return grep::run(&arguments, &mut console),
        Command::Mount(arguments) => {
            mount::run(&arguments, &mut console).unwrap_or_else(|why| args::refuse("mount", why))
        }
        Command::MountRunner => return nvme_csd_mount::programs::serve(),
        Command::Programs(arguments) => programs::run(&arguments, &mut console),
        Command::Exec(arguments) => exec::run(&arguments, &mut console),
        Command::Selftest(arguments) => selftest::run(&arguments, &mut console),
        Command::Ec(command) => ec::run(&command, &mut console),
    }
    console.exit_code()
}

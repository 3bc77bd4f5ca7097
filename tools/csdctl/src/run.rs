// SPDX-License-Identifier: MIT OR Apache-2.0
//! `csdctl run`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::Args;
use nvme_csd::ebpf::{Mode, shipped};
use nvme_csd::job::{self, Endpoint, Error, Invocation, Options, UserProgram};

use crate::args::{Common, Writing};
use crate::console::Console;
use crate::pairs::endpoint;
use crate::report;

#[derive(Args)]
#[command(mut_arg("read_back", |flag| flag.requires("output")))]
pub struct Arguments {
    /// Write the program's output to this file, peer-to-peer, instead of standard output
    #[arg(short, long, value_name = "DST")]
    output: Option<PathBuf>,
    /// Replace a DST that exists
    #[arg(short, long)]
    force: bool,
    /// What one run of the program gets: a power of two from 4K to 16M
    #[arg(long, value_name = "BYTES", default_value = "4M", value_parser = chunk_size)]
    chunk_size: usize,
    /// Read FILE itself even where a reflink could be made, and fail if it changes
    #[arg(long)]
    no_snapshot: bool,
    /// On the cpu path, do not compile the program
    #[arg(long)]
    interpret: bool,
    /// PROGRAM is bare instructions: run them once on a writable copy of FILE, and print r0
    #[arg(long, conflicts_with_all = ["output", "force", "read_back", "chunk_size", "no_snapshot", "arguments"])]
    raw: bool,
    #[command(flatten)]
    writing: Writing,
    #[command(flatten)]
    common: Common,
    /// An object from `clang -O2 -target bpf -c`, or one of: entropy, filter, column
    program: PathBuf,
    /// A file or a block device; - is standard input
    file: PathBuf,
    /// For the program; put -- before one that starts with -
    #[arg(value_name = "ARGUMENT")]
    arguments: Vec<OsString>,
}

pub fn run(arguments: &Arguments, console: &mut Console) {
    let options = arguments
        .writing
        .options(&arguments.common, arguments.force);
    let outcome = if arguments.raw {
        bare(arguments, &options, console)
    } else {
        stream(arguments, options, console)
    };
    if let Err(error) = outcome {
        report::failed(&error, console);
    }
}

fn bare(arguments: &Arguments, options: &Options, console: &mut Console) -> Result<(), Error> {
    let Arguments { program, file, .. } = arguments;
    let (r0, report) = job::run_raw(program, endpoint(file), arguments.mode(), options)?;
    report::finished(file, &report, console);
    let r0 = format!("{r0:#x}");
    if arguments.common.json {
        let mut object = report::to_json(file, &report);
        object["r0"] = r0.into();
        console.print(object);
    } else {
        console.print(r0);
    }
    Ok(())
}

fn stream(arguments: &Arguments, mut options: Options, console: &mut Console) -> Result<(), Error> {
    let Arguments { file, output, .. } = arguments;
    let program = open(&arguments.program)?;
    options.protect(&arguments.program);
    let mut how = Invocation::default();
    how.arguments.clone_from(&arguments.arguments);
    (how.chunk_bytes, how.mode) = (arguments.chunk_size, arguments.mode());
    how.snapshot = !arguments.no_snapshot;

    let records = program.emits_records().then_some(Endpoint::Standard);
    let dst = output.as_deref().map(endpoint).or(records);
    if dst == Some(Endpoint::Standard) {
        console.leave_stdout_to_data();
    }
    let is_result = dst.is_none();
    console.show_progress([file.as_path()].into_iter(), &options);
    let outcome = job::run(&program, endpoint(file), dst, &how, &options)?;
    report::finished(file, &outcome.report, console);
    if !arguments.common.json {
        console.print_exactly(&outcome.output);
        return Ok(());
    }
    let mut object = report::to_json(file, &outcome.report);
    if let Some(dst) = output {
        report::set_name(&mut object, "dst", dst);
    }
    if is_result {
        report::set_bytes(&mut object, "output", &outcome.output);
    }
    console.print(object);
    Ok(())
}

/// As with a shell's built-in commands, `./` reaches a file that has a shipped program's name.
fn open(name: &Path) -> Result<UserProgram, Error> {
    match name.to_str().and_then(shipped::find) {
        Some(program) => UserProgram::parse(name, program.object),
        None => UserProgram::open(name),
    }
}

fn chunk_size(text: &str) -> Result<usize, &'static str> {
    let shift = match text.bytes().last() {
        Some(b'K' | b'k') => 10,
        Some(b'M' | b'm') => 20,
        _ => 0,
    };
    let number = text[..text.len() - usize::from(shift > 0)].parse::<usize>();
    let bytes = number
        .ok()
        .and_then(|number| number.checked_mul(1 << shift));
    let bytes =
        bytes.filter(|bytes| bytes.is_power_of_two() && Invocation::CHUNK_BYTES.contains(bytes));
    bytes.ok_or("choose a power of two from 4K to 16M")
}

impl Arguments {
    fn mode(&self) -> Mode {
        if self.interpret {
            Mode::Interpreted
        } else {
            Mode::Fastest
        }
    }
}

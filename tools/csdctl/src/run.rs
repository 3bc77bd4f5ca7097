// SPDX-License-Identifier: MIT OR Apache-2.0
//! `csdctl run`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, ValueHint, value_parser};
use nvme_csd::ebpf::{Mode, shipped};
use nvme_csd::job::{self, Endpoint, Error, Invocation, Name, Options, UserProgram, Walk};

use crate::args::{self, Common, Writing};
use crate::console::Console;
use crate::decompress::Window;
use crate::pairs::endpoint;
use crate::report;

/// The identifiers of `--file` and `-r`.
const FILE: &str = "files";
const TREE: &str = "trees";

#[derive(Args)]
#[command(mut_arg("read_back", |flag| flag.requires("output")))]
pub struct Arguments {
    /// Write the program's output to this file, peer-to-peer, instead of standard output
    #[arg(short, long, value_name = "DST")]
    output: Option<PathBuf>,
    /// Replace a DST that exists
    #[arg(short, long)]
    force: bool,
    /// Give the program the content of files that are gzip, zstd or lz4; filter, column and group always get that
    #[arg(short, long, overrides_with = "no_decompress")]
    decompress: bool,
    /// Give any program the bytes as they are
    #[arg(long)]
    no_decompress: bool,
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
    #[arg(long, conflicts_with_all = ["output", "force", "read_back", "chunk_size", "no_snapshot", "decompress", "arguments", FILE, TREE])]
    raw: bool,
    #[command(flatten)]
    window: Window,
    #[command(flatten)]
    sources: Sources,
    #[command(flatten)]
    writing: Writing,
    #[command(flatten)]
    common: Common,
    /// An object from `clang -O2 -target bpf -c`, or one of: entropy, filter, column, group
    program: PathBuf,
    /// A file or a block device; - is standard input. Leave it out with --file or -r
    #[arg(required_unless_present_any = [FILE, TREE], value_hint = ValueHint::AnyPath)]
    file: Option<OsString>,
    /// For the program; put -- before one that starts with -
    #[arg(value_name = "ARGUMENT")]
    arguments: Vec<OsString>,
}

/// What `--file` and `-r` name, in the order of the command line, which two lists would lose.
struct Sources(Vec<(PathBuf, &'static str)>);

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
    let (program, file) = (&arguments.program, arguments.first_name());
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
    let (file, output) = (arguments.first_name(), &arguments.output);
    let program = open(&arguments.program)?;
    options.protect(&arguments.program);
    let mut how = Invocation::default();
    let files = if arguments.sources.0.is_empty() {
        vec![file.to_owned()]
    } else {
        how.arguments.extend(arguments.file.clone());
        arguments.sources.files()?
    };
    how.arguments.extend_from_slice(&arguments.arguments);
    (how.chunk_bytes, how.mode) = (arguments.chunk_size, arguments.mode());
    how.snapshot = !arguments.no_snapshot;
    let is_shipped = arguments.program.to_str().and_then(shipped::find).is_some();
    let reads_text = is_shipped && program.reads_delimited_records();
    how.decompress = arguments.decompress || reads_text && !arguments.no_decompress;
    options.max_window_bytes = arguments.window.memory;

    let records = program.emits_records().then_some(Endpoint::Standard);
    let dst = output.as_deref().map(endpoint).or(records);
    if dst == Some(Endpoint::Standard) {
        console.leave_stdout_to_data();
    }
    let is_result = dst.is_none();
    console.show_progress(files.iter().map(PathBuf::as_path), &options);
    let sources = Vec::from_iter(files.iter().map(|file| endpoint(file)));
    let outcome = job::run_all(&program, &sources, dst, &how, &options)?;
    report::finished(file, &outcome.report, console);
    if let Some(name) = outcome
        .left_compressed
        .as_ref()
        .filter(|_| !arguments.no_decompress)
    {
        console.note(format_args!(
            "{name:?} is compressed, and the program got its bytes as they are; for its content, use --decompress"
        ));
    }
    for warning in &outcome.warnings {
        console.note(format_args!(
            "{}: warning: {warning}",
            Name(&arguments.program)
        ));
    }
    if !arguments.common.json {
        console.print_exactly(&outcome.output);
        return Ok(());
    }
    let mut object = report::to_json(file, &outcome.report);
    object["files"] = files.len().into();
    object["warnings"] = outcome.warnings.into();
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
    let bytes = args::size(text).map(|bytes| bytes as usize);
    let bytes =
        bytes.filter(|bytes| bytes.is_power_of_two() && Invocation::CHUNK_BYTES.contains(bytes));
    bytes.ok_or("choose a power of two from 4K to 16M")
}

impl Sources {
    /// The files of a tree are sorted by path, so that the input does not depend on the filesystem.
    fn files(&self) -> Result<Vec<PathBuf>, Error> {
        let mut files = Vec::new();
        for (name, option) in &self.0 {
            let mut found = match *option {
                TREE => Walk::new(name).files().collect::<Result<_, _>>()?,
                _ => vec![name.clone()],
            };
            found.sort_unstable();
            files.append(&mut found);
        }
        Ok(files)
    }
}

impl Args for Sources {
    fn augment_args(command: Command) -> Command {
        let option = |id, value_name| {
            let option = Arg::new(id)
                .value_name(value_name)
                .action(ArgAction::Append);
            option.value_parser(value_parser!(PathBuf))
        };
        let file = option(FILE, "FILE").long("file");
        let tree = option(TREE, "DIR").short('r').long("recursive");
        command
            .arg(file.help("Read this file; repeat it to read several as one input, in order"))
            .arg(tree.help("The same for every regular file under DIR, sorted by path"))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Sources {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut by_index = BTreeMap::new();
        for id in [FILE, TREE] {
            let names = matches.get_many::<PathBuf>(id).into_iter().flatten();
            let indices = matches.indices_of(id).into_iter().flatten();
            by_index.extend(indices.zip(names.map(|name| (name.clone(), id))));
        }
        Ok(Self(by_index.into_values().collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|sources| *self = sources)
    }
}

impl Arguments {
    /// The first file or tree that was named, which stands for the whole input in reports.
    fn first_name(&self) -> &Path {
        let option = self.sources.0.first().map(|(name, _)| name.as_os_str());
        Path::new(option.or(self.file.as_deref()).unwrap_or_default())
    }

    fn mode(&self) -> Mode {
        if self.interpret {
            Mode::Interpreted
        } else {
            Mode::Fastest
        }
    }
}

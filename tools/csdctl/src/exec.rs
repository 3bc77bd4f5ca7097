// SPDX-License-Identifier: MIT OR Apache-2.0
//! `csdctl exec`.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{ArgAction, ArgGroup, ArgMatches, Args, FromArgMatches, arg, value_parser};
use nvme_csd::job::{self, Argument, Endpoint, Execution, Name, Options, Selector};
use nvme_csd_programs::Program;

use crate::args::{self, Common, Writing};
use crate::console::Console;
use crate::pairs::endpoint;
use crate::report;

/// More than any device takes as program data or as an image. It bounds what a wrong name costs.
const MAX_READ_BYTES: u64 = 64 << 20;

#[derive(Args)]
#[command(group = ArgGroup::new("program").required(true).multiple(true))]
#[command(mut_arg("depth", |flag| flag.hide(true)))]
#[command(mut_arg("profile", |flag| flag.hide(true)))]
pub struct Arguments {
    /// Run the program with this identifier, or with this name in `csdctl programs`
    #[arg(long, group = "program", conflicts_with = "index", value_parser = identifier)]
    id: Option<u64>,
    /// Run the program at this index
    #[arg(long, value_name = "N", group = "program", value_parser = number::<u16>)]
    index: Option<u16>,
    /// Download this image, and run it
    #[arg(long, value_name = "IMAGE", group = "program", requires = "kind")]
    load: Option<PathBuf>,
    /// The image's program type (PTYPE)
    #[arg(long = "type", value_name = "T", requires = "load", value_parser = number::<u8>)]
    kind: Option<u8>,
    /// The command's CPARAM1
    #[arg(long, value_name = "X", default_value = "0", value_parser = number::<u64>)]
    cparam1: u64,
    /// The command's CPARAM2
    #[arg(long, value_name = "X", default_value = "0", value_parser = number::<u64>)]
    cparam2: u64,
    /// Send this file as the program data
    #[arg(long, value_name = "FILE")]
    data: Option<PathBuf>,
    #[command(flatten)]
    ranges: Ranges,
    /// Write only as many bytes of each --out as the result says
    #[arg(long, requires = "out")]
    trim: bool,
    /// Replace an output that exists
    #[arg(short, long)]
    force: bool,
    #[command(flatten)]
    writing: Writing,
    #[command(flatten)]
    common: Common,
}

/// Each `--in` and `--out`, in the order given. A derived parser would keep the two apart.
struct Ranges(Vec<Argument>);

pub fn run(arguments: &Arguments, console: &mut Console) {
    let mut options = arguments
        .writing
        .options(&arguments.common, arguments.force);
    for name in arguments.data.iter().chain(&arguments.load) {
        options.protect(name);
    }
    let how = match arguments.execution(&options) {
        Ok(how) => how,
        Err(message) => return console.fail(message),
    };
    let writes_to_stdout = |range: &_| matches!(range, Argument::Output(Endpoint::Standard, _));
    if how.ranges.iter().any(writes_to_stdout) {
        console.leave_stdout_to_data();
    }
    let done = match job::exec(&how, &options) {
        Ok(done) => done,
        Err(error) => return report::failed(&error, console),
    };
    console.jobs.finished(&done.report);
    if let Some(note) = done.report.note() {
        console.note(format_args!("{} {note}", how.program));
    }
    for loss in &done.report.losses {
        console.note(format_args!("an output: {loss}"));
    }
    let result = format!("{:#018x}", done.result);
    if !arguments.common.json {
        return console.print(result);
    }
    let mut object = report::to_json(Path::new(""), &done.report);
    object.as_object_mut().map(|fields| fields.remove("src"));
    object["result"] = result.into();
    report::set_name(&mut object, "node", &done.node);
    console.print(object);
}

impl Arguments {
    fn execution(&self, options: &Options) -> Result<Execution, String> {
        let named = self.id.map(Selector::Id);
        let named = named.or(self.index.map(Selector::Index));
        let program = match (self.load.as_deref().zip(self.kind), named) {
            (Some((image, kind)), named) => {
                named.inspect(|named| expect_free(named, options));
                Selector::Image(kind, read(image)?)
            }
            (None, named) => named.expect("the parser requires a program"),
        };
        let mut how = Execution::new(program);
        how.ranges.clone_from(&self.ranges.0);
        (how.cparams, how.trim) = ([self.cparam1, self.cparam2], self.trim);
        how.data = self.data.as_deref().map(read).transpose()?;
        Ok(how)
    }
}

/// With `--load` it is the image that runs, so the command must not name another program too.
fn expect_free(named: &Selector, options: &Options) {
    for device in job::programs(options).iter().flatten() {
        if device.programs.iter().any(|entry| named.matches(entry)) {
            let node = device.node.display();
            let why = format!("{named} is built into {node}, so --load cannot take its place");
            args::refuse("exec", why);
        }
    }
}

fn read(name: &Path) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    let file = File::open(name).map(|file| file.take(MAX_READ_BYTES + 1));
    match file.and_then(|mut file| file.read_to_end(&mut bytes)) {
        Ok(length) if length as u64 <= MAX_READ_BYTES => Ok(bytes),
        Ok(_) => Err(format!("{}: is larger than 64 MiB", Name(name))),
        Err(cause) => Err(format!("{}: cannot read: {cause}", Name(name))),
    }
}

impl Args for Ranges {
    fn augment_args(command: clap::Command) -> clap::Command {
        let input = arg!(--in <FILE> "The next range holds this file; - is standard input");
        let input = input.value_parser(value_parser!(PathBuf));
        let output = clap::Arg::new("out").long("out").value_name("FILE:SIZE");
        let output = output
            .help("The next range has SIZE bytes, which go to FILE; - is standard output")
            .allow_hyphen_values(true)
            .value_parser(OsStringValueParser::new().try_map(file_and_size));
        command.args([input, output].map(|flag| flag.action(ArgAction::Append)))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Ranges {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let places = |flag| matches.indices_of(flag).into_iter().flatten();
        let inputs = matches.get_many::<PathBuf>("in").into_iter().flatten();
        let inputs = inputs.map(|name| Argument::Input(endpoint(name)));
        let outputs = matches.get_many::<Argument>("out").into_iter().flatten();
        let mut all = Vec::from_iter(places("in").zip(inputs));
        all.extend(places("out").zip(outputs.cloned()));
        all.sort_by_key(|&(place, _)| place);
        Ok(Self(all.into_iter().map(|(_, range)| range).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|ranges| *self = ranges)
    }
}

/// The name may have colons of its own.
fn file_and_size(text: OsString) -> Result<Argument, &'static str> {
    const FORM: &str = "write FILE:SIZE, with a size such as 4096, 0x1000 or 4K";
    let mut parts = text.as_bytes().rsplitn(2, |&byte| byte == b':');
    let (Some(Ok(size)), Some(name @ [_, ..])) = (parts.next().map(str::from_utf8), parts.next())
    else {
        return Err(FORM);
    };
    let size = args::size(size);
    let to = endpoint(Path::new(OsStr::from_bytes(name)));
    Ok(Argument::Output(to, size.ok_or(FORM)?))
}

fn identifier(text: &str) -> Result<u64, String> {
    let mut ours = nvme_csd_programs::PROGRAMS.iter();
    let named = ours.find(|program: &&Program| program.name == text);
    named.map_or_else(|| number(text), |program| Ok(program.id))
}

pub fn number<T: TryFrom<u64>>(text: &str) -> Result<T, String> {
    let parsed = match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => text.parse(),
    };
    let bits = 8 * size_of::<T>();
    let number = parsed.ok().and_then(|number| number.try_into().ok());
    number.ok_or_else(|| format!("write a number of {bits} bits, in decimal or after 0x"))
}

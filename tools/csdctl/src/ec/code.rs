// SPDX-License-Identifier: MIT OR Apache-2.0
//! `csdctl ec encode` and `decode`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::error::ErrorKind;
use clap::{Args, value_parser};
use nvme_csd::job::ec::{Encoding, MAX_SHARDS};
use nvme_csd::job::{Compression, Error, Format};

use super::{Given, to_json, warn_of_crowding};
use crate::args::{Common, Snapshot, Writing};
use crate::console::Console;
use crate::pairs::{DASH, endpoint};
use crate::report;

#[derive(Args)]
pub struct Encode {
    /// Data shards: any K shards give the file back
    #[arg(short, value_parser = value_parser!(u8).range(1..MAX_SHARDS as i64))]
    k: u8,
    /// Parity shards: any M shards may be lost
    #[arg(short, value_parser = value_parser!(u8).range(1..MAX_SHARDS as i64))]
    m: u8,
    /// Compress in the same pass
    #[arg(long, value_name = "FORMAT", value_parser = format())]
    compress: Option<Format>,
    /// The level for --compress, as in csdctl compress
    #[arg(short, long, requires = "compress")]
    level: Option<u8>,
    /// Call the shards NAME.NN.shard; standard input needs this
    #[arg(long, required_if_eq("file", DASH))]
    name: Option<OsString>,
    /// Replace shards that exist
    #[arg(short, long)]
    force: bool,
    /// Encode holes as zeros
    #[arg(long)]
    no_sparse: bool,
    #[command(flatten)]
    snapshot: Snapshot,
    #[command(flatten)]
    writing: Writing,
    #[command(flatten)]
    common: Common,
    /// The file or block device to encode, or - for standard input
    file: PathBuf,
    /// Folders, best each on a drive of its own
    #[arg(required = true, value_name = "DIR")]
    folders: Vec<PathBuf>,
}

#[derive(Args)]
pub struct Decode {
    /// Where the file goes, or - for standard output
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// Replace an OUT that exists, unless it is a shard
    #[arg(short, long)]
    force: bool,
    /// Write zeros where the file had holes
    #[arg(long)]
    no_sparse: bool,
    #[command(flatten)]
    writing: Writing,
    #[command(flatten)]
    given: Given,
}

fn format() -> impl TypedValueParser<Value = Format> {
    PossibleValuesParser::new(["gzip", "zstd", "lz4"]).try_map(|name| {
        let named = Format::ALL.into_iter().find(|it| it.to_string() == name);
        named.ok_or("no such format")
    })
}

impl Encode {
    fn encoding(&self) -> Result<Encoding, String> {
        let mut how = Encoding::new(self.k, self.m);
        let shards = usize::from(self.k + self.m);
        if shards > MAX_SHARDS {
            return Err(format!(
                "-k and -m add up to {shards}; the most is {MAX_SHARDS}"
            ));
        }
        how.name = self.name.clone();
        how.compression = self.compress.map(Compression::new);
        if let Some((compression, level)) = how.compression.as_mut().zip(self.level) {
            let (format, levels) = (compression.format, compression.format.levels());
            if !levels.contains(&level) {
                return Err(format!(
                    "{format} has no level {level}; choose 1 to {}",
                    levels.end()
                ));
            }
            compression.level = level;
        }
        Ok(how)
    }
}

pub fn encode(arguments: &Encode, console: &mut Console) -> Result<(), Error> {
    let refuse = |why| clap::Error::raw(ErrorKind::ValueValidation, format!("{why}\n")).exit();
    let (how, file) = (arguments.encoding().unwrap_or_else(refuse), &arguments.file);
    let mut options = arguments
        .writing
        .options(&arguments.common, arguments.force);
    (options.snapshot, options.no_sparse) = (arguments.snapshot.is_wanted(), arguments.no_sparse);
    let outcome = how.to_folders(endpoint(file), &arguments.folders, &options)?;
    report::finished(file, &outcome.report, console);
    warn_of_crowding(&outcome, console);
    if arguments.common.json {
        console.print(to_json(file, &outcome));
    }
    Ok(())
}

pub fn decode(arguments: &Decode, console: &mut Console) -> Result<(), Error> {
    let Decode { output, given, .. } = arguments;
    let mut options = arguments.writing.options(&given.common, arguments.force);
    options.no_sparse = arguments.no_sparse;
    given.shards.iter().for_each(|shard| options.protect(shard));
    if output.as_os_str() == DASH {
        console.leave_stdout_to_data();
    }
    let (set, outcome) = given.run(console, |set| set.decode(endpoint(output), &options))?;
    outcome.findings.iter().for_each(|it| console.note(it));
    if given.common.json {
        let mut object = to_json(set.name(), &outcome);
        report::set_name(&mut object, "dst", output);
        console.print(object);
    }
    Ok(())
}

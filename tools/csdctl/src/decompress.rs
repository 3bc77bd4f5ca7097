// SPDX-License-Identifier: MIT OR Apache-2.0
//! `csdctl decompress`: its own options, and its report of what salvaging lost.

use std::path::Path;

use clap::Args;
use nvme_csd::job::{self, LostRange, Options, Task};
use serde_json::{Value, json};

use crate::args;
use crate::console::Console;
use crate::pairs::{self, Pairs, Plan};

const MAX_WINDOW_BYTES: u64 = 2 << 30;
/// The options that make no sense for a range.
const WHOLE_FILES: [&str; 4] = ["salvage", "update", "recursive", "target"];

#[derive(Args)]
pub struct Arguments {
    /// Go on after damage, keep the output, list what was lost, and then exit with 1
    #[arg(long, conflicts_with = "update")]
    salvage: bool,
    /// Write the content from this byte on, decoding only the members that are needed
    #[arg(long, value_name = "N", value_parser = args::bytes, conflicts_with_all = WHOLE_FILES)]
    offset: Option<u64>,
    /// Write at most this many bytes of the content
    #[arg(long, value_name = "N", value_parser = args::bytes, conflicts_with_all = WHOLE_FILES)]
    length: Option<u64>,
    #[command(flatten)]
    window: Window,
    #[command(flatten)]
    pairs: Pairs,
}

/// What every job that decodes takes.
#[derive(Args)]
pub struct Window {
    /// Allow a zstd window of up to SIZE, at most 2G [default: 128M]
    #[arg(long, value_name = "SIZE", value_parser = window_bytes)]
    pub memory: Option<u64>,
}

/// Fails only on wrong usage.
pub fn run(arguments: &Arguments, console: &mut Console) -> Result<(), String> {
    let (task, pairs) = (&Task::Decompress, &arguments.pairs);
    let mut options = pairs.options();
    (options.salvage, options.max_window_bytes) = (arguments.salvage, arguments.window.memory);
    if arguments.offset.is_none() && arguments.length.is_none() {
        return pairs::run_with(task, pairs, options, console);
    }
    // Under the name of the whole content, a range could be taken for that.
    let Plan::InOrder(files) = pairs.plan(task)? else {
        return Err("say where the range goes: give SRC DST, or -c".into());
    };
    let start = arguments.offset.unwrap_or(0);
    let end = start.saturating_add(arguments.length.unwrap_or(u64::MAX));
    let job = |src, dst, options: &Options| job::decompress_range(src, dst, start..end, options);
    pairs::in_order(task, job, &files, pairs.common.json, options, console);
    Ok(())
}

/// Names each range, which makes the exit status 1.
pub fn report_lost(src: &Path, lost: &[LostRange], console: &mut Console) {
    lost.iter().for_each(|range| console.fail_at(src, range));
}

pub fn lost_to_json(range: &LostRange) -> Value {
    json!({
        "offset": range.output.start,
        "bytes": range.output.end - range.output.start,
        "decoded_bytes": range.decoded_bytes,
        "length": range.length.to_string(),
        "src_offset": range.source.start,
        "src_length": range.source.end - range.source.start,
        "why": range.why,
    })
}

/// zstd's own advice ends in `MB`, so that is taken too.
fn window_bytes(text: &str) -> Result<u64, &'static str> {
    let short = text.strip_suffix("iB").or(text.strip_suffix('B'));
    let bytes = args::size(text).or_else(|| args::size(short?));
    let bytes = bytes.filter(|bytes| (1 << 10..=MAX_WINDOW_BYTES).contains(bytes));
    bytes.ok_or("write a size from 1K to 2G, such as 512M")
}

// SPDX-License-Identifier: MIT OR Apache-2.0
//! `csdctl test`.

use std::path::PathBuf;

use clap::Args;
use nvme_csd::job::{self, Task};

use crate::args::Common;
use crate::console::Console;
use crate::pairs::{Tree, endpoint};
use crate::report::{self, Notes};

#[derive(Args)]
pub struct Arguments {
    /// Check the files in directories that are named like compressed ones
    #[arg(short, long)]
    recursive: bool,
    #[command(flatten)]
    common: Common,
    /// The files to check; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

pub fn run(arguments: &Arguments, console: &mut Console) {
    let mut files = Vec::new();
    for name in arguments.files.chunks(1) {
        if arguments.recursive && name[0].is_dir() {
            let tree = Tree::find(&Task::Decompress, name, true, None, console);
            files.extend(tree.pairs.into_iter().map(|(src, _)| src));
        } else {
            files.extend_from_slice(name);
        }
    }
    let options = arguments.common.options(false);
    console.show_progress(files.iter().map(PathBuf::as_path), &options);
    let mut notes = Notes::default();
    for file in &files {
        match job::test(endpoint(file), &options) {
            Ok(report) => {
                notes.finished(file, &report, console);
                if arguments.common.json {
                    console.print(report::to_json(file, &report));
                }
            }
            Err(error) => report::failed(&error, console),
        }
    }
    notes.sum_up(console);
}

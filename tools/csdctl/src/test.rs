// SPDX-License-Identifier: MIT OR Apache-2.0
//! `csdctl test`.

use std::path::PathBuf;

use clap::Args;
use nvme_csd::job::{self, Task};

use crate::args::Common;
use crate::console::Console;
use crate::pairs::{endpoint, sources};
use crate::report::{self, Notes};

#[derive(Args)]
pub struct Arguments {
    /// Check the files in directories that are named like compressed ones
    #[arg(short, long)]
    recursive: bool,
    #[command(flatten)]
    window: crate::decompress::Window,
    #[command(flatten)]
    common: Common,
    /// The files to check; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

pub fn run(arguments: &Arguments, console: &mut Console) {
    let mut options = arguments.common.options(false);
    options.max_window_bytes = arguments.window.memory;
    let files = || {
        sources(
            &Task::Decompress,
            &arguments.files,
            arguments.recursive,
            false,
        )
    };
    if arguments.recursive {
        console.show_progress_through(files().flatten(), &options);
    } else {
        console.show_progress(arguments.files.iter().map(PathBuf::as_path), &options);
    }
    let mut notes = Notes::default();
    for file in files() {
        match file.and_then(|file| Ok((job::test(endpoint(&file), &options)?, file))) {
            Ok((report, file)) => {
                notes.finished(&file, &report, console);
                if arguments.common.json {
                    console.print(report::to_json(&file, &report));
                }
            }
            Err(error) => report::failed(&error, console),
        }
    }
    notes.sum_up(console);
}

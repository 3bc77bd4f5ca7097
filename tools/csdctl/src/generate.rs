// SPDX-License-Identifier: MIT OR Apache-2.0
//! `csdctl generate`: man pages and shell completions, from the definition of the command line.

use std::path::{Path, PathBuf};
use std::{fs, io};

use clap::{Args, CommandFactory, ValueEnum};
use clap_complete::{Generator, Shell};

use crate::args::Command;
use crate::console::Console;

#[derive(Args)]
pub struct Arguments {
    /// What to write
    what: What,
    /// The folder for the files; it is made if need be
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

#[derive(Clone, Copy, ValueEnum)]
enum What {
    /// csdctl.1, and a page for each subcommand
    Man,
    /// csdctl.bash, _csdctl for zsh, and csdctl.fish
    Completions,
}

pub fn run(Arguments { what, out }: &Arguments, console: &mut Console) {
    let written = fs::create_dir_all(out).and_then(|()| match what {
        What::Man => clap_mangen::generate_to(Command::command(), out),
        What::Completions => completions(out),
    });
    if let Err(cause) = written {
        console.fail(format_args!("{}: cannot write: {cause}", out.display()));
    }
}

fn completions(out: &Path) -> io::Result<()> {
    for shell in [Shell::Bash, Shell::Zsh, Shell::Fish] {
        // Given a file, the generator would panic if a write failed.
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut Command::command(), "csdctl", &mut script);
        fs::write(out.join(shell.file_name("csdctl")), script)?;
    }
    Ok(())
}

// SPDX-License-Identifier: MIT OR Apache-2.0
//! `csdctl generate`: the files that are installed with it, from what is built into it.

use std::path::{Path, PathBuf};
use std::{fs, io};

use clap::{Args, CommandFactory, ValueEnum};
use clap_complete::{Generator, Shell};
use nvme_csd::ebpf::shipped;

use crate::args::Invocation;
use crate::console::Console;
use crate::csdzip;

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
    /// csdctl.1, a page for each subcommand, and csdzip.1
    Man,
    /// csdctl.bash, _csdctl for zsh, and csdctl.fish
    Completions,
    /// The header for eBPF programs, and the shipped programs with their sources
    Programs,
}

pub fn run(Arguments { what, out }: &Arguments, console: &mut Console) {
    let written = fs::create_dir_all(out).and_then(|()| match what {
        What::Man => [Invocation::command(), csdzip::command()]
            .into_iter()
            .try_for_each(|it| clap_mangen::generate_to(it, out)),
        What::Completions => completions(out),
        What::Programs => programs(out),
    });
    if let Err(cause) = written {
        console.fail(format_args!("{}: cannot write: {cause}", out.display()));
    }
}

fn completions(out: &Path) -> io::Result<()> {
    for shell in [Shell::Bash, Shell::Zsh, Shell::Fish] {
        // Given a file, the generator would panic if a write failed.
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut Invocation::command(), "csdctl", &mut script);
        fs::write(out.join(shell.file_name("csdctl")), script)?;
    }
    Ok(())
}

fn programs(out: &Path) -> io::Result<()> {
    for program in shipped::PROGRAMS {
        let stem = out.join(program.name);
        fs::write(stem.with_extension("c"), program.source)?;
        fs::write(stem.with_extension("o"), program.object)?;
    }
    fs::write(out.join(shipped::HEADER_NAME), shipped::HEADER)
}

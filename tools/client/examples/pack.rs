// SPDX-License-Identifier: MIT OR Apache-2.0
//! Compresses a file by the best path that there is, and says which that was.
//!
//! `cargo run --example pack -- SRC DST`

use std::env;
use std::process::ExitCode;

use nvme_csd::job::{self, Compression, Options};

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let [src, dst] = &*arguments else {
        eprintln!("usage: pack SRC DST");
        return ExitCode::from(2);
    };
    let mut how = Compression::default();
    how.level = 9;
    match job::compress(src, dst, &how, &Options::default()) {
        Ok(report) => {
            println!("{} bytes by the {} path", report.bytes_out, report.path());
            if let Some(reason) = report.reason {
                println!("because {reason}");
            }
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("pack: {error}");
            ExitCode::FAILURE
        }
    }
}

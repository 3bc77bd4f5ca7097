// SPDX-License-Identifier: MIT OR Apache-2.0
//! `csdctl hash`.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use nvme_csd::job::{self, Algorithm};

use crate::args::Common;
use crate::console::Console;
use crate::pairs::endpoint;
use crate::report;

#[derive(Args)]
pub struct Arguments {
    /// The hash function
    #[arg(long, value_enum, default_value_t = Algo::Sha256)]
    algo: Algo,
    #[command(flatten)]
    snapshot: crate::args::Snapshot,
    #[command(flatten)]
    common: Common,
    /// The files to hash; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Algo {
    Sha256,
    Crc32c,
}

pub fn run(arguments: &Arguments, console: &mut Console) {
    let (algorithm, algo) = match arguments.algo {
        Algo::Sha256 => (Algorithm::Sha256, "sha256"),
        Algo::Crc32c => (Algorithm::Crc32c, "crc32c"),
    };
    let mut options = arguments.common.options(false);
    options.snapshot = arguments.snapshot.is_wanted();
    console.show_progress(arguments.files.iter().map(PathBuf::as_path), &options);
    for file in &arguments.files {
        match job::hash(endpoint(file), algorithm, &options) {
            Ok((digest, report)) => {
                report::finished(file, &report, console);
                let digest: String = digest.iter().map(|byte| format!("{byte:02x}")).collect();
                if arguments.common.json {
                    let mut object = report::to_json(file, &report);
                    (object["algo"], object["digest"]) = (algo.into(), digest.into());
                    console.print(object);
                } else {
                    console.print_bytes(&line(&digest, file));
                }
            }
            Err(error) => report::failed(&error, console),
        }
    }
}

/// In coreutils' format, a line that starts with a backslash has escapes in its name.
fn line(digest: &str, file: &Path) -> Vec<u8> {
    let name = file.as_os_str().as_bytes();
    let escaped = name.iter().flat_map(|byte| match byte {
        b'\\' => br"\\",
        b'\n' => br"\n",
        b'\r' => br"\r",
        _ => std::slice::from_ref(byte),
    });
    let escaped: Vec<_> = escaped.copied().collect();
    let mark = if escaped == name { "" } else { r"\" };
    [format!("{mark}{digest}  ").into_bytes(), escaped].concat()
}

// SPDX-License-Identifier: MIT OR Apache-2.0
//! The options of `csdctl compress`.

use clap::{Args, ValueEnum};
use nvme_csd::job::{Compression, Format, Task};

#[derive(Args)]
pub struct How {
    /// What to write
    #[arg(long, value_enum, default_value_t = FormatName::Gzip)]
    format: FormatName,
    /// 1 is the fastest. gzip goes to 9 and defaults to 6, zstd goes to 19 and defaults to 3
    #[arg(short, long)]
    level: Option<u8>,
    /// Do not check each compressed chunk before it is stored
    #[arg(long)]
    no_verify: bool,
    /// Store chunks that look random, without trying to compress them
    #[arg(long)]
    skip_incompressible: bool,
    /// Decompress instead; tar -I adds this to read an archive
    #[arg(short, long)]
    decompress: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum FormatName {
    Gzip,
    Zstd,
    Lz4,
}

impl How {
    pub fn task(&self) -> Result<Task, String> {
        if self.decompress {
            return Ok(Task::Decompress);
        }
        let mut how = Compression::new(match self.format {
            FormatName::Gzip => Format::Gzip,
            FormatName::Zstd => Format::Zstd,
            FormatName::Lz4 => Format::Lz4,
        });
        (how.level, how.verify) = (self.level.unwrap_or(how.level), !self.no_verify);
        how.skip_incompressible = self.skip_incompressible;
        let Compression { format, level, .. } = how;
        if !format.levels().contains(&level) {
            let most = *format.levels().end();
            return Err(format!("{format} has no level {level}; choose 1 to {most}"));
        }
        Ok(Task::Compress(how))
    }
}

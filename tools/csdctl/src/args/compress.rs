// SPDX-License-Identifier: MIT OR Apache-2.0
//! The options of `csdctl compress`.

use clap::{Args, ValueEnum};
use nvme_csd::job::{Compression, Format, Task};

use crate::args;

#[derive(Args)]
pub struct How {
    /// What to write
    #[arg(long, value_enum, default_value_t = FormatName::Gzip)]
    format: FormatName,
    /// 1 is the fastest. gzip goes to 9 and defaults to 6, zstd goes to 19 and defaults to 3, lz4 goes to 9 and defaults to 1
    #[arg(short, long)]
    level: Option<u8>,
    /// Do not check each compressed chunk before it is stored
    #[arg(long)]
    no_verify: bool,
    /// Store chunks that look random, without trying to compress them
    #[arg(long)]
    skip_incompressible: bool,
    /// Write gzip as one member with no extra field, which every reader takes
    #[arg(long, conflicts_with = "no_verify")]
    single_member: bool,
    /// The most input in each member: a power of two from 4K to 4M [default: 4M]
    #[arg(long, value_name = "SIZE", value_parser = args::bytes, conflicts_with = "single_member")]
    member_size: Option<u64>,
    /// End zstd with the standard seek table, so that other readers can find any offset
    #[arg(long)]
    seekable: bool,
    /// Decompress instead; tar -I adds this to read an archive
    #[arg(short, long)]
    pub decompress: bool,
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
        (how.single_member, how.seekable) = (self.single_member, self.seekable);
        how.member_bytes = self.member_size.map_or(how.member_bytes, |it| it as usize);
        check(&how).map(|()| Task::Compress(how))
    }
}

/// Says what is wrong with settings, for a message on wrong usage.
pub fn check(how: &Compression) -> Result<(), String> {
    let Compression { format, level, .. } = how;
    if !format.levels().contains(level) {
        let most = *format.levels().end();
        return Err(format!("{format} has no level {level}; choose 1 to {most}"));
    }
    how.conflict().map_or(Ok(()), Err)
}

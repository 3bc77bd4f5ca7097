// SPDX-License-Identifier: MIT OR Apache-2.0
//! The progress bar.

use std::fs::{self, File, FileType};
use std::io::{self, IsTerminal, Seek, SeekFrom};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::thread;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use nvme_csd::job::Progress;

use crate::pairs::{DASH, is_kind};

const TEMPLATE: &str = "{wide_bar} {percent:>3}% of {total_bytes}, {bytes_per_sec}, {eta} left";
const PERIOD: Duration = Duration::from_millis(100);

/// A bar on standard error that follows `progress` through these sources. There is none unless
/// that is a terminal and the process is in no pipeline.
pub fn start<'a>(
    sources: impl Iterator<Item = &'a Path>,
    progress: &Progress,
) -> Option<ProgressBar> {
    if !io::stderr().is_terminal() || is_kind(io::stdout(), FileType::is_fifo) {
        return None;
    }
    let total = sources.map(|src| (src != DASH).then(|| size(src).unwrap_or(0)));
    let bar = ProgressBar::new(total.sum::<Option<u64>>()?)
        .with_style(ProgressStyle::with_template(TEMPLATE).ok()?);
    bar.tick();
    let (weak, progress) = (bar.downgrade(), progress.clone());
    let follow = move || {
        while weak
            .upgrade()
            .map(|bar| bar.set_position(progress.bytes()))
            .is_some()
        {
            thread::sleep(PERIOD);
        }
    };
    thread::Builder::new().spawn(follow).ok()?;
    Some(bar)
}

fn size(src: &Path) -> io::Result<u64> {
    let metadata = fs::metadata(src)?;
    if metadata.file_type().is_block_device() {
        return File::open(src)?.seek(SeekFrom::End(0));
    }
    Ok(metadata.len())
}

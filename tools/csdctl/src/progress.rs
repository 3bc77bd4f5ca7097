// SPDX-License-Identifier: MIT OR Apache-2.0
//! The progress bar.

use std::fs::{self, File, FileType};
use std::io::{self, IsTerminal, Seek, SeekFrom};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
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
    let total = sources.map(|src| (!is_stream(src)).then(|| size(src).unwrap_or(0)));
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

/// Adds the sizes of these sources to a bar's total, in the background.
pub fn extend(bar: &ProgressBar, mut sources: impl Iterator<Item = PathBuf> + Send + 'static) {
    let weak = bar.downgrade();
    let add = move |src: PathBuf| {
        weak.upgrade()
            .map(|bar| bar.inc_length(size(&src).unwrap_or(0)))
    };
    let _ = thread::Builder::new().spawn(move || sources.try_for_each(add));
}

/// Whether a source has no size before it is read.
fn is_stream(src: &Path) -> bool {
    let kind = fs::metadata(src).map(|metadata| metadata.file_type());
    src == DASH || kind.is_ok_and(|kind| kind.is_fifo() || kind.is_char_device())
}

fn size(src: &Path) -> io::Result<u64> {
    let metadata = fs::metadata(src)?;
    if metadata.file_type().is_block_device() {
        return File::open(src)?.seek(SeekFrom::End(0));
    }
    Ok(metadata.len())
}

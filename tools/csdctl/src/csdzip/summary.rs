// SPDX-License-Identifier: MIT OR Apache-2.0
//! The figures of `-v` and `-l`, in gzip's layout, since scripts parse it.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nvme_csd::job::Report;
use nvme_csd_programs::member::TRAILER_BYTES;

use super::args::Flags;
use crate::console::Console;
use crate::sys;

const MONTHS: [&str; 12] = [
    "Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec",
];
const VERBOSE_HEADING: &str = "method  crc     date  time  ";

#[derive(Clone, Copy, Default)]
pub struct Sizes {
    packed: u64,
    plain: u64,
    /// The header and the trailer, which the ratio leaves out.
    framing: u64,
}

impl Sizes {
    pub fn of(report: &Report, header_bytes: usize, flags: &Flags) -> Self {
        let (packed, plain) = match flags.decompress {
            true => (report.bytes_in, report.bytes_out),
            false => (report.bytes_out, report.bytes_in),
        };
        Self {
            packed,
            plain,
            framing: (header_bytes + TRAILER_BYTES) as u64,
        }
    }

    /// How much compressing saves.
    pub fn ratio(self) -> String {
        let saved = self.plain as f64 - (self.packed as f64 - self.framing as f64);
        let percent = if self.plain == 0 {
            0.0
        } else {
            100.0 * saved / self.plain as f64
        };
        format!("{percent:5.1}%")
    }

    fn columns(self) -> String {
        format!("{:19} {:19} {}", self.packed, self.plain, self.ratio())
    }
}

/// The table of `-l`.
#[derive(Default)]
pub struct Listing {
    /// From the first row on. As in gzip, its framing is that of the last file alone.
    total: Option<Sizes>,
}

impl Listing {
    /// With `-v`, a row has the content's CRC-32 and its time.
    pub fn row(
        &mut self,
        sizes: Sizes,
        name: &Path,
        verbose: Option<(u32, i64)>,
        console: &mut Console,
    ) {
        if self.total.is_none() && !console.is_quiet() {
            let more = verbose.map_or("", |_| VERBOSE_HEADING);
            console.print(format_args!(
                "{more}{:>19} {:>19}  ratio uncompressed_name",
                "compressed", "uncompressed"
            ));
        }
        let before = self.total.unwrap_or_default();
        self.total = Some(Sizes {
            packed: before.packed + sizes.packed,
            plain: before.plain + sizes.plain,
            ..sizes
        });
        let more = verbose.map(|(crc, time)| format!("defla {crc:08x} {} ", date(time)));
        let figures = format!("{}{} ", more.unwrap_or_default(), sizes.columns());
        console.print_bytes(&[figures.as_bytes(), name.as_os_str().as_bytes()].concat());
    }

    pub fn totals(&self, flags: &Flags, console: &mut Console) {
        let is_wanted = flags.files.len() > 1 && !flags.quiet;
        if let Some(total) = self.total.filter(|total| is_wanted && total.plain > 0) {
            let indent = usize::from(flags.verbose) * VERBOSE_HEADING.len();
            console.print(format_args!("{:indent$}{} (totals)", "", total.columns()));
        }
    }
}

fn date(seconds: i64) -> String {
    sys::local_time(seconds).map_or("??? ?? ??:??".into(), |time| {
        let month = MONTHS[time.tm_mon as usize];
        format!(
            "{month}{:3} {:02}:{:02}",
            time.tm_mday, time.tm_hour, time.tm_min
        )
    })
}

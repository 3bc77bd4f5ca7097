// SPDX-License-Identifier: MIT OR Apache-2.0
//! Decompressing a file: members that record their sizes in parallel, and any rest as a stream.

mod members;
mod stream;

use std::path::Path;

use nvme_csd_programs::{CRC32, INFLATE};
use stream::Stream;

use super::destination::Content;
use super::{Error, Options, Reason, Report, pair};

/// A point between two gzip members.
#[derive(Clone, Copy)]
struct Boundary {
    /// Its offset in the source.
    packed: u64,
    /// Its offset in the destination.
    plain: u64,
    /// Whether the source is cut off if no member starts here.
    member_due: bool,
}

/// Decompresses the gzip file `src`, whoever made it, to `dst`.
///
/// What [`compress`](super::compress) wrote is decoded in parallel, on the device. From the first
/// member of any other kind, the rest takes the `cpu` path.
pub fn decompress(
    src: impl AsRef<Path>,
    dst: impl AsRef<Path>,
    options: &Options,
) -> Result<Report, Error> {
    let names = [src.as_ref(), dst.as_ref()];
    let writes = Content::Plain;
    let programs = &[&INFLATE, &CRC32];
    pair::run(names, writes, programs, options, |lanes, source, to| {
        let reached = members::decode(lanes, source, to)?;
        if reached.packed == source.size() && !reached.member_due {
            return Ok(reached.plain);
        }
        // A bad member ends up here too, and the stream finds out what is wrong with it.
        let mut rest = Stream::new(source, reached);
        let offset = reached.packed;
        if let Err(ruled_out) = lanes.settle_for(Reason::Foreign { offset }) {
            // Damage is the truer cause, where there is any.
            rest.try_out(members::MAX_PLAIN_BYTES + members::MAX_PACKED_BYTES)?;
            return Err(ruled_out);
        }
        // Lanes may have stored beyond this point, going by a header that was false.
        to.truncate(reached.plain)?;
        let mut position = reached.plain;
        while let Some(piece) = rest.next_piece()? {
            to.write(position, piece)?;
            position += piece.len() as u64;
        }
        Ok(position)
    })
}

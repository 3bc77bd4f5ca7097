// SPDX-License-Identifier: MIT OR Apache-2.0
//! Copying a file: one load and one store for each chunk.

use std::path::Path;

use super::destination::Content;
use super::engine::{Region, Step};
use super::{Error, Options, Report, pair};

const CHUNK_BYTES: u64 = 4 << 20;

/// Copies the regular file `src` to `dst`.
pub fn copy(
    src: impl AsRef<Path>,
    dst: impl AsRef<Path>,
    options: &Options,
) -> Result<Report, Error> {
    let names = [src.as_ref(), dst.as_ref()];
    pair::run(names, Content::Any, &[], options, |lanes, source, to| {
        let size = source.size();
        to.reserve(size)?;
        let buffers = [size.min(CHUNK_BYTES) as usize];
        lanes.for_each(&buffers, size.div_ceil(CHUNK_BYTES), |engine, chunk| {
            let position = chunk * CHUNK_BYTES;
            let data = Region::start_of(0, (size - position).min(CHUNK_BYTES) as usize);
            let load = Step::Load {
                file: &source.file,
                position,
                to: data,
            };
            let store = Step::Store {
                from: data,
                file: to,
                position,
            };
            engine.run(&[load, store]).map(drop)
        })?;
        Ok(size)
    })
}

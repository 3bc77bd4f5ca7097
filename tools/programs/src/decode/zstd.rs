// SPDX-License-Identifier: MIT OR Apache-2.0
//! Zstd frames, through the reference library.

use zstd_safe::{DCtx, DParameter, InBuffer, OutBuffer};

use super::{Advance, BAD_CHECKSUM, DICTIONARY, INVALID, NO_MEMORY, Refusal};

/// The windows that the library can be limited to.
const MIN_WINDOW_BYTES: u64 = 1 << 10;
const MAX_WINDOW_BYTES: u64 = if usize::BITS > 32 { 2 << 30 } else { 1 << 30 };

#[derive(Default)]
pub(super) struct Frames<'prefix> {
    /// Made by the first step, which can say that there is no memory for it.
    context: Option<DCtx<'prefix>>,
    /// Without it, the library's own limit of 128 MiB bounds the memory.
    max_window_bytes: Option<u64>,
    is_streaming: bool,
}

impl<'prefix> Frames<'prefix> {
    pub(super) fn streaming(max_window_bytes: Option<u64>) -> Self {
        Self {
            context: None,
            max_window_bytes,
            is_streaming: true,
        }
    }

    pub(super) fn step(&mut self, input: &[u8], output: &mut [u8]) -> Result<Advance, Refusal> {
        if !self.is_streaming {
            return self.call(input, output);
        }
        // A call that fails does not say what it wrote. So none both reads and writes.
        match self.call(&[], output)? {
            advance if advance.is_stuck() => self.call(input, &mut []),
            advance => Ok(advance),
        }
    }

    fn call(&mut self, input: &[u8], output: &mut [u8]) -> Result<Advance, Refusal> {
        let (mut input, mut output) = (InBuffer::around(input), OutBuffer::around(output));
        let wanted = self.context()?.decompress_stream(&mut output, &mut input);
        let wanted = wanted.map_err(|code| match zstd_safe::get_error_name(code) {
            name if name.contains("too much memory") => self.window_too_large(),
            name if name.contains("not enough memory") => NO_MEMORY,
            name if name.contains("Dictionary") => DICTIONARY,
            name if name.contains("checksum") => BAD_CHECKSUM,
            _ => INVALID,
        })?;
        Ok(Advance {
            read: input.pos(),
            written: output.pos(),
            ended: wanted == 0,
        })
    }

    fn context(&mut self) -> Result<&mut DCtx<'prefix>, Refusal> {
        if self.context.is_none() {
            self.context = DCtx::try_create();
            if let Some((context, bytes)) = self.context.as_mut().zip(self.max_window_bytes) {
                let bytes = bytes.clamp(MIN_WINDOW_BYTES, MAX_WINDOW_BYTES);
                let limit = DParameter::WindowLogMax(bytes.next_power_of_two().ilog2());
                context.set_parameter(limit).or(Err(NO_MEMORY))?;
            }
        }
        self.context.as_mut().ok_or(NO_MEMORY)
    }

    fn window_too_large(&self) -> Refusal {
        Refusal::Unsupported(match self.max_window_bytes {
            None => {
                "it needs a window of more than 128 MiB; if you trust it, allow up to 2G with \
                 --memory"
            }
            Some(MAX_WINDOW_BYTES..) => "it needs a larger window than the decoder supports",
            Some(_) => "it needs a larger window than --memory allows",
        })
    }
}

/// Calls `test` with a decoder that has zeros before its first frame, as far back as an offset can
/// reach or memory allows. They are never written, so they take only address space.
pub(super) fn with_prefix(
    max_window_bytes: Option<u64>,
    test: impl FnOnce(&mut Frames<'_>) -> bool,
) -> bool {
    let mut lengths = (0..4).map(|n| MAX_WINDOW_BYTES as usize >> (4 * n));
    let fitting = lengths.find(|&bytes| super::can_allocate(bytes));
    let zeros = vec![0; fitting.unwrap_or(0)];
    let mut frames = Frames::streaming(max_window_bytes);
    let context = frames.context();
    context.is_ok_and(|context| context.ref_prefix(&zeros).is_ok()) && test(&mut frames)
}

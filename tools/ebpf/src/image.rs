// SPDX-License-Identifier: MIT OR Apache-2.0
//! A program as a device receives it.

use crate::code::Code;
use crate::{Helper, MAX_BUDGET, MAX_DATA_BYTES, MAX_IMAGE_BYTES, Refusal};

const MAGIC: [u8; 8] = *b"\x7fCSDBPF\0";
const VERSION: u16 = 1;
const HEADER_BYTES: usize = 32;

/// Instructions and read-only data, which need no relocation. Every `Image` has been validated.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    pub(crate) code: Vec<u8>,
    pub(crate) data: Vec<u8>,
    pub(crate) entry: usize,
    pub(crate) budget: u64,
    pub(crate) read_only: u8,
}

impl Image {
    /// Makes an image from raw instructions. Execution starts at the first.
    pub fn from_code(code: &[u8]) -> Result<Self, Refusal> {
        Self::new(code, &[], 0)
    }

    /// Makes an image that starts at the instruction with the index `entry`, and has `data` at
    /// [`DATA_ADDRESS`](crate::DATA_ADDRESS). The image has the largest budget, and may write to
    /// every range.
    pub fn new(code: &[u8], data: &[u8], entry: usize) -> Result<Self, Refusal> {
        if data.len() > MAX_DATA_BYTES {
            return Err(Refusal::TooMuchData(data.len()));
        }
        Code::new(code, entry)?;
        Ok(Self {
            code: code.to_vec(),
            data: data.to_vec(),
            entry,
            budget: MAX_BUDGET,
            read_only: 0,
        })
    }

    /// Sets the most instructions that one run may take.
    pub fn with_budget(self, budget: u64) -> Result<Self, Refusal> {
        match budget {
            1..=MAX_BUDGET => Ok(Self { budget, ..self }),
            _ => Err(Refusal::Budget(budget)),
        }
    }

    /// Forbids writes to some ranges: bit 0 stands for range 1.
    pub fn with_read_only(self, read_only: u8) -> Self {
        Self { read_only, ..self }
    }

    /// Whether any path from its entry calls `helper`.
    pub fn may_call(&self, helper: Helper) -> bool {
        Code::new(&self.code, self.entry).is_ok_and(|code| code.reaches(helper))
    }

    /// Parses what [`Self::to_bytes`] wrote. Trailing zeros are allowed.
    pub fn parse(bytes: &[u8]) -> Result<Self, Refusal> {
        let cut_off = || Refusal::Malformed("it is cut off");
        let (header, body) = bytes.split_at_checked(HEADER_BYTES).ok_or_else(cut_off)?;
        let field = |offset: usize, size: usize| {
            let bytes = header[offset..][..size].iter().rev();
            bytes.fold(0, |value, &byte| value << 8 | u64::from(byte))
        };
        if !header.starts_with(&MAGIC) {
            return Err(Refusal::Malformed("it lacks the magic number"));
        }
        if field(8, 2) != VERSION.into() {
            return Err(Refusal::Version(field(8, 2) as u16));
        }
        if field(11, 1) != 0 {
            return Err(Refusal::Malformed("a reserved field is not zero"));
        }
        let code_bytes = field(16, 4) as usize;
        let (code, rest) = body.split_at_checked(code_bytes).ok_or_else(cut_off)?;
        let data_bytes = field(20, 4) as usize;
        let (data, padding) = rest.split_at_checked(data_bytes).ok_or_else(cut_off)?;
        let image = Self::new(code, data, field(12, 4) as usize)?;
        if bytes.len() > MAX_IMAGE_BYTES || padding.iter().any(|&byte| byte != 0) {
            return Err(Refusal::Malformed("it goes on past its end"));
        }
        let image = image.with_read_only(field(10, 1) as u8);
        image.with_budget(field(24, 8))
    }

    /// The bytes that Load Program sends. Their length is a multiple of 8.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = [
            &MAGIC[..],
            &VERSION.to_le_bytes(),
            &[self.read_only, 0],
            &(self.entry as u32).to_le_bytes(),
            &(self.code.len() as u32).to_le_bytes(),
            &(self.data.len() as u32).to_le_bytes(),
            &self.budget.to_le_bytes(),
            &self.code,
            &self.data,
        ]
        .concat();
        bytes.resize(bytes.len().next_multiple_of(8), 0);
        bytes
    }
}

// SPDX-License-Identifier: MIT OR Apache-2.0
//! The host's side of a program: linking what `clang -target bpf -c` wrote.

mod link;

use std::ops::Range;

use crate::Refusal;

/// The code and read-only data of one ELF object, after relocation. An [`Image`](crate::Image) is
/// made from these and an entry point.
#[derive(Clone, Debug, Default)]
pub struct Object {
    code: Vec<u8>,
    data: Vec<u8>,
    /// The functions. Each spans a range of instructions in `code`.
    functions: Vec<Symbol>,
    /// The constants. Each spans a range of bytes in `data`.
    constants: Vec<Symbol>,
}

#[derive(Clone, Debug)]
struct Symbol {
    name: String,
    span: Range<usize>,
    is_global: bool,
}

impl Object {
    /// The longest file that [`Self::parse`] takes, debugging information included.
    pub const MAX_BYTES: usize = 8 << 20;

    /// Links a relocatable ELF file. Its instructions are validated only once they are in an image.
    pub fn parse(file: &[u8]) -> Result<Self, Refusal> {
        link::link(file).map_err(|link::Problem(why)| Refusal::Object(why))
    }

    /// Its executable sections, in their order.
    pub fn code(&self) -> &[u8] {
        &self.code
    }

    /// Its read-only sections.
    pub fn data(&self) -> &[u8] {
        &self.data
    }

    /// The index of a function's first instruction.
    pub fn function(&self, name: &str) -> Option<usize> {
        let function = self.functions.iter().find(|symbol| symbol.name == name)?;
        Some(function.span.start)
    }

    /// The name of the function that holds an instruction.
    pub fn function_at(&self, instruction: usize) -> Option<&str> {
        let mut functions = self.functions.iter();
        let function = functions.find(|symbol| symbol.span.contains(&instruction))?;
        Some(&function.name)
    }

    /// The names of its functions and constants that are not `static`.
    pub fn globals(&self) -> impl Iterator<Item = &str> {
        let symbols = self.functions.iter().chain(&self.constants);
        symbols
            .filter(|symbol| symbol.is_global)
            .map(|symbol| &*symbol.name)
    }

    /// The value of a constant.
    pub fn constant(&self, name: &str) -> Option<&[u8]> {
        let constant = self.constants.iter().find(|symbol| symbol.name == name)?;
        self.data.get(constant.span.clone())
    }
}

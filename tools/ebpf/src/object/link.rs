// SPDX-License-Identifier: MIT OR Apache-2.0
//! Laying out an object's sections, and applying the relocations that LLVM's BPF target emits.

use object::read::elf::{ElfFile64, ElfSection64, ElfSymbol64};
use object::{
    Architecture, LittleEndian, Object as _, ObjectKind, ObjectSection, ObjectSymbol,
    RelocationFlags, RelocationTarget, SectionKind, SymbolKind,
};

use super::{Object, Symbol};
use crate::{DATA_ADDRESS, Helper, Instruction, MAX_DATA_BYTES, MAX_INSTRUCTIONS, Refusal};

// These limits bound the time that linking takes, even if a file's tables overlap.
const MAX_SECTIONS: usize = 1024;
const MAX_RELOCATIONS: usize = MAX_INSTRUCTIONS + MAX_DATA_BYTES / 8;
const MAX_NAME_BYTES: usize = 1 << 20;
const MAX_ALIGNMENT: u64 = 4096;

const R_BPF_64_64: u32 = 1;
const R_BPF_64_ABS64: u32 = 2;
const R_BPF_64_32: u32 = 10;
const CALL: u8 = 0x85;
const CONSTANT: u8 = 0x18;
const HOW: &str = "build it with: clang -O2 -target bpf -c";

type File<'a> = ElfFile64<'a, LittleEndian>;
type Section<'a, 'file> = ElfSection64<'a, 'file, LittleEndian>;
type ElfSymbol<'a, 'file> = ElfSymbol64<'a, 'file, LittleEndian>;

/// An error message, worded to follow the file's name.
pub(super) struct Problem(pub(super) String);

/// An offset into the linked code or data.
#[derive(Clone, Copy)]
enum Place {
    Code(usize),
    Data(usize),
}

struct Linker<'a> {
    file: &'a File<'a>,
    /// Where each section was placed, by section index; `None` if a program cannot use it.
    places: Vec<Option<Place>>,
    linked: Object,
}

pub(super) fn link(bytes: &[u8]) -> Result<Object, Problem> {
    let file = &open(bytes)?;
    let mut linker = Linker {
        file,
        places: vec![None; MAX_SECTIONS + 1],
        linked: Object::default(),
    };
    for section in file.sections() {
        linker.places[section.index().0] = linker.place(&section)?;
    }
    linker.name_things()?;
    let mut allowance = 0..MAX_RELOCATIONS;
    for section in file.sections() {
        let Some(start) = linker.places[section.index().0] else {
            continue;
        };
        // Fail on a truncated relocation table, which the iterator below would silently skip.
        section.elf_linked_rel()?;
        for (offset, relocation) in section.relocations() {
            allowance.next().ok_or(damaged("too many relocations"))?;
            let (RelocationFlags::Elf { r_type }, RelocationTarget::Symbol(symbol), true) = (
                relocation.flags(),
                relocation.target(),
                offset < section.size() && relocation.has_implicit_addend(),
            ) else {
                return Err(damaged("a relocation is invalid"));
            };
            linker.relocate(start.plus(offset), r_type.0, &file.symbol_by_index(symbol)?)?;
        }
    }
    Ok(linker.linked)
}

fn open(bytes: &[u8]) -> Result<File<'_>, Problem> {
    let refuse = |what: &str| Err(Problem(format!("{what}; {HOW}")));
    match bytes {
        _ if bytes.len() > Object::MAX_BYTES => {
            let most = Object::MAX_BYTES >> 20;
            return refuse(&format!("is larger than the {most} MiB of any program"));
        }
        [0x7f, b'E', b'L', b'F', 1, ..] => return refuse("is a 32-bit object, not one for eBPF"),
        [0x7f, b'E', b'L', b'F', _, 2, ..] => {
            return Err(Problem("is big-endian; build it with -target bpfel".into()));
        }
        [0x7f, b'E', b'L', b'F', ..] => {}
        _ => return refuse("is not an ELF object"),
    }
    let file = File::parse(bytes)?;
    match (file.architecture(), file.kind()) {
        _ if file.sections().count() > MAX_SECTIONS => Err(damaged("too many sections")),
        (Architecture::Bpf, ObjectKind::Relocatable) => Ok(file),
        (Architecture::Bpf, _) => refuse("is not a relocatable object"),
        (Architecture::X86_64, _) => refuse("is an object for x86-64, not for eBPF"),
        (other, _) => refuse(&format!("is an object for {other:?}, not for eBPF")),
    }
}

impl Linker<'_> {
    fn place(&mut self, section: &Section<'_, '_>) -> Result<Option<Place>, Problem> {
        let Object { code, data, .. } = &mut self.linked;
        match section.kind() {
            SectionKind::Text => {
                let (start, bytes) = (code.len(), section.data()?);
                let (instructions, []) = bytes.as_chunks::<{ Instruction::BYTES }>() else {
                    return Err(Refusal::CodeLength(bytes.len()).into());
                };
                let count = start / Instruction::BYTES + instructions.len();
                if count > MAX_INSTRUCTIONS {
                    return Err(Refusal::TooMuchCode(count).into());
                }
                code.extend(bytes);
                Ok(Some(Place::Code(start)))
            }
            SectionKind::ReadOnlyData | SectionKind::ReadOnlyString
                if section.name_bytes()? != b".eh_frame" =>
            {
                let alignment = section.align().clamp(1, MAX_ALIGNMENT) as usize;
                let (start, bytes) = (data.len().next_multiple_of(alignment), section.data()?);
                if start + bytes.len() > MAX_DATA_BYTES {
                    return Err(Refusal::TooMuchData(start + bytes.len()).into());
                }
                data.resize(start, 0);
                data.extend(bytes);
                Ok(Some(Place::Data(start)))
            }
            _ => Ok(None),
        }
    }

    fn name_things(&mut self) -> Result<(), Problem> {
        let mut name_bytes = 0;
        for symbol in self.file.symbols() {
            let size = symbol.size().min(u32::MAX.into()) as usize;
            let (list, start, size) = match (symbol.kind(), self.place_of(&symbol)) {
                (SymbolKind::Text, Some(Place::Code(at))) => {
                    (&mut self.linked.functions, at / 8, size / 8)
                }
                (SymbolKind::Data, Some(Place::Data(at))) => (&mut self.linked.constants, at, size),
                _ => continue,
            };
            let (name, span) = (name_of(&symbol)?, start..start.saturating_add(size));
            name_bytes += name.len();
            if name_bytes > MAX_NAME_BYTES {
                return Err(damaged("its names are too long"));
            }
            let is_global = symbol.is_global();
            list.push(Symbol {
                name,
                span,
                is_global,
            });
        }
        Ok(())
    }

    fn place_of(&self, symbol: &ElfSymbol<'_, '_>) -> Option<Place> {
        let start = (*self.places.get(symbol.section_index()?.0)?)?;
        Some(start.plus(symbol.address()))
    }

    fn relocate(&mut self, at: Place, kind: u32, to: &ElfSymbol<'_, '_>) -> Result<(), Problem> {
        match (kind, at, self.place_of(to)) {
            (R_BPF_64_32, Place::Code(at), Some(Place::Code(target))) => {
                // The call's offset is relative to the symbol. Make it relative to the call.
                let distance = (target / 8) as i64 - (at / 8) as i64;
                self.patch(at, CALL, |call| {
                    call.imm = call.imm.wrapping_add(distance as i32);
                })
            }
            (R_BPF_64_32, Place::Code(at), None) => {
                // clang emits these calls even if the source has none.
                let helper = match to.name_bytes()? {
                    b"memcpy" | b"memmove" => Helper::Move,
                    b"memset" => Helper::Set,
                    b"memcmp" | b"bcmp" => Helper::Compare,
                    _ => return Err(self.unusable(to)?),
                };
                self.patch(at, CALL, |call| (call.src, call.imm) = (0, helper as i32))
            }
            (R_BPF_64_64, Place::Code(at), Some(Place::Data(target))) => {
                let mut address = DATA_ADDRESS + target as u64;
                self.patch(at, CONSTANT, |low| {
                    address = address.wrapping_add_signed(low.imm.into());
                    low.imm = address as i32;
                })?;
                self.patch(at + 8, 0, |high| high.imm = (address >> 32) as i32)
            }
            (R_BPF_64_ABS64, Place::Data(at), Some(Place::Data(target))) => {
                let word = self
                    .linked
                    .data
                    .get_mut(at..)
                    .and_then(<[u8]>::first_chunk_mut);
                let word = word.ok_or(damaged("a relocation is cut off"))?;
                let address = DATA_ADDRESS + target as u64;
                *word = address
                    .wrapping_add(u64::from_le_bytes(*word))
                    .to_le_bytes();
                Ok(())
            }
            (R_BPF_64_64 | R_BPF_64_ABS64, _, Some(Place::Code(_))) => Err(Problem(
                "takes the address of code, and RFC 9669 has no call through a pointer".into(),
            )),
            (R_BPF_64_64 | R_BPF_64_ABS64, _, None) => Err(self.unusable(to)?),
            _ => Err(Problem(format!(
                "has a relocation of type {kind} that cannot be applied; {HOW}"
            ))),
        }
    }

    fn patch(
        &mut self,
        at: usize,
        opcode: u8,
        change: impl FnOnce(&mut Instruction),
    ) -> Result<(), Problem> {
        let slot = self.linked.code.as_chunks_mut().0.get_mut(at / 8);
        let slot = slot.filter(|slot| at.is_multiple_of(8) && slot[0] == opcode);
        let slot = slot.ok_or(damaged("a relocation does not suit its instruction"))?;
        let mut instruction = Instruction::from_bytes(*slot);
        change(&mut instruction);
        *slot = instruction.to_bytes();
        Ok(())
    }

    /// Explains why a program cannot refer to a symbol that is in none of the linked sections.
    fn unusable(&self, symbol: &ElfSymbol<'_, '_>) -> Result<Problem, Problem> {
        let name = match name_of(symbol)?.as_str() {
            "" => String::new(),
            name => format!(" `{name}`"),
        };
        Ok(Problem(if symbol.is_undefined() {
            format!("uses{name}, which it does not define and which is no helper")
        } else {
            format!(
                "uses a writable global variable{name}; make it const, or keep it in the state or \
                 on the heap"
            )
        }))
    }
}

impl Place {
    /// Adds `offset`, capped so that an out-of-range result stays out of range and later additions
    /// cannot overflow.
    fn plus(self, offset: u64) -> Self {
        let offset = offset.min(Object::MAX_BYTES as u64) as usize;
        match self {
            Self::Code(start) => Self::Code(start + offset),
            Self::Data(start) => Self::Data(start + offset),
        }
    }
}

/// The symbol's name, escaped so that it is safe to print on a terminal.
fn name_of(symbol: &ElfSymbol<'_, '_>) -> Result<String, Problem> {
    Ok(symbol.name_bytes()?.escape_ascii().to_string())
}

fn damaged(why: &str) -> Problem {
    Problem(format!("is cut off or damaged: {why}"))
}

impl From<object::Error> for Problem {
    fn from(error: object::Error) -> Self {
        damaged(&error.to_string())
    }
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        Self(refusal.to_string())
    }
}

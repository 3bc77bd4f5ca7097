// SPDX-License-Identifier: MIT OR Apache-2.0
//! Reading a profile, in the format of `Documentation/profiles.md`.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use nvme_csd_programs::Framing;
use serde::Deserialize;
use toml::Spanned;

use super::{Mapping, Problem, Profile, Range, Role, Term, Value};
use crate::backend::Target;

const MAX_FILE_BYTES: usize = 64 << 10;

const NAMES: [(&str, Value); 7] = [
    ("input-bytes", Value::InputBytes),
    ("output-room", Value::OutputRoom),
    ("level", Value::Level),
    ("first", Value::First),
    ("last", Value::Last),
    ("output-bytes", Value::OutputBytes),
    ("crc", Value::Crc),
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    drive: Drive,
    deflate: Option<Spanned<Table>>,
    inflate: Option<Spanned<Table>>,
    crc32: Option<Spanned<Table>>,
    crc32c: Option<Spanned<Table>>,
    sha256: Option<Spanned<Table>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Drive {
    model: String,
    firmware: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    index: Option<Spanned<u16>>,
    id: Option<Spanned<Expression>>,
    framing: Option<Spanned<Stream>>,
    ranges: Spanned<Vec<Range>>,
    cparam1: Option<Spanned<Expression>>,
    cparam2: Option<Spanned<Expression>>,
    result: Option<Spanned<Expression>>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Stream {
    Raw,
    Zlib,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "expected a number that is not negative, or a string"
)]
enum Expression {
    Number(u64),
    Text(String),
}

/// A profile's text, which turns offsets into lines.
struct Text<'a> {
    file: &'a Path,
    bytes: &'a [u8],
}

pub(super) fn read(file: &Path) -> Result<Profile, Problem> {
    let mut bytes = Vec::new();
    let read = |opened: File| {
        opened
            .take(MAX_FILE_BYTES as u64 + 1)
            .read_to_end(&mut bytes)
    };
    let outcome = File::open(file).and_then(read);
    outcome.map_err(|cause| Problem::unreadable(file, &cause))?;
    parse(file, &bytes)
}

pub(super) fn parse(file: &Path, bytes: &[u8]) -> Result<Profile, Problem> {
    let text = Text { file, bytes };
    if bytes.len() > MAX_FILE_BYTES {
        let why = format!("a profile has at most {MAX_FILE_BYTES} bytes");
        return Err(text.problem(MAX_FILE_BYTES, why));
    }
    let utf8 = str::from_utf8(bytes);
    let utf8 = utf8.map_err(|error| text.problem(error.valid_up_to(), "this is not UTF-8"))?;
    let document: Document = toml::from_str(utf8).map_err(|error| {
        let offset = error.span().map_or(0, |span| span.start);
        text.problem(offset, error.message())
    })?;
    let has_crc32 = document.crc32.is_some();
    let mut mappings: Vec<Mapping> = Vec::new();
    for (role, table) in [
        (Role::Deflate, document.deflate),
        (Role::Inflate, document.inflate),
        (Role::Crc32, document.crc32),
        (Role::Crc32c, document.crc32c),
        (Role::Sha256, document.sha256),
    ] {
        let Some(table) = table else { continue };
        let mapping = text.mapping(role, &table)?;
        if role.has_streams() && !has_crc32 {
            return Err(text.at(&table, "gzip needs a [crc32] table as well"));
        }
        let is_raw = |deflate: &Mapping| deflate.framing == Framing::Raw;
        if mapping.framing == Framing::Zlib && mappings.first().is_some_and(is_raw) {
            return Err(text.at(&table, "a zlib inflate cannot check a raw deflate"));
        }
        mappings.push(mapping);
    }
    if mappings.is_empty() {
        let why = "it maps no program; add [deflate], [inflate], [crc32], [crc32c] or [sha256]";
        return Err(text.problem(0, why));
    }
    Ok(Profile {
        file: file.into(),
        model: document.drive.model.trim_end().into(),
        firmware: document.drive.firmware.map(|it| it.trim_end().into()),
        mappings,
    })
}

impl Role {
    fn has_streams(self) -> bool {
        matches!(self, Self::Deflate | Self::Inflate)
    }

    /// What its parameters may be made of, besides numbers.
    fn parameters(self) -> &'static [Value] {
        match self {
            Self::Deflate => &[Value::InputBytes, Value::OutputRoom, Value::Level],
            Self::Inflate => &[Value::InputBytes, Value::OutputRoom],
            Self::Crc32 | Self::Crc32c => &[Value::InputBytes],
            Self::Sha256 => &[Value::InputBytes, Value::First, Value::Last],
        }
    }

    fn result(self) -> Option<Value> {
        match self {
            Self::Deflate | Self::Inflate => Some(Value::OutputBytes),
            Self::Crc32 | Self::Crc32c => Some(Value::Crc),
            Self::Sha256 => None,
        }
    }
}

impl Text<'_> {
    fn mapping(&self, role: Role, spanned: &Spanned<Table>) -> Result<Mapping, Problem> {
        let table = spanned.get_ref();
        let (target, span) = match (&table.index, &table.id) {
            (Some(index), None) => (Target::Index(*index.get_ref()), index.span()),
            (None, Some(id)) => match self.terms(id, &[])?[..] {
                [Term(Value::Constant(number), 0)] => (Target::Id(number), id.span()),
                _ => return Err(self.at(id, "an id is one number")),
            },
            _ => return Err(self.at(spanned, "give either `index` or `id`")),
        };
        let framing = match (&table.framing, role.has_streams()) {
            (None, true) => return Err(self.at(spanned, "missing field `framing`")),
            (Some(framing), false) => {
                return Err(self.at(framing, "only deflate and inflate have a framing"));
            }
            (framing, _) => match framing.as_ref().map(Spanned::get_ref) {
                Some(Stream::Zlib) => Framing::Zlib,
                Some(Stream::Raw) | None => Framing::Raw,
            },
        };
        let parameter = |expression: &Option<_>| match expression {
            Some(expression) => self.terms(expression, role.parameters()),
            None => Ok(Vec::new()),
        };
        let cparams = [parameter(&table.cparam1)?, parameter(&table.cparam2)?];
        let mut terms = cparams.iter().flatten();
        if !terms.any(|term| term.0 == Value::InputBytes) {
            let why =
                "`cparam1` or `cparam2` must hold \"input-bytes\", since a range is rounded up";
            return Err(self.at(spanned, why));
        }
        Ok(Mapping {
            role,
            line: self.line(span.start),
            target,
            framing,
            ranges: self.ranges(role, &table.ranges)?,
            cparams,
            result_shift: self.result_shift(role, spanned)?,
        })
    }

    fn ranges(&self, role: Role, ranges: &Spanned<Vec<Range>>) -> Result<Vec<Range>, Problem> {
        use Range::{Input, Output, State};
        let (allowed, words): (&[&[Range]], _) = match role {
            Role::Crc32 | Role::Crc32c => (&[&[Input]], r#"["input"]"#),
            Role::Deflate | Role::Inflate => (
                &[&[Input, Output], &[Output, Input]],
                r#""input" and "output", in either order"#,
            ),
            Role::Sha256 => (
                &[
                    &[Input, Output],
                    &[Output, Input],
                    &[Input, State],
                    &[State, Input],
                ],
                r#""input" and one of "output" and "state", in either order"#,
            ),
        };
        match allowed.contains(&ranges.get_ref().as_slice()) {
            true => Ok(ranges.get_ref().clone()),
            false => Err(self.at(ranges, format!("the ranges must be {words}"))),
        }
    }

    fn result_shift(&self, role: Role, table: &Spanned<Table>) -> Result<u32, Problem> {
        match (role.result(), &table.get_ref().result) {
            (None, None) => Ok(0),
            (None, Some(result)) => Err(self.at(result, "sha256 has no result")),
            (Some(_), None) => Err(self.at(table, "missing field `result`")),
            (Some(wanted), Some(result)) => match self.terms(result, &[wanted])?[..] {
                [Term(value, shift)] if value == wanted => Ok(shift),
                _ => {
                    let why = format!("the result must be {}, shifted or not", names(&[wanted]));
                    Err(self.at(result, why))
                }
            },
        }
    }

    /// Parses a number, or text such as `input-bytes | level << 32 | 0x100`.
    fn terms(&self, whole: &Spanned<Expression>, allowed: &[Value]) -> Result<Vec<Term>, Problem> {
        let text = match whole.get_ref() {
            Expression::Number(number) => return Ok(vec![Term(Value::Constant(*number), 0)]),
            Expression::Text(text) => text,
        };
        let term = |term: &str| {
            let (word, shift) = term.split_once("<<").unwrap_or((term, "0"));
            let (word, shift) = (word.trim(), shift.trim());
            let named = NAMES.iter().filter(|(_, value)| allowed.contains(value));
            let named = named.copied().find(|&(name, _)| name == word);
            let value = named.map(|(_, value)| value);
            let Some(value) = value.or(number(word).map(Value::Constant)) else {
                return Err(match allowed {
                    [] => format!("{word:?} is not a number"),
                    _ => format!("{word:?} is not a number or one of {}", names(allowed)),
                });
            };
            // The whole value has to fit in 64 bits.
            let most = match value {
                Value::Constant(number) => number.leading_zeros().min(63),
                Value::First | Value::Last => 63,
                Value::Level => 60,
                _ => 32,
            };
            match shift.parse() {
                Ok(shift) if shift <= most => Ok(Term(value, shift)),
                _ => Err(format!(
                    "{word} can be shifted by 0 to {most}, not {shift:?}"
                )),
            }
        };
        let terms: Result<_, String> = text.split('|').map(term).collect();
        terms.map_err(|why| self.at(whole, why))
    }

    fn at<T>(&self, place: &Spanned<T>, why: impl Into<String>) -> Problem {
        self.problem(place.span().start, why)
    }

    fn problem(&self, offset: usize, why: impl Into<String>) -> Problem {
        Problem {
            file: self.file.into(),
            line: Some(self.line(offset)),
            why: why.into(),
        }
    }

    fn line(&self, offset: usize) -> usize {
        let before = self.bytes.iter().take(offset);
        1 + before.filter(|&&byte| byte == b'\n').count()
    }
}

fn number(word: &str) -> Option<u64> {
    match word.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => word.parse().ok(),
    }
}

fn names(values: &[Value]) -> String {
    let named = NAMES.iter().filter(|(_, value)| values.contains(value));
    Vec::from_iter(named.map(|(name, _)| format!("{name:?}"))).join(", ")
}

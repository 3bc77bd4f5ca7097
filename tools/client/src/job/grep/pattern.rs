// SPDX-License-Identifier: MIT OR Apache-2.0
//! Translating grep's patterns, as GNU grep reads them in the C locale, for match-lines.

use std::fmt::Write;

/// The most that an interval may count to, which is POSIX's `RE_DUP_MAX` in glibc.
const MAX_COUNT: u32 = 32_767;
const CLASSES: [&str; 12] = [
    "alnum", "alpha", "blank", "cntrl", "digit", "graph", "lower", "print", "punct", "space",
    "upper", "xdigit",
];
const UNCLOSED_BRACKET: &str = "a [ is never closed";
const BAD_RANGE: &str = "a range in brackets has no valid end";

/// How a pattern is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Syntax {
    /// A POSIX basic regular expression, as for `grep`.
    #[default]
    Basic,
    /// A POSIX extended regular expression, as for `grep -E`.
    Extended,
    /// A string, as for `grep -F`.
    Fixed,
}

struct Translator<'a> {
    rest: &'a [u8],
    is_basic: bool,
    output: String,
    /// Where each open group starts in the output.
    groups: Vec<usize>,
    /// Where the item starts that a repetition would apply to.
    item: Option<usize>,
    /// Whether nothing comes before this in its branch.
    starts_branch: bool,
}

/// Gives an expression that can stand in an alternation, or the reason why there is none.
pub(super) fn translate(pattern: &[u8], syntax: Syntax) -> Result<String, &'static str> {
    let mut translator = Translator {
        rest: pattern,
        is_basic: syntax == Syntax::Basic,
        output: String::new(),
        groups: Vec::new(),
        item: None,
        starts_branch: true,
    };
    while let Some(byte) = translator.next() {
        match syntax {
            Syntax::Fixed => translator.literal(byte),
            _ => translator.token(byte)?,
        }
    }
    match translator.groups.is_empty() {
        true => Ok(translator.output),
        false => Err("a ( is never closed"),
    }
}

impl Translator<'_> {
    fn next(&mut self) -> Option<u8> {
        self.rest.split_off_first().copied()
    }

    fn take(&mut self, text: &[u8]) -> bool {
        let rest = self.rest.strip_prefix(text);
        rest.map(|rest| self.rest = rest).is_some()
    }

    fn token(&mut self, mut byte: u8) -> Result<(), &'static str> {
        let is_escaped = byte == b'\\';
        if is_escaped {
            byte = self.next().ok_or("it ends with a backslash")?;
        }
        // A backslash is what makes these operators in the basic syntax, and literals in the extended.
        let is_operator = is_escaped == self.is_basic;
        let can_repeat = !self.is_basic || self.item.is_some();
        let starts_branch = std::mem::take(&mut self.starts_branch);
        let ends_branch = matches!(self.rest, [] | [b'\\', b')' | b'|', ..]);
        match (is_escaped, byte) {
            (_, b'(') if is_operator => {
                self.groups.push(self.output.len());
                self.branch("(?:");
            }
            (_, b')') if is_operator && (self.is_basic || !self.groups.is_empty()) => {
                self.item = Some(self.groups.pop().ok_or("a ) closes no group")?);
                self.output.push(')');
            }
            (_, b'|') if is_operator => self.branch("|"),
            (_, b'+') if is_operator && can_repeat => self.repeat("+"),
            (_, b'?') if is_operator && can_repeat => self.repeat("?"),
            (_, b'{') if is_operator && can_repeat => self.interval()?,
            (false, b'*') if can_repeat => self.repeat("*"),
            (false, b'.') => self.push("."),
            (false, b'[') => self.brackets()?,
            (false, b'^') if !self.is_basic || starts_branch => self.anchor("^"),
            (false, b'$') if !self.is_basic || ends_branch => self.anchor("$"),
            (true, b'`') => self.anchor("^"),
            (true, b'\'') => self.anchor("$"),
            (true, b'<') => self.anchor(r"\b{start}"),
            (true, b'>') => self.anchor(r"\b{end}"),
            (true, b'b') => self.anchor(r"\b"),
            (true, b'B') => self.anchor(r"\B"),
            (true, b'w') => self.push("[_[:alnum:]]"),
            (true, b'W') => self.push("[^_[:alnum:]]"),
            (true, b's') => self.push("[[:space:]]"),
            (true, b'S') => self.push("[^[:space:]]"),
            (true, b'1'..=b'9') => return Err("a back-reference cannot be matched in linear time"),
            _ => self.literal(byte),
        }
        Ok(())
    }

    fn push(&mut self, item: &str) {
        self.item = Some(self.output.len());
        self.output.push_str(item);
    }

    fn literal(&mut self, byte: u8) {
        self.push("");
        escape(byte, &mut self.output);
    }

    fn anchor(&mut self, anchor: &str) {
        let is_first = self.item.is_none();
        self.push(anchor);
        // In the basic syntax, an operator after nothing but anchors is a literal.
        self.item.take_if(|_| self.is_basic && is_first);
    }

    fn branch(&mut self, opening: &str) {
        self.output.push_str(opening);
        (self.item, self.starts_branch) = (None, true);
    }

    /// Whatever is more than one byte gets a group, since `+?` and `\b{` would mean something else.
    fn repeat(&mut self, operator: &str) {
        let item = *self.item.get_or_insert(self.output.len());
        if self.output.len() != item + 1 {
            self.output.insert_str(item, "(?:");
            self.output.push(')');
        }
        self.output.push_str(operator);
    }

    fn interval(&mut self) -> Result<(), &'static str> {
        let (start, least) = (self.rest, self.count());
        let has_comma = self.take(b",");
        let most = if has_comma { self.count() } else { least };
        if !self.take(if self.is_basic { br"\}" } else { b"}" }) {
            if self.is_basic {
                return Err(r"a \{ starts no interval such as \{2,5\}");
            }
            self.rest = start;
            self.literal(b'{');
            return Ok(());
        }
        let operator = match (least.unwrap_or(0), most) {
            _ if least.is_none() && !has_comma => return Err("an interval is empty"),
            _ if least.max(most) > Some(MAX_COUNT) => return Err("an interval counts past 32767"),
            (least, Some(most)) if least > most => return Err("an interval ends before it starts"),
            (least, Some(most)) => format!("{{{least},{most}}}"),
            (least, None) => format!("{{{least},}}"),
        };
        self.repeat(&operator);
        Ok(())
    }

    fn count(&mut self) -> Option<u32> {
        let length = self.rest.iter().take_while(|it| it.is_ascii_digit());
        let digits = self.rest.split_off(..length.count())?.iter();
        let add = |count: u32, digit: u32| (10 * count + digit).min(MAX_COUNT + 1);
        digits.map(|digit| u32::from(digit - b'0')).reduce(add)
    }

    fn brackets(&mut self) -> Result<(), &'static str> {
        self.push("[");
        if self.take(b"^") {
            self.output.push('^');
        }
        let start = self.rest;
        while self.rest.len() == start.len() || !self.take(b"]") {
            if self.take(b"[:") {
                let name = self.until(b":]")?;
                let class = CLASSES.iter().find(|class| class.as_bytes() == name);
                let class = class.ok_or("it names a character class that does not exist")?;
                self.output.extend(["[:", class, ":]"]);
            } else {
                let first = self.element()?;
                escape(first, &mut self.output);
                if self.starts_range() && self.take(b"-") {
                    let is_class = self.rest.starts_with(b"[:");
                    let last = Some(self.element()?).filter(|&last| last >= first && !is_class);
                    self.output.push('-');
                    escape(last.ok_or(BAD_RANGE)?, &mut self.output);
                }
            }
            if self.starts_range() {
                return Err(BAD_RANGE);
            }
        }
        if let [b':', name @ .., b':', b']'] = &start[..start.len() - self.rest.len()]
            && name.iter().any(u8::is_ascii_alphabetic)
        {
            return Err("a character class is written [[:space:]], not [:space:]");
        }
        self.output.push(']');
        Ok(())
    }

    fn starts_range(&self) -> bool {
        matches!(self.rest, [b'-', next, ..] if *next != b']')
    }

    /// One byte within brackets, where a backslash is like any other.
    fn element(&mut self) -> Result<u8, &'static str> {
        for [opening, closing] in [[b"[.", b".]"], [b"[=", b"=]"]] {
            if self.take(opening) {
                return match *self.until(closing)? {
                    [byte] => Ok(byte),
                    _ => Err("a collating element is more than one byte"),
                };
            }
        }
        self.next().ok_or(UNCLOSED_BRACKET)
    }

    fn until(&mut self, closing: &[u8; 2]) -> Result<&[u8], &'static str> {
        let length = self.rest.windows(2).position(|pair| pair == closing);
        let (text, rest) = self.rest.split_at(length.ok_or(UNCLOSED_BRACKET)?);
        self.rest = &rest[closing.len()..];
        Ok(text)
    }
}

fn escape(byte: u8, to: &mut String) {
    if byte.is_ascii_alphanumeric() {
        to.push(byte.into());
    } else {
        // Writing to a string cannot fail.
        let _ = write!(to, r"\x{byte:02x}");
    }
}

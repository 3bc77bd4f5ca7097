// SPDX-License-Identifier: MIT OR Apache-2.0
//! The runs that test each contract of `Documentation/programs.md`.
//!
//! A case gives only a run's arguments. What it must lead to comes from the same run on the CPU.

mod lists;

use nvme_csd_programs::parity::Scheme;
use nvme_csd_programs::sha256::{DIGEST_BYTES, FIRST, LAST, STATE_BYTES};
use nvme_csd_programs::{
    self as programs, Call, Failure, Format, Framing, Members, Program, SKIP_INCOMPRESSIBLE, Skips,
};

use super::sample::{noise, text};

/// No range unit divides it, so a program that ignores an exact length fails.
const TEXT_BYTES: usize = 10_007;
/// The least input that a member may be limited to.
const MEMBER_BYTES: u32 = 64 << 10;
const PAD_UNIT: u32 = 512;
/// No program gives this bit of CPARAM1 a meaning.
const RESERVED_BIT: u64 = 1 << 40;

#[derive(Clone)]
pub(super) struct Case {
    pub(super) program: &'static Program,
    pub(super) what: String,
    pub(super) cparams: [u64; 2],
    /// What each range holds before the run, to its exact length.
    pub(super) ranges: Vec<Vec<u8>>,
    /// What follows the exact lengths in its parameter block.
    pub(super) parameters: Vec<u8>,
    /// A compressor may write any valid output. This check, with these parameters, decodes it.
    pub(super) check: Option<(&'static Program, [u64; 2])>,
}

/// The programs of one compressed format.
struct Codec {
    name: &'static str,
    format: Format,
    /// Bits 7:0 of CPARAM1.
    framing: u64,
    compress: &'static Program,
    check: &'static Program,
}

/// The cases of every program. Each program's first case succeeds.
pub(super) fn all() -> Vec<Case> {
    let mut cases = Vec::new();
    for (name, framing) in [
        ("raw", Framing::Raw),
        ("zlib", Framing::Zlib),
        ("gzip", Framing::Gzip),
    ] {
        let codec = Codec {
            name,
            format: Format::Gzip,
            framing: framing.cparam1(),
            compress: &programs::DEFLATE,
            check: &programs::DEFLATE_CHECK,
        };
        cases.extend(codec.cases(framing == Framing::Gzip));
        cases.extend(codec.inflate_cases());
        if framing == Framing::Raw {
            cases.extend(codec.inflate_part_cases());
        }
        if framing == Framing::Gzip {
            cases.extend(codec.frame_cases(&programs::GUNZIP, &programs::GUNZIP_CHECK));
            cases.extend(codec.join_cases());
        }
    }
    use programs::{LZ4, LZ4_CHECK, UNLZ4, UNLZ4_CHECK, UNZSTD, UNZSTD_CHECK, ZSTD, ZSTD_CHECK};
    for (format, [compress, check, decode, decode_check]) in [
        (Format::Zstd, [&ZSTD, &ZSTD_CHECK, &UNZSTD, &UNZSTD_CHECK]),
        (Format::Lz4, [&LZ4, &LZ4_CHECK, &UNLZ4, &UNLZ4_CHECK]),
    ] {
        let codec = Codec {
            name: compress.name,
            format,
            framing: 0,
            compress,
            check,
        };
        cases.extend(codec.cases(true));
        cases.extend(codec.frame_cases(decode, decode_check));
    }
    cases.extend(checksums());
    cases.extend(parity());
    cases.extend(matching());
    cases.extend(lists::sequences());
    cases.extend(lists::batches());
    let firsts = programs::PROGRAMS.iter();
    let firsts = firsts.filter_map(|it| cases.iter().find(|case| case.program.id == it.id));
    let misuses = Vec::from_iter(firsts.flat_map(Case::misuses));
    cases.extend(misuses);
    cases
}

fn matching() -> Vec<Case> {
    use programs::match_lines::{COUNT_ONLY, IGNORE_CASE, INVERT, NUMBERS, bound};
    let with_room = |what, flags, pattern: &str, input, bytes| {
        let ranges = [input, pattern.into(), room(bytes)];
        case(&programs::MATCH_LINES, what, [flags, 0], ranges)
    };
    let search = |what, flags, pattern| {
        with_room(
            what,
            flags,
            pattern,
            text(TEXT_BYTES),
            bound(TEXT_BYTES, flags),
        )
    };
    vec![
        search("a string", 0, r"local\x20memory"),
        search(
            "anchors and intervals",
            0,
            r"^(?:a\x20|of.){1,2}[^a-m]|\b{start}a.runs\x2e$",
        ),
        search(
            "words in either case",
            IGNORE_CASE,
            r"\b{start-half}(?:A|Th)\b{end-half}",
        ),
        search("the other lines, numbered", INVERT | NUMBERS, "[[:space:]]"),
        search("a count", COUNT_ONLY, ""),
        search("an invalid pattern", 0, "(?:a"),
        with_room("no line feed", 0, "a", b"abc".to_vec(), 19),
        with_room("too little room", 0, "a", b"abc".to_vec(), 18),
    ]
}

impl Case {
    /// Runs it on the CPU, and gives the outcome and what the ranges then hold.
    pub(super) fn on_the_cpu(&self) -> (Result<u64, Failure>, Vec<Vec<u8>>) {
        let mut ranges = self.ranges.clone();
        let outcome = self.call(&mut ranges, |call| self.program.run(call));
        (outcome, ranges)
    }

    pub(super) fn call<T>(&self, ranges: &mut [Vec<u8>], f: impl FnOnce(Call<'_, '_>) -> T) -> T {
        let lengths = ranges.iter().flat_map(|it| (it.len() as u32).to_le_bytes());
        let data = Vec::from_iter(lengths.chain(self.parameters.iter().copied()));
        f(Call {
            ranges: &mut Vec::from_iter(ranges.iter_mut().map(Vec::as_mut_slice)),
            cparam1: self.cparams[0],
            cparam2: self.cparams[1],
            data: &data,
        })
    }

    /// How much of a compressor's output is fixed although its check accepts more: zlib's header.
    pub(super) fn header_bytes(&self) -> usize {
        let is_zlib = self.program.id == programs::DEFLATE.id
            && self.cparams[0] & 0xff == Framing::Zlib.cparam1();
        if is_zlib { 2 } else { 0 }
    }

    /// What a compressor on the CPU writes for it.
    fn packed(&self) -> Vec<u8> {
        let (outcome, mut ranges) = self.on_the_cpu();
        let mut output = ranges.swap_remove(1);
        output.truncate(outcome.unwrap_or(0) as usize);
        output
    }

    fn misuses(&self) -> [Self; 2] {
        let [cparam1, cparam2] = self.cparams;
        let (program, ranges) = (self.program, self.ranges.clone());
        let reserved = [cparam1 | RESERVED_BIT, cparam2];
        [
            Self {
                parameters: self.parameters.clone(),
                ..case(program, "a reserved bit of CPARAM1", reserved, ranges)
            },
            case(program, "no range", self.cparams, []),
        ]
    }
}

impl Codec {
    fn compressing(&self, what: &str, input: Vec<u8>, flags: u64, members: Members) -> Case {
        let pieces = match members.input_bytes {
            0 => vec![input.len()],
            bytes => input.chunks(bytes as usize).map(<[u8]>::len).collect(),
        };
        let bound = |&bytes: &usize| self.format.bound(bytes, members.pad_unit as usize);
        let ranges = [input, room(pieces.iter().map(bound).sum())];
        let cparams = [self.framing | flags, members.cparam2()];
        Case {
            check: Some((self.check, [self.framing, members.cparam2()])),
            ..case(self.compress, &self.label(what), cparams, ranges)
        }
    }

    fn label(&self, what: &str) -> String {
        match self.format {
            Format::Gzip => format!("{}, {what}", self.name),
            _ => what.into(),
        }
    }

    fn level(&self) -> u64 {
        u64::from(self.format.default_level()) << 8
    }

    fn stream(&self, input: &[u8], members: Members) -> Vec<u8> {
        let case = self.compressing("", input.to_vec(), self.level(), members);
        case.packed()
    }

    /// For the compressor and its check.
    fn cases(&self, has_members: bool) -> Vec<Case> {
        let (level, one) = (self.level(), Members::default());
        let mut good = vec![
            self.compressing("text", text(TEXT_BYTES), level, one),
            self.compressing("no input", Vec::new(), level, one),
            self.compressing("noise", noise(1, 5003), 1 << 8, one),
            self.compressing("skipping", noise(2, 5003), level | SKIP_INCOMPRESSIBLE, one),
        ];
        if has_members {
            let members = Members {
                pad_unit: PAD_UNIT,
                input_bytes: MEMBER_BYTES,
            };
            let input = text(MEMBER_BYTES as usize + 1001);
            good.push(self.compressing("two padded members", input, level, members));
        }
        let mut cases = good.clone();
        for it in good
            .iter()
            .filter(|it| it.cparams[0] == self.framing | level)
        {
            // The stream may end before its range does.
            let ranges = [it.ranges[0].clone(), [it.packed(), room(9)].concat()];
            cases.push(case(
                self.check,
                &it.what,
                [self.framing, it.cparams[1]],
                ranges,
            ));
        }
        let (input, packed) = (text(TEXT_BYTES), good[0].packed());
        let check = |what, ranges| case(self.check, &self.label(what), [self.framing, 0], ranges);
        let compress = |what, level: u64, bytes| {
            let (cparams, ranges) = ([self.framing | level, 0], [noise(3, 1001), room(bytes)]);
            case(self.compress, &self.label(what), cparams, ranges)
        };
        cases.extend([
            compress("too little room", level, 500),
            compress("level 0", 0, 2000),
            check("other input", [damaged(&input), packed.clone()]),
            check("a cut stream", [input, cut(&packed)]),
        ]);
        cases
    }

    fn inflate_cases(&self) -> Vec<Case> {
        let stream = self.stream(&text(TEXT_BYTES), Members::default());
        let inflate = |what, input, bytes| {
            let (cparams, ranges) = ([self.framing, 0], [input, room(bytes)]);
            case(&programs::INFLATE, &self.label(what), cparams, ranges)
        };
        let mut cases = vec![
            inflate("text", [&stream[..], b"more"].concat(), TEXT_BYTES),
            inflate("too little room", stream.clone(), TEXT_BYTES - 1),
            inflate("a cut stream", cut(&stream), TEXT_BYTES),
        ];
        if self.framing != Framing::Raw.cparam1() {
            cases.push(inflate("a wrong trailer", damaged(&stream), TEXT_BYTES));
        }
        cases
    }

    /// For inflate-part and its check.
    fn inflate_part_cases(&self) -> Vec<Case> {
        use programs::inflate_part::{FIRST, STATE_BYTES};
        use programs::{INFLATE_PART, INFLATE_PART_CHECK};
        let part = |what, cparam1, input: &[u8], bytes, state: &[u8]| {
            let ranges = [input.into(), room(bytes), state.into(), room(STATE_BYTES)];
            case(&INFLATE_PART, what, [cparam1, 0], ranges)
        };
        let stream = |input: &[u8]| self.stream(input, Members::default());
        // It stops within a match, and the next run also refers to the window.
        let coded = stream(&text(TEXT_BYTES).repeat(2));
        let first = part("a first part", FIRST, &coded, TEXT_BYTES + 1001, &[]);
        let (outcome, ranges) = first.on_the_cpu();
        let (state, read) = (&ranges[3], outcome.unwrap_or(0) >> 32);
        let rest = [&room(3), &coded[read as usize..], b"more"].concat();
        let skips = Skips {
            packed: 3,
            plain: 1,
        };
        let last = part("a last part", skips.cparams()[0], &rest, TEXT_BYTES, state);
        let mut cramped = first.clone();
        cramped.what = "too little room for the state".into();
        cramped.ranges[3].pop();
        let check = |what, output: &[u8], state: &[u8]| {
            let ranges = [output.into(), coded.clone(), Vec::new(), state.into()];
            case(&INFLATE_PART_CHECK, what, [FIRST, 0], ranges)
        };
        vec![
            first,
            last,
            part("a stored block", FIRST, &stream(&noise(6, 1001)), 500, &[]),
            part("cut input", FIRST, &coded[..999], TEXT_BYTES, &[]),
            part("an invalid block", FIRST, &[7], 9, &[]),
            part("a damaged state", 0, &rest[3..], 9, &damaged(state)),
            cramped,
            check("a first part", &ranges[1], state),
            check("other output", &damaged(&ranges[1]), state),
            check("another state", &ranges[1], &damaged(state)),
        ]
    }

    fn join_cases(&self) -> Vec<Case> {
        let join = |what, flags, members: Members, input: Vec<u8>, header: Option<usize>| {
            let members_and_room = [self.stream(&input, members), room(700)].concat();
            let ranges = [input, members_and_room]
                .into_iter()
                .chain(header.map(text));
            case(
                &programs::DEFLATE_JOIN,
                what,
                [flags, members.cparam2()],
                ranges,
            )
        };
        let padded = Members {
            pad_unit: PAD_UNIT,
            input_bytes: MEMBER_BYTES,
        };
        let (one, ends) = (Members::default(), programs::ENDS_STREAM);
        let long = || text(MEMBER_BYTES as usize + 1001);
        let mut other = join("other input", 0, one, text(TEXT_BYTES), None);
        other.ranges[0] = damaged(&other.ranges[0]);
        vec![
            join("text", 0, one, text(TEXT_BYTES), None),
            join("noise", 0, padded, noise(1, 5003), None),
            join("two members and a header", 0, padded, long(), Some(601)),
            join("the end of a stream", ends, padded, long(), None),
            join("no input", ends, one, Vec::new(), Some(10)),
            join("too little room", 0, one, text(TEXT_BYTES), Some(800)),
            other,
        ]
    }

    /// For the decoder of many members or frames, and its check.
    fn frame_cases(&self, decode: &'static Program, check: &'static Program) -> Vec<Case> {
        let padded = Members {
            pad_unit: PAD_UNIT,
            input_bytes: 0,
        };
        let (first, second) = (text(TEXT_BYTES), noise(4, 1001));
        let one = self.stream(&first, Members::default());
        let two = [one.clone(), self.stream(&second, padded)].concat();
        let plain = [first, second].concat();
        let skips = Skips {
            packed: 3,
            plain: 1,
        };
        let (skips, bytes) = (skips.cparams(), plain.len());
        let after = |skipped, bytes: &[u8]| [&room(skipped), bytes].concat();
        let decoding = |what, input, bytes| case(decode, what, [0, 0], [input, room(bytes)]);
        vec![
            decoding("two frames", two.clone(), bytes),
            case(decode, "skips", skips, [after(3, &two), room(1 + bytes)]),
            decoding("room for one of two", two.clone(), bytes - 1),
            decoding("a second frame that is cut", cut(&two), bytes),
            decoding("too little room", one.clone(), TEXT_BYTES - 1),
            decoding("a wrong trailer", damaged(&one), bytes),
            case(check, "skips", skips, [after(1, &plain), after(3, &two)]),
            case(check, "other output", [0, 0], [damaged(&plain), two]),
            case(check, "a frame too few", [0, 0], [plain, one]),
        ]
    }
}

fn checksums() -> Vec<Case> {
    use programs::{BLOCK_CRC32C, CRC32, CRC32C, FLETCHER4, IS_ZERO, SHA256};
    let mut cases = Vec::new();
    for crc in [&CRC32, &CRC32C] {
        cases.extend([
            case(crc, "123456789", [0, 0], [b"123456789".to_vec()]),
            case(crc, "continuing", [0xdead_beef, 0], [text(TEXT_BYTES)]),
            case(crc, "no input", [7, 0], [Vec::new()]),
        ]);
    }
    let blocks = |what, bytes| {
        let ranges = [text(1025), noise(5, 1024), room(bytes)];
        case(&BLOCK_CRC32C, what, [512, 0], ranges)
    };
    let fingerprints = |what, kept, bytes| {
        let ranges = [text(1025), room(bytes)];
        case(&programs::BLOCK_SHA256, what, [512, kept], ranges)
    };
    let sha256 = |what, flags, input, state| case(&SHA256, what, [flags, 0], [input, state]);
    let first = sha256("a first chunk", FIRST, text(1001), room(STATE_BYTES));
    let state = first.on_the_cpu().1.swap_remove(1);
    let fletcher =
        |what, order, bytes| case(&FLETCHER4, what, [order, 0], [text(4100), room(bytes)]);
    cases.extend([
        blocks("short and whole last blocks", 20),
        blocks("too little room", 16),
        fingerprints("whole digests, and a short last block", 32, 96),
        fingerprints("the start of each digest", 16, 48),
        fingerprints("too little room", 32, 92),
        sha256("abc", FIRST | LAST, b"abc".to_vec(), room(DIGEST_BYTES)),
        sha256("no input", FIRST | LAST, Vec::new(), room(DIGEST_BYTES)),
        first,
        sha256("a middle chunk", 0, text(TEXT_BYTES), state.clone()),
        sha256("a last chunk", LAST, text(20), state),
        sha256("too little room", FIRST, text(20), room(DIGEST_BYTES)),
        fletcher("little-endian", 0, 32),
        fletcher("big-endian", 1, 32),
        fletcher("too little room", 0, 28),
        case(&IS_ZERO, "zeros", [0, 0], [vec![0; 4099]]),
        case(&IS_ZERO, "a last byte", [0, 0], [damaged(&[0; 4099])]),
    ]);
    let islands = [&[0; 1024][..], b"x", &[0; 5000], b"y", &[0; 9000]].concat();
    let find = |name, min_bytes: u64, start: u64| {
        let cparams = [512, min_bytes << 32 | start];
        case(&programs::FIND_ZEROS, name, cparams, [islands.clone()])
    };
    cases.extend([
        find("a run after a short one", 2048, 0),
        find("a run up to a partial block", 2048, 6004),
        find("no run", 16384, 0),
    ]);
    cases
}

fn parity() -> Vec<Case> {
    use programs::{PARITY_CHECK, PARITY_GENERATE, PARITY_REBUILD};
    let mut cases = Vec::new();
    for (name, scheme, k, m) in [
        ("Cauchy", Scheme::Cauchy, 2, 1),
        ("Cauchy", Scheme::Cauchy, 4, 2),
        ("RAID-Z", Scheme::RaidZ, 4, 3),
        ("RAID-6", Scheme::Raid6, 4, 2),
    ] {
        let label = |what: &str| format!("{name} {k}+{m}{what}");
        let cparam1 = scheme.cparam1(k as u8);
        let length = |column| if column == 1 { 333 } else { 1001 };
        let columns = (0..k + m).map(|column| noise(10 + column as u64, length(column)));
        let generate = case(&PARITY_GENERATE, &label(""), [cparam1, 0], columns);
        let sound = generate.on_the_cpu().1;
        let mut unsound = sound.clone();
        unsound[k + m - 1] = damaged(&sound[k + m - 1]);
        // The short column, and the parity columns but the last.
        let lost: u64 = (k..k + m - 1).fold(0b10, |lost, column| lost | 1 << column);
        let left = sound.iter().enumerate().map(|(n, it)| match lost >> n & 1 {
            0 => it.clone(),
            _ => room(it.len()),
        });
        let rebuild = case(&PARITY_REBUILD, &label(""), [cparam1, lost], left);
        cases.extend([
            generate,
            rebuild,
            case(&PARITY_CHECK, &label(""), [cparam1, 0], sound),
            case(&PARITY_CHECK, &label(", damaged"), [cparam1, 0], unsound),
        ]);
    }
    cases
}

fn case(
    program: &'static Program,
    what: &str,
    cparams: [u64; 2],
    ranges: impl IntoIterator<Item = Vec<u8>>,
) -> Case {
    Case {
        program,
        what: what.into(),
        cparams,
        ranges: ranges.into_iter().collect(),
        parameters: Vec::new(),
        check: None,
    }
}

/// An output range. It does not start as zeros, since a job's does not either.
fn room(length: usize) -> Vec<u8> {
    vec![0xa5; length]
}

/// With a bit of the last byte flipped.
fn damaged(bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    bytes.last_mut().into_iter().for_each(|byte| *byte ^= 1);
    bytes
}

/// Without the last 20 bytes.
fn cut(bytes: &[u8]) -> Vec<u8> {
    bytes[..bytes.len().saturating_sub(20)].to_vec()
}

//! Validates a document in one pass, and notes where its top-level members are.
//!
//! Strings may hold any byte above the control characters: their encoding matters only to
//! whoever reads them.

use std::fmt;
use std::ops::Range;

use smallvec::SmallVec;
use wide::u8x16;

use super::index::NameIndex;

pub const NULL: &[u8] = b"null";

const MAX_DEPTH: u32 = 128;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Shape {
    Object,
    Array,
    #[default]
    Scalar,
}

/// A member of an object, or (with an empty name) an element of an array.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Member {
    start: u32,
    name_end: u32,
    value_start: u32,
    end: u32,
    /// The first byte of the name, which lets a search skip most members without reading the text.
    pub initial: u8,
}

impl Member {
    /// Describes a member that has just been written at `span` as `name:value`, with no white
    /// space. `name` includes its quotes.
    #[inline]
    pub fn written_at(span: Range<usize>, name: &[u8]) -> Self {
        let name_end = (span.start + name.len()) as u32;
        Self {
            start: span.start as u32,
            name_end,
            value_start: name_end + 1,
            end: span.end as u32,
            initial: name[1],
        }
    }

    /// The range from the name's opening quote to the end of the value.
    pub fn span(&self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    /// The range of the name, with its quotes.
    pub fn name(&self) -> Range<usize> {
        self.start as usize..self.name_end as usize
    }

    pub fn value(&self) -> Range<usize> {
        self.value_start as usize..self.end as usize
    }
}

/// Where a JSON value and its top-level members are in a text.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outline {
    pub shape: Shape,
    /// The range of the value, without the white space around it.
    pub span: Range<usize>,
    pub members: SmallVec<[Member; 16]>,
    pub(in crate::capsule) index: NameIndex,
}

impl Outline {
    pub fn of(json: &[u8]) -> Result<Self, SyntaxError> {
        let mut outline = Self::default();
        outline.scan(json).map(|()| outline)
    }

    /// The outline of a value that is known to be valid. There is no limit on depth here, because
    /// edits may have nested the value deeper than input may be.
    #[inline(always)]
    pub fn of_valid(json: &[u8]) -> Self {
        let mut outline = Self::default();
        outline
            .scan_levels(json, u32::MAX)
            .expect("the value is valid");
        outline
    }

    /// Replaces this outline with the outline of `json`, reusing its memory.
    pub fn scan(&mut self, json: &[u8]) -> Result<(), SyntaxError> {
        self.scan_levels(json, MAX_DEPTH)
    }

    /// Forgets the members, and keeps the memory that they took.
    #[inline]
    pub fn clear(&mut self) {
        self.members.clear();
        self.index = NameIndex::default();
    }

    fn scan_levels(&mut self, json: &[u8], levels: u32) -> Result<(), SyntaxError> {
        self.clear();
        self.span = document(json, levels, |member| self.members.push(member))?;
        self.shape = match json[self.span.start] {
            b'{' => Shape::Object,
            b'[' => Shape::Array,
            _ => Shape::Scalar,
        };
        Ok(())
    }

    /// Corrects the offsets after an edit at `at`, inside a member's value, made the text `growth`
    /// bytes longer.
    pub fn shift(&mut self, at: usize, growth: isize) {
        let shift = |offset: &mut u32| *offset = offset.wrapping_add(growth as u32);
        for member in self.members.iter_mut().rev() {
            shift(&mut member.end);
            if member.start as usize <= at {
                break;
            }
            shift(&mut member.start);
            shift(&mut member.name_end);
            shift(&mut member.value_start);
        }
    }
}

pub fn validate(json: &[u8]) -> Result<(), SyntaxError> {
    document(json, MAX_DEPTH, drop).map(drop)
}

/// The elements of valid JSON, if it is an array.
pub fn elements(json: &[u8]) -> Option<impl Iterator<Item = &[u8]>> {
    let (mut separator, first) = token(json, 0);
    (first == b'[').then_some(std::iter::from_fn(move || {
        let (start, first) = token(json, separator + 1);
        if matches!(first, b']' | 0) {
            return None;
        }
        let end = value(json, start, first, u32::MAX).ok()?;
        separator = token(json, end).0;
        Some(&json[start..end])
    }))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SyntaxError {
    offset: u32,
    cause: SyntaxCause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum SyntaxCause {
    Value,
    Name,
    Colon,
    Comma,
    Number,
    Escape,
    Control,
    CutOff,
    Trailing,
    TooDeep,
    TooLong,
}

impl fmt::Display for SyntaxCause {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Value => "expected a value",
            Self::Name => "expected a name in double quotes",
            Self::Colon => "expected a colon",
            Self::Comma => "expected a comma or a closing bracket",
            Self::Number => "invalid number",
            Self::Escape => "invalid escape",
            Self::Control => "control character in a string",
            Self::CutOff => "the text ends too early",
            Self::Trailing => "more text after the value",
            Self::TooDeep => "nested more than 128 deep",
            Self::TooLong => "longer than 4 GiB",
        })
    }
}

impl SyntaxError {
    /// The line and column of the error, counted in characters, and its cause.
    pub fn describe(&self, json: &[u8]) -> String {
        let before = &json[..json.len().min(self.offset as usize)];
        let line_start = memchr::memrchr(b'\n', before).map_or(0, |at| at + 1);
        let column = String::from_utf8_lossy(&before[line_start..])
            .chars()
            .count()
            + 1;
        match memchr::memchr_iter(b'\n', before).count() {
            0 => format!("column {column}: {}", self.cause),
            breaks => format!("line {}, column {column}: {}", breaks + 1, self.cause),
        }
    }
}

/// The offset after what was scanned.
type ScanResult = Result<usize, SyntaxError>;

#[cold]
fn error(json: &[u8], at: usize, cause: SyntaxCause) -> SyntaxError {
    let cause = if at >= json.len() {
        SyntaxCause::CutOff
    } else {
        cause
    };
    SyntaxError {
        offset: at as u32,
        cause,
    }
}

/// Scans a whole text, calls `note` for each top-level member, and returns the range of the value.
/// `levels` is how deep containers may nest.
fn document(
    json: &[u8],
    levels: u32,
    note: impl FnMut(Member),
) -> Result<Range<usize>, SyntaxError> {
    if u32::try_from(json.len()).is_err() {
        return Err(error(json, 0, SyntaxCause::TooLong));
    }
    let (start, first) = token(json, 0);
    let end = match first {
        b'{' => object(json, start, levels - 1, note)?,
        b'[' => array(json, start, levels - 1, note)?,
        _ => value(json, start, first, levels)?,
    };
    match token(json, end).0 {
        rest if rest < json.len() => Err(error(json, rest, SyntaxCause::Trailing)),
        _ => Ok(start..end),
    }
}

/// The byte at `at`, or NUL past the end. No rule accepts NUL, so callers need no check for the
/// end.
#[inline(always)]
fn byte(json: &[u8], at: usize) -> u8 {
    json.get(at).copied().unwrap_or(0)
}

/// The offset and value of the next byte that is not white space.
#[inline(always)]
fn token(json: &[u8], mut at: usize) -> (usize, u8) {
    let mut found = byte(json, at);
    if found <= b' ' {
        std::hint::cold_path();
        while matches!(found, b' ' | b'\t' | b'\n' | b'\r') {
            at += 1;
            found = byte(json, at);
        }
    }
    (at, found)
}

#[inline(always)]
fn value(json: &[u8], at: usize, first: u8, levels: u32) -> ScanResult {
    match first {
        b'"' => string(json, at),
        b'0'..=b'9' => unsigned_number(json, at),
        b'-' => unsigned_number(json, at + 1),
        _ => container_or_word(json, at, first, levels),
    }
}

fn container_or_word(json: &[u8], at: usize, first: u8, levels: u32) -> ScanResult {
    let word: &[u8] = match first {
        b'{' | b'[' if levels == 0 => return Err(error(json, at, SyntaxCause::TooDeep)),
        b'{' => return object(json, at, levels - 1, drop),
        b'[' => return array(json, at, levels - 1, drop),
        b't' => b"true",
        b'f' => b"false",
        _ => NULL,
    };
    match json.get(at..at + word.len()) {
        Some(found) if found == word => Ok(at + word.len()),
        _ => Err(error(json, at, SyntaxCause::Value)),
    }
}

fn object(json: &[u8], open: usize, levels: u32, mut note: impl FnMut(Member)) -> ScanResult {
    let (mut start, mut first) = token(json, open + 1);
    if first == b'}' {
        return Ok(start + 1);
    }
    loop {
        if first != b'"' {
            return Err(error(json, start, SyntaxCause::Name));
        }
        let name_end = name(json, start)?;
        let (colon, found) = token(json, name_end);
        if found != b':' {
            return Err(error(json, colon, SyntaxCause::Colon));
        }
        let (value_start, found) = token(json, colon + 1);
        let end = value(json, value_start, found, levels)?;
        note(Member {
            start: start as u32,
            name_end: name_end as u32,
            value_start: value_start as u32,
            end: end as u32,
            initial: byte(json, start + 1),
        });
        match token(json, end) {
            (at, b',') => (start, first) = token(json, at + 1),
            (at, b'}') => return Ok(at + 1),
            (at, _) => return Err(error(json, at, SyntaxCause::Comma)),
        }
    }
}

fn array(json: &[u8], open: usize, levels: u32, mut note: impl FnMut(Member)) -> ScanResult {
    let (mut start, mut first) = token(json, open + 1);
    if first == b']' {
        return Ok(start + 1);
    }
    loop {
        let end = value(json, start, first, levels)?;
        let from = start as u32;
        note(Member {
            start: from,
            name_end: from,
            value_start: from,
            end: end as u32,
            initial: 0,
        });
        match token(json, end) {
            (at, b',') => (start, first) = token(json, at + 1),
            (at, b']') => return Ok(at + 1),
            (at, _) => return Err(error(json, at, SyntaxCause::Comma)),
        }
    }
}

static IS_SPECIAL: [bool; 256] = {
    let mut table = [false; 256];
    let mut at = 0;
    while at < table.len() {
        table[at] = matches!(at as u8, b'"' | b'\\' | 0..0x20);
        at += 1;
    }
    table
};

/// A mask with a bit set for each quote, backslash or control character in the block.
#[inline(always)]
fn specials(block: &[u8; 16]) -> u32 {
    let block = u8x16::from(*block);
    let each = u8x16::splat;
    let controls = block.min(each(0x1f)).simd_eq(block);
    (controls | block.simd_eq(each(b'"')) | block.simd_eq(each(b'\\'))).to_bitmask()
}

/// The offset of the next quote, backslash or control character, or else the end of the text.
#[inline(always)]
pub(super) fn next_special(json: &[u8], mut at: usize) -> usize {
    while let Some(block) = json.get(at..).and_then(|rest| rest.first_chunk()) {
        match specials(block) {
            0 => at += block.len(),
            hits => return at + hits.trailing_zeros() as usize,
        }
    }
    // Less than a block is left. The text's last 16 bytes are tested, and the bits of those before
    // `at` are shifted out.
    if let (Some(last), left @ 1..) = (json.last_chunk(), json.len().saturating_sub(at)) {
        return at + left.min((specials(last) >> (last.len() - left)).trailing_zeros() as usize);
    }
    while !IS_SPECIAL[usize::from(byte(json, at))] {
        at += 1;
    }
    at
}

#[inline(always)]
fn string(json: &[u8], open: usize) -> ScanResult {
    let mut at = open + 1;
    loop {
        at = next_special(json, at);
        match byte(json, at) {
            b'"' => return Ok(at + 1),
            b'\\' => at = escape(json, at)?,
            _ => return Err(error(json, at, SyntaxCause::Control)),
        }
    }
}

/// Scans a member's name. Names repeat from record to record, so going byte by byte lets the
/// processor predict where each ends, which is faster than testing a block.
#[inline(always)]
fn name(json: &[u8], open: usize) -> ScanResult {
    let head = json[open + 1..].first_chunk::<16>();
    let special = head.and_then(|head| head.iter().position(|byte| IS_SPECIAL[usize::from(*byte)]));
    match special.map(|length| open + 1 + length) {
        Some(close) if json[close] == b'"' => Ok(close + 1),
        _ => string(json, open),
    }
}

fn escape(json: &[u8], at: usize) -> ScanResult {
    match byte(json, at + 1) {
        b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't' => Ok(at + 2),
        b'u' if (2..6).all(|digit| byte(json, at + digit).is_ascii_hexdigit()) => Ok(at + 6),
        _ => Err(error(json, at, SyntaxCause::Escape)),
    }
}

#[inline(always)]
fn unsigned_number(json: &[u8], mut at: usize) -> ScanResult {
    at = if byte(json, at) == b'0' {
        at + 1
    } else {
        digits(json, at)?
    };
    if byte(json, at) == b'.' {
        at = digits(json, at + 1)?;
    }
    if matches!(byte(json, at), b'e' | b'E') {
        at += 1;
        if matches!(byte(json, at), b'+' | b'-') {
            at += 1;
        }
        at = digits(json, at)?;
    }
    Ok(at)
}

#[inline(always)]
fn digits(json: &[u8], start: usize) -> ScanResult {
    let mut at = start;
    while byte(json, at).is_ascii_digit() {
        at += 1;
    }
    if at == start {
        Err(error(json, at, SyntaxCause::Number))
    } else {
        Ok(at)
    }
}

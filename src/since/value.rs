//! The values of `--since`, and their order.

use std::cmp::Ordering;

use jiff::Timestamp;
use jiff::fmt::temporal::Pieces;

use crate::capsule::json;

/// The length of `2027-01-02T03:04:05`.
const DATE_AND_TIME: usize = 19;

#[derive(Clone)]
pub struct SinceValue {
    /// The value as the service wrote it.
    pub json: String,
    text: String,
    kind: ValueKind,
}

#[derive(Clone, Copy)]
enum ValueKind {
    /// Integers are kept apart from other numbers, since ids may be too large for a float.
    Integer(i128),
    Number(f64),
    Time(Timestamp),
    Text,
}

impl SinceValue {
    /// `None` unless the JSON is a number or a string.
    pub fn parse(json: &[u8]) -> Option<Self> {
        if !matches!(json.first()?, b'"' | b'-' | b'0'..=b'9') {
            return None;
        }
        let text = json::text_of(json)?.into_owned();
        // Many services send their ids as strings, and XML has nothing else. A string with an
        // exponent does not count as a number, since it is more likely to be hexadecimal.
        let is_decimal = |byte: u8| byte.is_ascii_digit() || byte == b'.';
        let may_be_number = !json.starts_with(b"\"") || text.bytes().all(is_decimal);
        let kind = if let Ok(integer) = text.parse() {
            ValueKind::Integer(integer)
        } else if may_be_number && let Ok(number) = text.parse() {
            ValueKind::Number(number)
        } else {
            text.parse().map_or(ValueKind::Text, ValueKind::Time)
        };
        Some(Self {
            json: String::from_utf8_lossy(json).into(),
            text,
            kind,
        })
    }

    /// Values of different kinds are compared as text.
    pub fn compare(&self, other: &Self) -> Ordering {
        use ValueKind::{Integer, Number, Time};
        match (self.kind, other.kind) {
            (Integer(own), Integer(other)) => own.cmp(&other),
            (Integer(own), Number(other)) => (own as f64).total_cmp(&other),
            (Number(own), Integer(other)) => own.total_cmp(&(other as f64)),
            (Number(own), Number(other)) => own.total_cmp(&other),
            (Time(own), Time(other)) => own.cmp(&other),
            _ => self.text.cmp(&other.text),
        }
    }

    /// If this value is a time after `limit`, returns `limit` as a value. That is written with this
    /// value's offset and number of digits, since some services compare times as text.
    pub fn cut_to(&self, limit: Timestamp) -> Option<Self> {
        if !matches!(self.kind, ValueKind::Time(own) if own > limit) {
            return None;
        }
        let text = self.in_own_style(limit).unwrap_or(limit.to_string());
        Self::parse(&json::quote(text.as_bytes()))
    }

    /// `None` if this value is one of the forms of ISO 8601 that RFC 3339 does not have.
    fn in_own_style(&self, time: Timestamp) -> Option<String> {
        let (start, rest) = self.text.split_at_checked(DATE_AND_TIME)?;
        let (fraction, zone) = rest.split_at(rest.find(['Z', 'z', '+', '-'])?);
        let offset = Pieces::parse(&self.text).ok()?.to_numeric_offset()?;
        let local = offset.to_datetime(time);
        let text = format!(
            "{}{}{}{}{zone}",
            local.date(),
            start.get(10..11)?,
            local.time(),
            fraction.replace(|letter: char| letter.is_ascii_digit(), "0")
        );
        (text.parse().ok() == Some(time)).then_some(text)
    }
}

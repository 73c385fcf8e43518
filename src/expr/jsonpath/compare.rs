//! Equality and order of JSON values. Numbers compare exactly, whatever their size or spelling.

use std::cmp::Ordering;

use super::text;
use crate::capsule::{Outline, json};

pub fn equal(left: &[u8], right: &[u8]) -> bool {
    match (left.first(), right.first()) {
        _ if left == right => true,
        (Some(b'['), Some(b'[')) => {
            let [left, right] =
                [left, right].map(|array| text::children(array, &Outline::of_valid(array)));
            left.len() == right.len()
                && std::iter::zip(left, right).all(|(one, other)| equal(one, other))
        }
        (Some(b'{'), Some(b'{')) => {
            let [left, right] =
                [left, right].map(|object| text::members(object, &Outline::of_valid(object)));
            left.len() == right.len()
                && left
                    .iter()
                    .all(|(name, one)| right.get(name).is_some_and(|other| equal(one, other)))
        }
        _ => order(left, right) == Some(Ordering::Equal),
    }
}

/// The order of two numbers or two strings. Any other pair of values has no order.
pub fn order(left: &[u8], right: &[u8]) -> Option<Ordering> {
    let is_whole = |number: &[u8]| number.iter().all(u8::is_ascii_digit);
    match (left.first()?, right.first()?) {
        (b'"', b'"') => Some(json::bytes_of(left)?.cmp(&json::bytes_of(right)?)),
        // Of two whole numbers with no sign and no leading zero, the longer is the larger.
        (b'1'..=b'9', b'1'..=b'9') if is_whole(left) && is_whole(right) => {
            Some((left.len(), left).cmp(&(right.len(), right)))
        }
        (b'-' | b'0'..=b'9', b'-' | b'0'..=b'9') => {
            let (left, right) = (str::from_utf8(left).ok()?, str::from_utf8(right).ok()?);
            Some(match (left.parse::<i64>(), right.parse::<i64>()) {
                (Ok(left), Ok(right)) => left.cmp(&right),
                _ => Decimal::new(left).order(&Decimal::new(right)),
            })
        }
        _ => None,
    }
}

/// The position of the value's kind in jq's order.
pub fn rank(value: &[u8]) -> u8 {
    match value.first() {
        Some(b'n') => 0,
        Some(b'f') => 1,
        Some(b't') => 2,
        Some(b'"') => 4,
        Some(b'[') => 5,
        Some(b'{') => 6,
        _ => 3,
    }
}

/// If `value` is a string that spells a number and `other` is a number, returns the digits of
/// `value`. Otherwise returns `value`.
#[inline]
pub fn like<'a>(value: &'a [u8], other: &[u8]) -> &'a [u8] {
    match (value, other) {
        ([b'"', text @ .., b'"'], [b'-' | b'0'..=b'9', ..]) if json::spells_number(text) => text,
        _ => value,
    }
}

/// A number as `sign` × 0.`digits` × 10^`exponent`, where `digits` neither starts nor ends with a
/// zero. Each number has one such form, so the parts can be compared.
struct Decimal {
    sign: i8,
    exponent: i128,
    digits: String,
}

impl Decimal {
    fn new(number: &str) -> Decimal {
        let unsigned = number.trim_start_matches('-');
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let written = [whole, fraction].concat();
        let digits = written.trim_start_matches('0');
        let beyond = if exponent.starts_with('-') {
            i128::MIN
        } else {
            i128::MAX
        };
        let shift = digits.len() as i128 - fraction.len() as i128;
        Decimal {
            sign: match (digits.is_empty(), number.starts_with('-')) {
                (true, _) => 0,
                (false, true) => -1,
                (false, false) => 1,
            },
            exponent: exponent.parse().unwrap_or(beyond).saturating_add(shift),
            digits: digits.trim_end_matches('0').to_owned(),
        }
    }

    fn order(&self, other: &Decimal) -> Ordering {
        let size = (self.exponent, &self.digits).cmp(&(other.exponent, &other.digits));
        match (self.sign, other.sign) {
            (1, 1) => size,
            (-1, -1) => size.reverse(),
            (own, others) => own.cmp(&others),
        }
    }
}

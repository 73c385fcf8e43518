//! Conversions from Rust's types to jq values, which jaq requires.

use jaq_core::val::Range;

use super::budget::{self, VALUE_COST};
use super::value::{EXACT, Value};

impl FromIterator<Self> for Value {
    fn from_iter<I: IntoIterator<Item = Self>>(elements: I) -> Self {
        let mut depth = 0;
        let elements = elements
            .into_iter()
            .take_while(|_| budget::spend(2 * VALUE_COST));
        let array = elements
            .inspect(|element| depth = depth.max(element.depth))
            .map(|element| element.val)
            .collect();
        Self::new(array, depth + 1)
    }
}

impl From<bool> for Value {
    fn from(value: bool) -> Self {
        Self::new(value.into(), 0)
    }
}

impl From<isize> for Value {
    fn from(value: isize) -> Self {
        Self::new(value.into(), 0)
    }
}

impl From<usize> for Value {
    fn from(value: usize) -> Self {
        Self::new(value.into(), 0)
    }
}

/// A float with no fraction becomes an integer, because jq has one kind of number and writes `4 /
/// 2` as `2`.
impl From<f64> for Value {
    fn from(value: f64) -> Self {
        if value.fract() == 0.0 && value.abs() < EXACT {
            Self::from(value as isize)
        } else {
            Self::new(value.into(), 0)
        }
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::string(text)
    }
}

impl From<Range<Self>> for Value {
    fn from(range: Range<Self>) -> Self {
        let bounds = [("start", range.start), ("end", range.end)];
        Self::object(bounds.map(|(name, bound)| (name, bound.unwrap_or_default())))
            .unwrap_or_default()
    }
}

//! Runs a compiled query or test on one document.

use std::borrow::Cow;
use std::cmp::Ordering;

use foldhash::HashMap;
use regex::Regex;
use smallvec::SmallVec;

use super::compile::{Operand, Pick, QueryPath, QuerySegment, Relation, Rules, Test};
use super::{compare, pattern, text};
use crate::capsule::{Outline, Shape, json};

/// A value's JSON text, or nothing.
type OperandValue<'v> = Option<Cow<'v, [u8]>>;

/// The text of each value that a query has found.
pub type Found<'json> = SmallVec<[&'json [u8]; 4]>;

/// One run of a query or a test. `'v` is how long both the document and the query live.
pub struct Evaluation<'json, 'v> {
    /// The document with the white space around it, as `outline` describes it.
    root: &'json [u8],
    outline: &'v Outline,
    constants: HashMap<usize, OperandValue<'v>>,
    /// The pattern that was last taken from the document, with whether it must match the whole
    /// string, and its compiled form. The next element usually has the same pattern.
    last_pattern: Option<((String, bool), Option<Regex>)>,
}

impl<'json: 'v, 'v> Evaluation<'json, 'v> {
    pub fn new(root: &'json [u8], outline: &'v Outline) -> Self {
        Evaluation {
            root,
            outline,
            constants: HashMap::default(),
            last_pattern: None,
        }
    }

    /// The outline of `value`. Only a value inside the document needs a scan, since the outline of
    /// the document itself is at hand.
    #[inline(always)]
    fn outline_of(&self, value: &[u8]) -> Cow<'v, Outline> {
        if std::ptr::eq(value, self.root) {
            Cow::Borrowed(self.outline)
        } else {
            Cow::Owned(Outline::of_valid(value))
        }
    }

    /// The value at the names and indexes that the path starts with.
    fn stem(&self, path: &QueryPath, current: &'json [u8]) -> Option<&'json [u8]> {
        let start = if path.absolute { self.root } else { current };
        if std::ptr::eq(start, self.root) {
            // Most conditions come here, so this case does without the `Cow` of `outline_of`.
            return path.stem.read(start, self.outline);
        }
        path.stem.read(start, &Outline::of_valid(start))
    }

    pub fn select(&mut self, path: &'v QueryPath, current: &'json [u8]) -> Found<'json> {
        let mut values = Found::new();
        if path.stem.is_whole() && !path.rest.is_empty() {
            // `stem` would return the document without its white space. `outline_of` would not
            // recognise that slice, and would scan the document again.
            values.push(if path.absolute { self.root } else { current });
        } else {
            values.extend(self.stem(path, current));
        }
        for segment in &path.rest {
            for value in std::mem::take(&mut values) {
                self.apply(segment, value, &mut values);
            }
        }
        values
    }

    fn apply(&mut self, segment: &'v QuerySegment, value: &'json [u8], found: &mut Found<'json>) {
        let outline = &*self.outline_of(value);
        let children = || text::children(value, outline);
        for pick in &segment.picks {
            match pick {
                Pick::One(place) => {
                    if let Some(child) = place.read(value, outline) {
                        found.push(child);
                    }
                }
                Pick::All => found.extend(children()),
                Pick::Slice(start, end, step) if outline.shape == Shape::Array => {
                    slice(&children(), *start, *end, *step, found);
                }
                Pick::Slice(..) => {}
                Pick::Where(test) => {
                    found.extend(
                        children()
                            .into_iter()
                            .filter(|child| self.holds(test, child)),
                    );
                }
            }
        }
        if segment.descend {
            for child in children() {
                self.apply(segment, child, found);
            }
        }
    }

    pub fn holds(&mut self, test: &'v Test, current: &'json [u8]) -> bool {
        match test {
            Test::Any(tests) => tests.iter().any(|test| self.holds(test, current)),
            Test::All(tests) => tests.iter().all(|test| self.holds(test, current)),
            Test::Not(test) => !self.holds(test, current),
            Test::Exists(operand) => self.value(operand, current).is_some(),
            Test::Truthy(operand) => self
                .value(operand, current)
                .is_some_and(|value| json::is_truthy(&value)),
            Test::AnyTruthy(path) => self.select(path, current).into_iter().any(json::is_truthy),
            Test::Compare(left, relation, right, rules) => {
                let left = self.value(left, current);
                let right = self.value(right, current);
                // In a condition, a missing value is `null`, as in jq. By the RFC it equals only
                // another missing value.
                let missing = (*rules != Rules::Standard).then_some(json::NULL);
                let (Some(left), Some(right)) =
                    (left.as_deref().or(missing), right.as_deref().or(missing))
                else {
                    return left.is_none()
                        && right.is_none()
                        && !matches!(relation, Relation::Less);
                };
                let (left, right) = match rules {
                    Rules::Standard | Rules::Jq => (left, right),
                    Rules::Condition => (compare::like(left, right), compare::like(right, left)),
                };
                let is_less = || match compare::order(left, right) {
                    Some(order) => order.is_lt(),
                    None => *rules == Rules::Jq && compare::rank(left) < compare::rank(right),
                };
                match relation {
                    Relation::Equal => compare::equal(left, right),
                    Relation::Less => is_less(),
                    Relation::LessOrEqual => is_less() || compare::equal(left, right),
                }
            }
            Test::Matches(subject, regex) => string(&self.value(subject, current))
                .is_some_and(|subject| regex.is_match(&subject)),
            Test::MatchesFound {
                subject,
                pattern,
                whole,
            } => {
                let both = string(&self.value(subject, current))
                    .zip(string(&self.value(pattern, current)));
                both.is_some_and(|(subject, pattern)| {
                    self.regex((pattern, *whole))
                        .is_some_and(|regex| regex.is_match(&subject))
                })
            }
        }
    }

    fn regex(&mut self, wanted: (String, bool)) -> Option<&Regex> {
        self.last_pattern.take_if(|(last, _)| *last != wanted);
        let (_, regex) = self.last_pattern.get_or_insert_with(|| {
            let regex = pattern::compile(&wanted.0, wanted.1).ok();
            (wanted, regex)
        });
        regex.as_ref()
    }

    #[inline(always)]
    fn value(&mut self, operand: &'v Operand, current: &'json [u8]) -> OperandValue<'v> {
        match operand {
            Operand::Literal(json) => Some(json.as_bytes().into()),
            Operand::First(path) if path.is_singular() => {
                self.stem(path, current).map(Cow::Borrowed)
            }
            _ => self.computed(operand, current),
        }
    }

    /// The rarer operands are kept out of line, so that `value` stays small where it is inlined.
    #[inline(never)]
    fn computed(&mut self, operand: &'v Operand, current: &'json [u8]) -> OperandValue<'v> {
        let number = |count: usize| Cow::Owned(count.to_string().into_bytes());
        match operand {
            Operand::Literal(json) => Some(json.as_bytes().into()),
            Operand::First(path) => self
                .select(path, current)
                .first()
                .map(|first| Cow::Borrowed(*first)),
            Operand::Only(path) => match self.select(path, current)[..] {
                [only] => Some(only.into()),
                _ => None,
            },
            Operand::Count(path) => Some(number(self.select(path, current).len())),
            Operand::Length(operand) => length(&self.value(operand, current)?).map(number),
            Operand::Constant(id, operand) => {
                if !self.constants.contains_key(id) {
                    let value = self.value(operand, current);
                    self.constants.insert(*id, value);
                }
                self.constants[id].clone()
            }
        }
    }
}

fn slice<'a>(
    elements: &[&'a [u8]],
    start: Option<i64>,
    end: Option<i64>,
    step: i64,
    found: &mut Found<'a>,
) {
    let length = elements.len() as i64;
    // With a negative step, the slice includes `start` and stops before `end`. Adding one to both
    // bounds gives the same elements as a forward range.
    let bound = |index: i64| {
        let from_start = if index < 0 { length + index } else { index };
        let shifted = if step < 0 { from_start + 1 } else { from_start };
        shifted.clamp(0, length) as usize
    };
    let (low, high) = if step < 0 { (end, start) } else { (start, end) };
    let range = low.map_or(0, bound)..high.map_or(elements.len(), bound);
    let within = elements.get(range).unwrap_or_default().iter().copied();
    let stride = usize::try_from(step.unsigned_abs()).unwrap_or(usize::MAX);
    match step.cmp(&0) {
        Ordering::Greater => found.extend(within.step_by(stride)),
        Ordering::Less => found.extend(within.rev().step_by(stride)),
        Ordering::Equal => {}
    }
}

fn string(value: &OperandValue) -> Option<String> {
    Some(String::from_utf8_lossy(&json::bytes_of(value.as_ref()?)?).into_owned())
}

fn length(value: &[u8]) -> Option<usize> {
    if let Some(b'[' | b'{') = value.first() {
        return Some(text::children(value, &Outline::of_valid(value)).len());
    }
    let starts_character = |byte: &&u8| !(0x80..0xc0).contains(*byte);
    Some(
        json::bytes_of(value)?
            .iter()
            .filter(starts_character)
            .count(),
    )
}

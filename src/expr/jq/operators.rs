//! Arithmetic and order.

use std::cmp::Ordering;
use std::ops::{Add, Div, Mul, Neg, Rem, Sub};

use jaq_core::ops::{Cmp, Math};
use jaq_json::{Num, Val};

use super::budget::VALUE_COST;
use super::value::{EXACT, Error, Fallible, Value, spend};

/// Integers above this size become floats, so that repeated multiplication cannot build a number of
/// unbounded length.
const LARGEST_INTEGER: f64 = 1e38;

fn calculate(left: Value, operator: Math, right: Value) -> Fallible {
    use Val::{Arr, Null, Num as Number, Obj, TStr};
    let cost = match (&left.val, operator, &right.val) {
        (Number(_), Math::Div, Number(_)) if right.number() == Some(0.0) => None,
        (Number(_), Math::Rem, Number(_)) => {
            if left.as_number().is_err() || right.as_number().is_err() {
                return Ok(f64::NAN.into());
            }
            let whole = |value: &Value| match value.val {
                Number(Num::Int(_) | Num::BigInt(_)) => value.val.clone(),
                _ => Val::from(value.number().unwrap_or(0.0) as isize),
            };
            return (whole(&left) % whole(&right))
                .map(|val| Value::new(val, 0))
                .map_err(Error::str);
        }
        (Number(_), _, Number(_)) | (Null, Math::Add, _) | (_, Math::Add, Null) => Some(0),
        (TStr(_), Math::Add, TStr(_))
        | (Arr(_), Math::Add, Arr(_))
        | (Obj(_), Math::Add | Math::Mul, Obj(_)) => Some(left.cost_of_change() + right.size()),
        (Arr(_), Math::Sub, Arr(_)) => Some(left.size() / 64 + right.size()),
        (TStr(_), Math::Div, TStr(separator)) => {
            Some(left.size().saturating_mul(if separator.is_empty() {
                4 * VALUE_COST
            } else {
                VALUE_COST
            }))
        }
        (TStr(text), Math::Mul, Number(_)) => return repeat(text, &right),
        (Number(_), Math::Mul, TStr(text)) => return repeat(text, &left),
        _ => None,
    };
    let Some(cost) = cost else {
        return Err(Error::math(left, operator, right));
    };
    spend(cost)?;
    let depth = left.depth.max(right.depth).max(1);
    let result = Value::new(
        operator.run(left.val, right.val).map_err(Error::str)?,
        depth,
    );
    Ok(match (&result.val, result.number()) {
        (Number(Num::Float(_)), Some(number)) => number.into(),
        (_, Some(number)) if number.abs() > LARGEST_INTEGER => number.into(),
        _ => result,
    })
}

/// A string times a number. A fraction is dropped, and a negative number gives `null`.
fn repeat(text: &[u8], times: &Value) -> Fallible {
    let Some(times) = times.number().filter(|times| *times >= 0.0) else {
        return Ok(Value::default());
    };
    spend(text.len().saturating_mul(times as usize))?;
    Ok(Value::new(Val::utf8_str(text.repeat(times as usize)), 0))
}

macro_rules! operators {
    ($($name:ident $method:ident),*) => {$(
        impl $name for Value {
            type Output = Fallible;

            fn $method(self, right: Self) -> Fallible {
                calculate(self, Math::$name, right)
            }
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul, Div div, Rem rem);

impl Neg for Value {
    type Output = Fallible;

    fn neg(self) -> Fallible {
        Ok(Self::new((-self.val).map_err(Error::str)?, 0))
    }
}

/// The order of values in jq. jaq's own order is not total among large numbers, which can make a
/// sort panic.
fn order(left: &Val, right: &Val) -> Ordering {
    match (left, right) {
        (Val::Num(Num::Int(left)), Val::Num(Num::Int(right))) => left.cmp(right),
        (Val::Num(_), Val::Num(_)) => {
            let (left, right) = (number_key(left), number_key(right));
            left.0
                .cmp(&right.0)
                .then(left.1.total_cmp(&right.1))
                .then_with(|| left.2.cmp(&right.2))
        }
        (Val::Arr(left), Val::Arr(right)) => {
            first_difference(left.iter().zip(right.iter())).then(left.len().cmp(&right.len()))
        }
        (Val::Obj(left), Val::Obj(right)) => {
            let [names, others] = [left, right].map(|members| {
                let mut names = Vec::from_iter(members.keys());
                names.sort();
                names
            });
            names.cmp(&others).then_with(|| {
                first_difference(names.iter().map(|name| (&left[*name], &right[*name])))
            })
        }
        _ => left.cmp(right),
    }
}

fn first_difference<'a>(pairs: impl Iterator<Item = (&'a Val, &'a Val)>) -> Ordering {
    let mut orders = pairs.map(|(left, right)| order(left, right));
    orders
        .find(|order| order.is_ne())
        .unwrap_or(Ordering::Equal)
}

/// A key that sorts numbers: false for NaN, which comes first; then the nearest float; then the
/// exact value, where floats are too coarse to tell integers apart.
fn number_key(val: &Val) -> (bool, f64, Option<Num>) {
    let float = jaq_std::ValT::as_f64(val).filter(|float| !float.is_nan());
    let exact = match val {
        _ if float.is_none_or(|float| float.abs() < EXACT) => None,
        Val::Num(whole @ (Num::Int(_) | Num::BigInt(_))) => Some(whole.clone()),
        _ => float.and_then(|float| Num::from_str_radix(&format!("{float:.0}"), 10)),
    };
    // Adding zero turns -0 into 0.
    (float.is_some(), float.unwrap_or(0.0) + 0.0, exact)
}

impl Ord for Value {
    fn cmp(&self, other: &Self) -> Ordering {
        order(&self.val, &other.val)
    }
}

impl PartialOrd for Value {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Value {}

/// Evaluates a comparison that the user wrote. Text that spells a number is compared with a number
/// as that number. Any other value is neither less than, equal to nor greater than a number.
pub fn compare(left: Value, operator: Cmp, right: Value) -> bool {
    let is_number = |value: &Value| matches!(value.val, Val::Num(_));
    if is_number(&left) == is_number(&right) {
        return operator.run(&left, &right);
    }
    match (left.to_number(), right.to_number()) {
        (Some(left), Some(right)) => operator.run(&left, &right),
        _ => operator == Cmp::Ne,
    }
}

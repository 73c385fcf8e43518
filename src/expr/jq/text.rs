//! Values from and to JSON text.

use std::fmt;
use std::io::Write;

use jaq_core::ValT;
use jaq_json::{Num, Val};

use super::budget;
use super::value::{Error, INPUT_DEPTH, Outcome, Value};
use crate::capsule::json;

/// Reading an integer takes time in the square of its length.
const MOST_DIGITS: usize = 20_000;
/// How much of a value an error holds. A message shows far less, after it has been masked.
const LONGEST_QUOTED: usize = 8 << 10;

impl Value {
    /// `text` is valid JSON.
    pub fn parse(text: &[u8]) -> Outcome {
        let mut runs = text.split(|byte| !byte.is_ascii_digit());
        if text.len() > MOST_DIGITS && runs.any(|digits| digits.len() > MOST_DIGITS) {
            return Err(Error::str(format_args!(
                "a number has over {MOST_DIGITS} digits"
            )));
        }
        let val = jaq_json::read::parse_single(text).map_err(Error::str)?;
        Ok(Self::new(val, INPUT_DEPTH))
    }

    /// The number that it is, or that its text spells.
    pub fn to_number(&self) -> Option<Self> {
        match &self.val {
            Val::Num(_) => Some(self.clone()),
            Val::TStr(text) if text.len() <= MOST_DIGITS && json::spells_number(text) => {
                let text = str::from_utf8(text).ok()?;
                match text.contains(['.', 'e', 'E']) && json::validate(text.as_bytes()).is_err() {
                    true => text.parse::<f64>().ok().map(Self::from),
                    false => Self::from_num(text).ok(),
                }
            }
            _ => None,
        }
    }

    pub fn to_json(&self) -> Outcome<Vec<u8>> {
        let mut out = Vec::new();
        let written = write(&self.val, INPUT_DEPTH, budget::left(), &mut out);
        budget::spend(out.len());
        written.map(|()| out).map_err(Error::str)
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut out = Vec::new();
        write(&self.val, INPUT_DEPTH, LONGEST_QUOTED, &mut out).ok();
        f.write_str(&String::from_utf8_lossy(&out))
    }
}

fn write(val: &Val, depth: u16, most: usize, out: &mut Vec<u8>) -> Result<(), &'static str> {
    let inside = || {
        depth
            .checked_sub(1)
            .ok_or("the result is nested too deeply")
    };
    match val {
        _ if out.len() > most => return Err(budget::EXCEEDED),
        Val::Num(Num::Float(float)) if !float.is_finite() => {
            return Err("the result is not a finite number");
        }
        Val::TStr(text) | Val::BStr(text) => {
            out.push(b'"');
            json::escape_into(text, out);
            out.push(b'"');
        }
        Val::Arr(elements) => {
            let depth = inside()?;
            out.push(b'[');
            for (index, element) in elements.iter().enumerate() {
                out.extend((index > 0).then_some(b','));
                write(element, depth, most, out)?;
            }
            out.push(b']');
        }
        Val::Obj(members) => {
            let depth = inside()?;
            out.push(b'{');
            for (index, (name, value)) in members.iter().enumerate() {
                out.extend((index > 0).then_some(b','));
                write(name, depth, most, out)?;
                out.push(b':');
                write(value, depth, most, out)?;
            }
            out.push(b'}');
        }
        Val::Null | Val::Bool(_) | Val::Num(_) => drop(write!(out, "{val}")),
    }
    Ok(())
}

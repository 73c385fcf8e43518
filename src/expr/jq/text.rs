//! Reads jq values from JSON text, and writes them as JSON text.

use std::fmt;
use std::io::Write;

use jaq_core::ValT;
use jaq_json::{Num, Val};

use super::budget;
use super::value::{Error, Fallible, INPUT_DEPTH, Value};
use crate::capsule::json;

/// Longer numbers are refused, because reading an integer takes time in the square of its length.
const MOST_DIGITS: usize = 20_000;
/// How many bytes of a value an error quotes. The secrets in the message are masked first and the
/// message is shortened afterwards, so this must be long enough to hold a whole secret.
const LONGEST_QUOTED: usize = 8 << 10;

impl Value {
    /// Parses `text`, which must be valid JSON.
    pub fn parse(text: &[u8]) -> Fallible {
        let mut runs = text.split(|byte| !byte.is_ascii_digit());
        if text.len() > MOST_DIGITS && runs.any(|digits| digits.len() > MOST_DIGITS) {
            return Err(Error::str(format_args!(
                "a number has over {MOST_DIGITS} digits"
            )));
        }
        let val = jaq_json::read::parse_single(text).map_err(Error::str)?;
        Ok(Self::new(val, INPUT_DEPTH))
    }

    /// The value itself if it is a number, or the number that it spells if it is a string.
    pub fn to_number(&self) -> Option<Self> {
        match &self.val {
            Val::Num(_) => Some(self.clone()),
            Val::TStr(text) if text.len() <= MOST_DIGITS && json::spells_number(text) => {
                let text = str::from_utf8(text).ok()?;
                if text.contains(['.', 'e', 'E']) && json::validate(text.as_bytes()).is_err() {
                    text.parse::<f64>().ok().map(Self::from)
                } else {
                    Self::from_num(text).ok()
                }
            }
            _ => None,
        }
    }

    /// A string as it is, and any other value as JSON.
    pub fn into_text(self) -> Fallible {
        match self.val {
            Val::TStr(_) => Ok(self),
            _ => self.to_json().map(Self::string),
        }
    }

    pub fn to_json(&self) -> Fallible<Vec<u8>> {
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
        Val::Num(Num::Float(float)) => write_float(*float, out),
        Val::TStr(text) | Val::BStr(text) => {
            out.push(b'"');
            write_escaped(text, out);
            out.push(b'"');
        }
        Val::Arr(elements) => {
            let depth = inside()?;
            out.push(b'[');
            for (index, element) in elements.iter().enumerate() {
                if index > 0 {
                    out.push(b',');
                }
                write(element, depth, most, out)?;
            }
            out.push(b']');
        }
        Val::Obj(members) => {
            let depth = inside()?;
            out.push(b'{');
            for (index, (name, value)) in members.iter().enumerate() {
                if index > 0 {
                    out.push(b',');
                }
                write(name, depth, most, out)?;
                out.push(b':');
                write(value, depth, most, out)?;
            }
            out.push(b'}');
        }
        Val::Null | Val::Bool(_) | Val::Num(_) => {
            write!(out, "{val}").ok();
        }
    }
    Ok(())
}

/// Writes a computed number as jq does: with an exponent only if it would otherwise start with four
/// zeros after the point, or end with sixteen before it.
fn write_float(float: f64, out: &mut Vec<u8>) {
    let scientific = format!("{float:e}");
    let (mantissa, exponent) = scientific.split_once('e').unwrap_or_default();
    let exponent: i32 = exponent.parse().unwrap_or(0);
    let digits = mantissa.bytes().filter(u8::is_ascii_digit).count() as i32;
    if exponent < -4 || exponent >= digits + 15 {
        write!(out, "{mantissa}e{exponent:+03}").ok();
    } else {
        write!(out, "{float}").ok();
    }
}

/// Escapes text as jq does, which differs from `json::escape_into` in three characters. The
/// difference would show in a hash of `tojson`.
fn write_escaped(mut text: &[u8], out: &mut Vec<u8>) {
    while let Some(at) = memchr::memchr3(0x08, 0x0c, 0x7f, text) {
        json::escape_into(&text[..at], out);
        out.extend_from_slice(match text[at] {
            0x08 => br"\b",
            0x0c => br"\f",
            _ => br"\u007f",
        });
        text = &text[at + 1..];
    }
    json::escape_into(text, out);
}

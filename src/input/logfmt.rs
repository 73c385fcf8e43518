//! logfmt: makes a line of `name=value` pairs an object. Values are strings, and a bare name is `true`.

use std::borrow::Cow;

use crate::capsule::{Capsule, json};
use crate::failure::{Failure, Kind};

struct Pair<'a> {
    name: &'a [u8],
    /// `None` for a bare name.
    value: Option<Cow<'a, [u8]>>,
}

pub fn decode(capsule: &mut Capsule) -> Result<(), Failure> {
    // A JSON object is taken as it is: programs mix JSON with logfmt, and the failed records of an earlier run
    // are JSON.
    if capsule.data.text().trim_ascii_start().starts_with(b"{") && capsule.data.is_object() {
        return Ok(());
    }
    let mut fault = Some("the line has no name=value");
    let mut name = Vec::new();
    capsule.decode(|mut rest, object| {
        while !rest.trim_ascii_start().is_empty() {
            let pair = match take_pair(&mut rest) {
                Ok(pair) => pair,
                Err(cause) => {
                    fault = Some(cause);
                    return;
                }
            };
            name.clear();
            json::escape_into(pair.name, &mut name);
            match pair.value {
                Some(text) => {
                    object.add_string(&name, &text);
                    fault = None;
                }
                None => object.add_json(&name, b"true"),
            }
        }
    });
    let Some(cause) = fault else {
        return Ok(());
    };
    capsule.data.revert();
    Err(Failure::new(
        Kind::Input,
        format!("invalid logfmt: {cause}"),
    ))
}

fn take_pair<'a>(rest: &mut &'a [u8]) -> Result<Pair<'a>, &'static str> {
    let take = |rest: &mut &'a [u8], stop: u8| {
        let length = rest
            .iter()
            .position(|byte| byte.is_ascii_whitespace() || *byte == stop);
        rest.split_off(..length.unwrap_or(rest.len()))
            .unwrap_or_default()
    };
    *rest = rest.trim_ascii_start();
    let name = take(rest, b'=');
    // A line with an empty or quoted name is prose or another format, so none of its pairs can be trusted.
    if name.is_empty() {
        return Err("a `=` has no name before it");
    }
    if name.contains(&b'"') {
        return Err("a quote stands outside a value");
    }
    let Some(value) = rest.strip_prefix(b"=") else {
        return Ok(Pair { name, value: None });
    };
    *rest = value;
    if !value.starts_with(b"\"") {
        let value = Some(take(rest, b' ').into());
        return Ok(Pair { name, value });
    }
    let mut end = 1;
    loop {
        end += value
            .get(end..)
            .and_then(|text| memchr::memchr2(b'"', b'\\', text))
            .ok_or("a quote is not closed")?;
        if value[end] == b'"' {
            break;
        }
        end += 2;
    }
    *rest = &value[end + 1..];
    let value = Some(unescaped(&value[..=end]));
    Ok(Pair { name, value })
}

/// The text of a quoted value. Some loggers escape as JSON does, and others only quotes and backslashes.
fn unescaped(quoted: &[u8]) -> Cow<'_, [u8]> {
    let inner = &quoted[1..quoted.len() - 1];
    if !inner.contains(&b'\\') {
        return inner.into();
    }
    if let Some(text) = json::text_of(quoted) {
        return text.into_owned().into_bytes().into();
    }
    let mut bytes = inner.iter().copied().peekable();
    let next = || {
        bytes.next().map(|byte| {
            bytes
                .next_if(|next| byte == b'\\' && b"\"\\".contains(next))
                .unwrap_or(byte)
        })
    };
    std::iter::from_fn(next).collect()
}

//! logfmt: makes a line of `name=value` pairs an object. Values are strings, and a bare name is `true`.

use std::borrow::Cow;

use crate::capsule::{Capsule, json};
use crate::failure::{Failure, Kind};

type Pair<'a> = (&'a [u8], Option<Cow<'a, [u8]>>);

pub fn decode(capsule: &mut Capsule) -> Result<(), Failure> {
    // Programs mix the two, and a failed record comes back as JSON.
    if capsule.data.text().trim_ascii_start().starts_with(b"{") && capsule.data.is_object() {
        return Ok(());
    }
    let (mut fault, mut name) = (Some("the line has no name=value"), Vec::new());
    capsule.decode(|mut rest, object| {
        while !rest.trim_ascii_start().is_empty() {
            let (written, value) = match take_pair(&mut rest) {
                Ok(pair) => pair,
                Err(cause) => return fault = Some(cause),
            };
            name.clear();
            json::escape_into(written, &mut name);
            match value {
                Some(text) => {
                    object.add_string(&name, &text);
                    fault = None;
                }
                None => object.add_json(&name, b"true"),
            }
        }
    });
    fault.map_or(Ok(()), |cause| {
        capsule.data.revert();
        Err(Failure::new(
            Kind::Input,
            format!("invalid logfmt: {cause}"),
        ))
    })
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
    // Such a line is prose or another format, and what looks like a pair in it may be none.
    if name.is_empty() {
        return Err("a `=` has no name before it");
    }
    if name.contains(&b'"') {
        return Err("a quote stands outside a value");
    }
    let Some(value) = rest.strip_prefix(b"=") else {
        return Ok((name, None));
    };
    *rest = value;
    if !value.starts_with(b"\"") {
        return Ok((name, Some(take(rest, b' ').into())));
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
    Ok((name, Some(unescaped(&value[..=end]))))
}

/// Writers escape as JSON does, or only quotes and backslashes.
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

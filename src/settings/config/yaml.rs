//! Converts YAML to JSON text. A number keeps its spelling, and a YAML number that is not valid in
//! JSON, such as `007`, becomes a string.

use std::fmt;

use anyhow::{Result, anyhow};
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_saphyr::Spanned;

use super::node::object;
use crate::capsule::json;

enum Yaml {
    Json(Vec<u8>),
    /// A number. Its spelling is taken from the YAML source, since the parsed value would lose it.
    Number,
    List(Vec<Spanned<Yaml>>),
    Map(Vec<(String, Spanned<Yaml>)>),
}

pub fn to_json(source: &str) -> Result<Vec<u8>> {
    let options = serde_saphyr::options! {
        strict_booleans: true,
        // YAML reads the first word of an unquoted `!metadata x` as a tag. Without this option, the
        // word would be dropped silently.
        reject_unsupported_tags: true,
    };
    let document = serde_saphyr::from_str_with_options(source, options).map_err(|error| {
        // The error's snippet is left out, because it quotes the file, which may hold a secret.
        let reason = error
            .without_snippet()
            .render_with_formatter(&serde_saphyr::UserMessageFormatter);
        let hint = if reason.contains("tag") || reason.contains("flow") {
            "; put a value in quotes if it starts with !, or has ${...} inside brackets or braces"
        } else if reason.contains("mapping values") {
            "; check the indentation, and put a value in quotes if it holds a colon and a space"
        } else {
            ""
        };
        anyhow!("invalid YAML: {reason}{hint}")
    })?;
    Ok(write(&document, source))
}

fn write(node: &Spanned<Yaml>, source: &str) -> Vec<u8> {
    match &node.value {
        Yaml::Json(json) => json.clone(),
        Yaml::Number => {
            let span = node.defined.span();
            let extent = span.byte_offset().zip(span.byte_len());
            let written = extent
                .and_then(|(start, length)| source.get(start as usize..(start + length) as usize));
            let written = written.unwrap_or_default().as_bytes();
            match json::validate(written) {
                Ok(()) => written.to_vec(),
                Err(_) => json::quote(written),
            }
        }
        Yaml::List(items) => json::array(items.iter().map(|item| write(item, source))),
        Yaml::Map(members) => object(
            members
                .iter()
                .map(|(name, value)| (name, write(value, source))),
        ),
    }
}

impl<'de> Deserialize<'de> for Yaml {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyValue)
    }
}

struct AnyValue;

impl<'de> Visitor<'de> for AnyValue {
    type Value = Yaml;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a value that JSON can hold")
    }

    fn visit_unit<E>(self) -> Result<Yaml, E> {
        Ok(Yaml::Json(json::NULL.to_vec()))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Yaml, E> {
        Ok(Yaml::Json(value.to_string().into_bytes()))
    }

    fn visit_str<E>(self, value: &str) -> Result<Yaml, E> {
        Ok(Yaml::Json(json::quote(value)))
    }

    fn visit_i64<E>(self, _: i64) -> Result<Yaml, E> {
        Ok(Yaml::Number)
    }

    fn visit_u64<E>(self, _: u64) -> Result<Yaml, E> {
        Ok(Yaml::Number)
    }

    fn visit_i128<E>(self, _: i128) -> Result<Yaml, E> {
        Ok(Yaml::Number)
    }

    fn visit_u128<E>(self, _: u128) -> Result<Yaml, E> {
        Ok(Yaml::Number)
    }

    fn visit_f64<E>(self, _: f64) -> Result<Yaml, E> {
        Ok(Yaml::Number)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Yaml, A::Error> {
        let items = std::iter::from_fn(|| items.next_element().transpose());
        items.collect::<Result<_, _>>().map(Yaml::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Yaml, A::Error> {
        let members = std::iter::from_fn(|| members.next_entry().transpose());
        members.collect::<Result<_, _>>().map(Yaml::Map)
    }
}

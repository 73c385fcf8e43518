//! A value in a job file together with its location, and the errors that name that location.

use std::collections::HashSet;
use std::fmt::Display;

use anyhow::{Error, Result, anyhow};
use serde::de::DeserializeOwned;

use crate::capsule::{Outline, json};

const NOT_A_MAP: &str = "expected a map of names and values";

/// A name in a map, and its value.
pub type Member<'a> = (String, ConfigNode<'a>);

#[derive(Clone)]
pub struct ConfigNode<'a> {
    file: &'a str,
    /// The number of the step that the value is in, if `path` starts at that step and not at the
    /// top of the file.
    step: Option<usize>,
    /// The path to this value, such as `.processors[2].settings`.
    path: String,
    /// The value, as JSON that is known to be valid and has no white space between tokens.
    pub json: &'a [u8],
}

impl<'a> ConfigNode<'a> {
    pub fn root(file: &'a str, json: &'a [u8]) -> Self {
        ConfigNode {
            file,
            step: None,
            path: String::new(),
            json,
        }
    }

    fn child(&self, step: impl Display, json: &'a [u8]) -> Self {
        ConfigNode {
            file: self.file,
            step: self.step,
            path: format!("{}{step}", self.path),
            json,
        }
    }

    /// The same value, with its location given as the number that messages use for the step.
    pub fn as_step(&self, number: usize) -> Self {
        ConfigNode {
            step: Some(number),
            ..Self::root(self.file, self.json)
        }
    }

    /// An empty map at this location.
    pub fn emptied(&self) -> Self {
        self.child("", b"{}")
    }

    pub fn location(&self) -> String {
        let mut location = self.file.to_owned();
        if let Some(number) = self.step {
            location += &format!(": step {number}");
        }
        match self.path.trim_start_matches('.') {
            "" => location,
            path => format!("{location}: {path}"),
        }
    }

    pub fn error(&self, message: impl Display) -> Error {
        anyhow!("{}: {message}", self.location())
    }

    pub fn is_null(&self) -> bool {
        self.json == json::NULL
    }

    /// Whether the value counts as not given. Substation, whose configs are read as job files,
    /// writes an unset field as `null` or as an empty string.
    pub fn is_absent(&self) -> bool {
        self.is_null() || self.json == b"\"\""
    }

    pub fn is_list(&self) -> bool {
        self.json.starts_with(b"[")
    }

    pub fn is_map(&self) -> bool {
        self.json.starts_with(b"{")
    }

    /// A string's content, or a number or boolean as written.
    pub fn text(&self) -> Result<String> {
        if self.is_list() || self.is_map() {
            return Err(self.error("expected one value, not a list or a map; put text that starts with [ or { in quotes"));
        }
        json::text_of(self.json)
            .map(Into::into)
            .ok_or_else(|| self.error("not valid Unicode"))
    }

    /// The text of each item that is not absent.
    pub fn texts(&self) -> Result<Vec<String>> {
        let items = self.items().into_iter().filter(|item| !item.is_absent());
        items.map(|item| item.text()).collect()
    }

    pub fn switch(&self) -> Result<bool> {
        match self.json {
            b"true" => Ok(true),
            b"false" => Ok(false),
            _ => Err(self.error("expected true or false")),
        }
    }

    /// A list's items, or any other value as the only item.
    pub fn items(&self) -> Vec<Self> {
        let Some(items) = json::elements(self.json) else {
            return vec![self.clone()];
        };
        let items = items.enumerate();
        items
            .map(|(index, item)| self.child(format_args!("[{index}]"), item))
            .collect()
    }

    pub fn members(&self) -> Result<Vec<Member<'a>>> {
        if !self.is_map() {
            return Err(self.error(NOT_A_MAP));
        }
        let outline = Outline::of(self.json).map_err(|_| self.error(NOT_A_MAP))?;
        let mut seen = HashSet::new();
        let members = outline.members.iter().map(|member| {
            let name = self.child("", &self.json[member.name()]).text()?;
            let value = self.child(format_args!(".{name}"), &self.json[member.value()]);
            if !seen.insert(name.clone()) {
                return Err(value.error("given twice"));
            }
            Ok((name, value))
        });
        members.collect()
    }

    /// A member, unless it is missing or absent.
    pub fn get(&self, name: &str) -> Result<Option<Self>> {
        let member = self
            .members()?
            .into_iter()
            .find(|(written, _)| written == name);
        Ok(member
            .map(|(_, value)| value)
            .filter(|value| !value.is_absent()))
    }

    pub fn require(&self, name: &str) -> Result<Self> {
        self.get(name)?
            .ok_or_else(|| self.error(format_args!("`{name}` is missing")))
    }

    pub fn text_at(&self, name: &str) -> Result<Option<String>> {
        self.get(name)?.map(|value| value.text()).transpose()
    }

    pub fn require_text(&self, name: &str) -> Result<String> {
        self.require(name)?.text()
    }

    pub fn switch_at(&self, name: &str) -> Result<bool> {
        self.get(name)?.map_or(Ok(false), |value| value.switch())
    }

    /// Refuses a member that has another name than those in `known`, unless it is absent.
    pub fn allow_only(&self, known: &[&str]) -> Result<()> {
        for (name, value) in self.members()? {
            if !value.is_absent() && !known.contains(&name.as_str()) {
                return Err(value.error(unknown(&name, known)));
            }
        }
        Ok(())
    }

    /// Deserializes `json`, which is a rewritten form of this node, so that an error names a
    /// location inside this node.
    pub fn parse<T: DeserializeOwned>(&self, json: &[u8]) -> Result<T> {
        let mut reader = serde_json::Deserializer::from_slice(json);
        serde_path_to_error::deserialize(&mut reader).map_err(|error| {
            let path = format!(".{}", error.path());
            // Serde's line and column refer to `json` and not to the file. They would mislead the
            // user, so they are cut from the message.
            let position = format!(
                " at line {} column {}",
                error.inner().line(),
                error.inner().column()
            );
            let message = error.inner().to_string().replace(&position, "");
            self.child(path.trim_end_matches('.'), b"")
                .error(reword(message))
        })
    }
}

/// Rewrites serde's messages, which speak of structs and tagged enums, in words that a user knows.
fn reword(message: String) -> String {
    let (problem, expected) = message.split_once(", expected ").unwrap_or((&message, ""));
    let name = problem.split(['`', '"']).nth(1).unwrap_or_default();
    if problem.starts_with("unknown ") || expected == r#""type" or "settings""# {
        let known: Vec<_> = expected.split(['`', '"']).skip(1).step_by(2).collect();
        unknown(name, &known)
    } else if problem.starts_with("missing field") {
        format!("`{name}` is missing")
    } else if expected.starts_with("struct ") || expected.starts_with("adjacently tagged") {
        NOT_A_MAP.to_owned()
    } else if problem == "expected value" {
        "expected a name".to_owned()
    } else {
        message
    }
}

/// Says that `name` is not one of `known`, and what may have been meant.
pub fn unknown(name: &str, known: &[impl AsRef<str>]) -> String {
    const MOST_LISTED: usize = 12;
    let known: Vec<&str> = known.iter().map(AsRef::as_ref).collect();
    let lowercase = name.to_lowercase();
    let likeness = |other: &str| {
        // Jaro-Winkler underrates one slip in a short name, such as `ulr`.
        if strsim::osa_distance(&lowercase, other) <= 1 {
            return 1.0;
        }
        strsim::jaro_winkler(&lowercase, other)
    };
    let nearest = known
        .iter()
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    let advice = match nearest {
        None => "nothing is expected here".to_owned(),
        Some(nearest) if likeness(nearest) > 0.75 => format!("did you mean `{nearest}`?"),
        Some(nearest) if known.len() > MOST_LISTED => format!("the nearest is `{nearest}`"),
        Some(_) => format!("the choices are {}", known.join(", ")),
    };
    format!("`{name}` is not known; {advice}")
}

/// The JSON object with these names and JSON values.
pub fn object(members: impl IntoIterator<Item = (impl AsRef<[u8]>, Vec<u8>)>) -> Vec<u8> {
    let members = members
        .into_iter()
        .map(|(name, value)| [json::quote(name), value].join(&b':'));
    [b"{", &members.collect::<Vec<_>>().join(&b',')[..], b"}"].concat()
}

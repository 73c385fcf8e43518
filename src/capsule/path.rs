//! The three spellings of a path: Substation's `a.b.0`, jq's `.a.b[0]`, and JSONPath.

use std::fmt;
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};

use crate::expr::{Query, Selector};

#[derive(Debug)]
pub struct Path {
    text: String,
    in_metadata: bool,
    pub(super) route: Route,
}

#[derive(Debug)]
pub(super) enum Route {
    One(Segments),
    Many(Query),
}

#[derive(Debug, Default)]
pub(super) struct Segments {
    /// The names joined by dots, so that any run of them is a slice.
    dotted: String,
    pub list: Vec<Segment>,
    /// Whether a member named `a.b` may stand in for `a`, then `b`.
    pub joins: bool,
}

#[derive(Debug)]
pub(super) struct Segment {
    name: Option<Range<usize>>,
    /// `a.0` has both a name and an index; the document decides.
    pub index: Option<i64>,
}

impl Segment {
    pub fn appends(&self) -> bool {
        self.name.is_some() && self.index == Some(-1)
    }
}

impl Segments {
    fn push(&mut self, name: Option<&str>, index: Option<i64>) {
        let name = name.map(|name| {
            self.dotted.push('.');
            self.dotted.push_str(name);
            self.dotted.len() - name.len()..self.dotted.len()
        });
        self.list.push(Segment { name, index });
    }

    /// The member name that the segments `first..=last` spell together.
    pub fn name(&self, first: usize, last: usize) -> Option<&str> {
        let start = self.list[first].name.as_ref()?.start;
        Some(&self.dotted[start..self.list[last].name.as_ref()?.end])
    }
}

impl Path {
    pub fn parse(text: &str) -> Result<Self> {
        let metadata = text
            .strip_prefix("!metadata")
            .filter(|rest| rest.is_empty() || rest.starts_with(' '))
            .map(str::trim);
        let route = match metadata.unwrap_or(text) {
            "" if metadata.is_none() => bail!("a path cannot be empty"),
            "" | "@this" | "." => Ok(Route::One(Segments::default())),
            rest if rest.starts_with('$') => jsonpath(rest),
            rest if rest.starts_with('.') => jq(rest).map(Route::One),
            rest => substation(rest).map(Route::One),
        };
        Ok(Self {
            text: text.to_owned(),
            in_metadata: metadata.is_some(),
            route: route.with_context(|| format!("path `{text}`"))?,
        })
    }

    /// A path that is written to, and so must name one place.
    pub fn parse_target(text: &str) -> Result<Self> {
        let path = Self::parse(text)?;
        ensure!(
            !path.is_plural(),
            "path `{text}` can match several values, but must name one place"
        );
        Ok(path)
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn in_metadata(&self) -> bool {
        self.in_metadata
    }

    pub fn is_plural(&self) -> bool {
        matches!(self.route, Route::Many(_))
    }

    /// Whether it names the whole record, or all the metadata.
    pub fn is_whole(&self) -> bool {
        matches!(&self.route, Route::One(segments) if segments.list.is_empty())
    }

    /// Whether using it needs the record to be JSON.
    pub fn is_field(&self) -> bool {
        !self.in_metadata && !self.is_whole()
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}

fn jsonpath(text: &str) -> Result<Route> {
    let query = Query::parse(text)?;
    let Some(selectors) = query.singular() else {
        return Ok(Route::Many(query));
    };
    let mut segments = Segments::default();
    for selector in selectors {
        match selector {
            Selector::Name(name) => segments.push(Some(&name), None),
            Selector::Index(index) => segments.push(None, Some(index)),
        }
    }
    Ok(Route::One(segments))
}

fn jq(text: &str) -> Result<Segments> {
    let mut segments = Segments {
        joins: true,
        ..Segments::default()
    };
    let mut rest = text;
    while !rest.is_empty() {
        let dotted = rest.strip_prefix('.');
        rest = dotted.unwrap_or(rest);
        if let Some(inside) = rest.strip_prefix('[') {
            rest = bracket(inside, &mut segments)?;
        } else if dotted.is_none() {
            bail!("expected `.` or `[` before `{rest}`");
        } else if rest.starts_with('"') {
            rest = quoted_name(rest, &mut segments)?;
        } else {
            rest = bare_name(rest, &mut segments)?;
        }
    }
    Ok(segments)
}

/// Brackets are taken here too, since `${items[0].id}` can mean nothing else.
fn substation(text: &str) -> Result<Segments> {
    jq(&format!(".{text}"))
}

fn bracket<'a>(inside: &'a str, segments: &mut Segments) -> Result<&'a str> {
    if inside.starts_with('"') {
        return quoted_name(inside, segments)?
            .strip_prefix(']')
            .context("expected `]`");
    }
    let (index, rest) = inside.split_once(']').context("expected `]`")?;
    let index = index.trim().parse().ok().context(
        "brackets hold an index or a name in double quotes; for several values use JSONPath, as in $.a[*]",
    )?;
    segments.push(None, Some(index));
    Ok(rest)
}

fn quoted_name<'a>(text: &'a str, segments: &mut Segments) -> Result<&'a str> {
    let mut strings = serde_json::Deserializer::from_str(text).into_iter::<String>();
    let name = strings
        .next()
        .and_then(Result::ok)
        .context("a quoted name must be a JSON string")?;
    segments.push(Some(&name), None);
    Ok(&text[strings.byte_offset()..])
}

fn bare_name<'a>(text: &'a str, segments: &mut Segments) -> Result<&'a str> {
    let mut name = String::new();
    let mut end = text.len();
    let mut characters = text.char_indices();
    while let Some((at, character)) = characters.next() {
        match character {
            '.' | '[' => {
                end = at;
                break;
            }
            '\\' => name.push(characters.next().context("a backslash ends the path")?.1),
            _ => name.push(character),
        }
    }
    let written = &text[..end];
    ensure!(!written.is_empty(), "a name is missing next to a dot");
    ensure!(
        !matches!(written, "#" | "*") && !written.starts_with("#("),
        "for several values use JSONPath, as in $.a[*].b"
    );
    let index = written
        .parse()
        .ok()
        .filter(|index: &i64| *index >= -1 && index.to_string() == written);
    segments.push(Some(&name), index);
    Ok(&text[end..])
}

//! The three spellings of a path: `a.b.0` as in the tool Substation, jq's `.a.b[0]`, and JSONPath.

use std::borrow::Cow;
use std::fmt;

use anyhow::{Context, Result, bail, ensure};

use super::jq::outside_strings;
use super::jsonpath::Query;
use crate::capsule::{Capsule, Document, Outline, Place, Splice, json};
use crate::failure::{Failure, Kind};

#[derive(Clone, Debug)]
pub struct Path {
    text: String,
    in_metadata: bool,
    /// For a path that can match several values, the place that holds them.
    place: Place,
    /// The JSONPath query, if the path can match several values.
    query: Option<Box<Query>>,
}

/// The modifiers of GJSON, the language in which Substation's paths are written. They are refused,
/// because `a.@keys` would otherwise name a member that is never there.
const GJSON_MODIFIERS: [&str; 13] = [
    "dig", "flatten", "fromstr", "group", "join", "keys", "pretty", "reverse", "this", "tostr",
    "ugly", "valid", "values",
];

impl Path {
    pub fn parse(text: &str) -> Result<Self> {
        let metadata = text
            .strip_prefix("!metadata")
            .filter(|rest| rest.is_empty() || rest.starts_with(' '))
            .map(str::trim);
        let mut query = None;
        let place = match metadata.unwrap_or(text) {
            "" if metadata.is_none() => bail!("a path cannot be empty"),
            "" | "@this" | "." => Ok(Place::default()),
            rest if rest.starts_with('$') => {
                Query::parse(rest).map(|parsed| query.insert(Box::new(parsed)).stem().clone())
            }
            rest if rest.starts_with('.') => jq(rest),
            rest => substation(rest),
        };
        Ok(Self {
            text: text.to_owned(),
            in_metadata: metadata.is_some(),
            place: place.with_context(|| format!("path `{text}`"))?,
            query: query.filter(|query| !query.is_singular()),
        })
    }

    /// Parses a path that is written to, and so must name one place.
    pub fn parse_target(text: &str) -> Result<Self> {
        let path = Self::parse(text)?;
        ensure!(
            !path.is_plural(),
            "path `{text}` can match several values, but must name one place"
        );
        Ok(path)
    }

    /// Whether the text must be read as a path rather than as jq: it is JSONPath, names metadata,
    /// or has only names, dots and indexes.
    pub fn is_only_a_path(text: &str) -> bool {
        let is_jsonpath = text == "$" || text.starts_with("$.") || text.starts_with("$[");
        is_jsonpath
            || text.is_empty()
            || text.starts_with("!metadata")
            || has_only(text, b"") && Self::parse(text).is_ok()
    }

    /// Parses a path that is read. An unquoted name must have no character that is an operator in
    /// jq or GJSON, or a mistyped expression would silently be a missing member.
    pub fn parse_read(text: &str) -> Result<Self> {
        let path = Self::parse(text)?;
        let names = text.strip_prefix("!metadata").map_or(text, str::trim);
        let others: &[u8] = if names.starts_with('.') {
            b"/:%"
        } else {
            b"/:% "
        };
        let is_modifier = |name: &str| {
            name.strip_prefix('@')
                .is_some_and(|name| GJSON_MODIFIERS.contains(&name))
        };
        let is_plain = has_only(names, others) && !names.split('.').any(is_modifier);
        ensure!(
            is_plain || names.starts_with('$') || names == "@this",
            "path `{text}`: only names and indexes can stand here, and none of GJSON's wildcards or modifiers; put an unusual name in double quotes"
        );
        let ends_name = |at: usize| matches!(text.as_bytes().get(at + 1), None | Some(b'.' | b'['));
        ensure!(
            !dashes(text).any(ends_name),
            "path `{text}`: a name ends in `-`; to subtract, put spaces around the minus, and put such a name in double quotes"
        );
        Ok(path)
    }

    /// A hint for a message which says that the expression `text` found nothing. In `.n-1` the user
    /// may have meant a subtraction.
    pub fn hint_for_nothing_at(text: &str) -> &'static str {
        let bare = text
            .strip_prefix("${")
            .and_then(|rest| rest.strip_suffix('}'))
            .unwrap_or(text);
        if Self::is_only_a_path(bare) && dashes(bare).next().is_some() {
            " (to subtract, put spaces around the minus)"
        } else {
            ""
        }
    }

    pub fn at(place: Place) -> Self {
        let names = (0..place.list.len()).filter_map(|at| place.name(at, at));
        let text =
            String::from_iter(names.map(|name| format!(".{}", String::from_utf8_lossy(name))));
        Self {
            text,
            in_metadata: false,
            place,
            query: None,
        }
    }

    pub fn in_metadata_at(place: Place) -> Self {
        let path = Self::at(place);
        Self {
            text: format!("$metadata{path}"),
            in_metadata: true,
            ..path
        }
    }

    pub fn whole() -> Self {
        Self::at(Place::default())
    }

    /// The member of exactly this name, at the top of the record.
    pub fn member(name: &str) -> Self {
        Self::at(Place::of(Some(name), None))
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn in_metadata(&self) -> bool {
        self.in_metadata
    }

    pub fn is_plural(&self) -> bool {
        self.query.is_some()
    }

    /// Whether the path names the whole record, or all the metadata.
    pub fn is_whole(&self) -> bool {
        self.place.is_whole() && !self.is_plural()
    }

    /// Whether the path looks inside the record, which must then be JSON.
    pub fn is_field(&self) -> bool {
        !self.in_metadata && !self.is_whole()
    }

    /// The value at this path. A path that can match several values always gives an array.
    #[inline(always)]
    pub fn read<'a>(&self, text: &'a [u8], outline: &Outline) -> Option<Cow<'a, [u8]>> {
        match &self.query {
            Some(query) => Some(query.array(text, outline).into()),
            None => self.place.read(text, outline).map(Cow::Borrowed),
        }
    }

    /// The value at this path in a record. If the path names the whole of a record that is not
    /// JSON, the value is its text as a string.
    #[inline(always)]
    pub fn get<'a>(&self, capsule: &'a Capsule) -> Result<Option<Cow<'a, [u8]>>, Failure> {
        let document = match capsule.metadata() {
            _ if !self.in_metadata => &capsule.data,
            Some(metadata) => metadata,
            None => {
                let empty = capsule.metadata_text();
                return Ok(self.read(empty, &Outline::of_valid(empty)));
            }
        };
        if self.is_whole() && !document.is_json() {
            return Ok(Some(json::quote(document.text()).into()));
        }
        Ok(self.read(document.text(), document.outline()?))
    }

    /// Fails as `set` would, and changes nothing.
    pub fn check_room(&self, capsule: &mut Capsule) -> Result<(), Failure> {
        self.splice(self.document(capsule)).map(drop)
    }

    /// Whether setting either path could change the value at the other, or leave no room for a
    /// value there.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.in_metadata == other.in_metadata && !self.place().is_apart_from(other.place())
    }

    /// Whether any two targets overlap, which they do if the leading names of one start with the
    /// other's. Sorting by those names puts some such pair side by side, so only neighbours are
    /// tested.
    pub fn any_overlap(targets: &[Self]) -> bool {
        let mut sorted = Vec::from_iter(targets);
        sorted.sort_by_cached_key(|path| {
            (path.in_metadata, Vec::from_iter(path.place.leading_names()))
        });
        sorted.windows(2).any(|pair| pair[0].overlaps(pair[1]))
    }

    pub fn set(&self, capsule: &mut Capsule, value: &[u8]) -> Result<(), Failure> {
        let document = self.document(capsule);
        match self.splice(document)? {
            Some(splice) => document.splice(&splice, value),
            None => document.replace(value),
        }
        if !self.in_metadata {
            capsule.is_binary = false;
        }
        Ok(())
    }

    /// Removes the value at this path, with any earlier member of the same name. Returns whether
    /// there was a value.
    pub fn delete(&self, capsule: &mut Capsule) -> Result<bool, Failure> {
        let document = self.document(capsule);
        let remainder = if self.is_whole() {
            Some(b"{}".to_vec())
        } else {
            self.place().remove(document.text(), document.outline()?)
        };
        if let Some(text) = &remainder {
            document.replace(text);
        }
        if !self.in_metadata {
            capsule.is_binary = false;
        }
        Ok(remainder.is_some())
    }

    /// Removes the value at this path, and each object above it that is left empty. That undoes a
    /// `set` which had to make those objects.
    pub fn delete_with_empty_parents(&self, capsule: &mut Capsule) -> Result<(), Failure> {
        let mut path = self.clone();
        while path.delete(capsule)? && path.place.list.len() > 1 {
            path.place.pop();
            if path.get(capsule)?.as_deref() != Some(b"{}") {
                break;
            }
        }
        Ok(())
    }

    fn document<'a>(&self, capsule: &'a mut Capsule) -> &'a mut Document {
        if self.in_metadata {
            capsule.metadata_mut()
        } else {
            &mut capsule.data
        }
    }

    /// Where a value goes in the document. `None` if the value replaces the whole document.
    #[inline(always)]
    fn splice(&self, document: &Document) -> Result<Option<Splice<'_>>, Failure> {
        if self.is_whole() {
            return Ok(None);
        }
        let splice = Splice::new(self.place(), document.text(), document.outline()?);
        splice.map(Some).map_err(|cause| self.no_room(cause))
    }

    #[cold]
    fn no_room(&self, cause: &str) -> Failure {
        Failure::new(Kind::Input, format!("cannot set {self}: {cause}"))
    }

    /// For a path that can match several values, the place that holds them.
    pub fn place(&self) -> &Place {
        &self.place
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// The offsets of the dashes that jq would take for a minus, if the path is in jq's spelling.
fn dashes(text: &str) -> impl Iterator<Item = usize> {
    outside_strings(text)
        .filter(|(_, byte, depth)| text.starts_with('.') && *byte == b'-' && *depth == 0)
        .map(|(at, ..)| at)
}

/// Whether the text outside quotes has only the characters of names, dots and indexes, and the
/// bytes in `others`.
fn has_only(text: &str, others: &[u8]) -> bool {
    outside_strings(text).all(|(_, byte, depth)| {
        depth > 0 && byte == b' '
            || !byte.is_ascii()
            || byte.is_ascii_alphanumeric()
            || b"_-@$.[]\"\\".contains(&byte)
            || others.contains(&byte)
    })
}

fn jq(text: &str) -> Result<Place> {
    let mut segments = Place::default();
    segments.joins = true;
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

/// Parses Substation's `a.b.0`. Substation has no brackets, but they are accepted, since
/// `items[0].id` can mean nothing else.
fn substation(text: &str) -> Result<Place> {
    jq(&format!(".{text}"))
}

fn bracket<'a>(inside: &'a str, segments: &mut Place) -> Result<&'a str> {
    if inside.starts_with('"') {
        return quoted_name(inside, segments)?
            .strip_prefix(']')
            .context("expected `]`");
    }
    let (index, rest) = inside.split_once(']').context("expected `]`")?;
    let index = index.trim().parse().ok().context(
        "brackets hold an index or a name in double quotes; for several values use jq, as in [.a[].b]",
    )?;
    segments.push(None, Some(index));
    Ok(rest)
}

fn quoted_name<'a>(text: &'a str, segments: &mut Place) -> Result<&'a str> {
    let mut strings = serde_json::Deserializer::from_str(text).into_iter::<String>();
    let name = strings
        .next()
        .and_then(Result::ok)
        .context("a quoted name must be a JSON string")?;
    segments.push(Some(&name), None);
    Ok(&text[strings.byte_offset()..])
}

fn bare_name<'a>(text: &'a str, segments: &mut Place) -> Result<&'a str> {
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
        "for several values use jq, as in [.a[].b]"
    );
    let index = written
        .parse()
        .ok()
        .filter(|index: &i64| *index >= -1 && index.to_string() == written);
    segments.push(Some(&name), index);
    Ok(&text[end..])
}

#[test]
fn any_overlap_agrees_with_testing_every_pair() {
    let mut rng = fastrand::Rng::with_seed(1);
    let names = ["a", "b", "ab", "a-", r"a\.b", "0"];
    for _ in 0..2000 {
        let mut paths = Vec::new();
        for _ in 0..rng.usize(..5) {
            let segments = (0..rng.usize(1..4)).map(|_| names[rng.usize(..names.len())]);
            let text = Vec::from_iter(segments).join(".");
            let prefix = if rng.bool() { "!metadata " } else { "" };
            paths.push(Path::parse(&format!("{prefix}{text}")).unwrap());
        }
        let overlaps_earlier = |at: usize| paths[..at].iter().any(|path| path.overlaps(&paths[at]));
        let expected = (0..paths.len()).any(overlaps_earlier);
        assert_eq!(Path::any_overlap(&paths), expected, "{paths:?}");
    }
}

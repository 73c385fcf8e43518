//! jq's regular expressions. Each thread keeps the patterns that it has compiled, since most
//! expressions use the same pattern for every record.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use fancy_regex::{Captures, Match, Regex, RegexBuilder};

use super::budget::VALUE_COST;
use super::dialect::translate;
use super::value::{Error, Fallible, Output, Outputs, Value, spend};

const PATTERNS_KEPT: usize = 64;
const COST_TO_COMPILE: usize = 16 << 10;
/// How often one search may backtrack, besides `BACKTRACKS_PER_BYTE` for each byte of its text.
/// Only a pattern with look-around, a backreference or a word boundary backtracks at all.
const BACKTRACKS: usize = 1_000_000;
const BACKTRACKS_PER_BYTE: usize = 16;

thread_local! {
    static COMPILED: RefCell<HashMap<Recipe, Rc<Pattern>>> = RefCell::default();
}

/// All that a compiled pattern depends on.
#[derive(PartialEq, Eq, Hash)]
struct Recipe {
    source: String,
    flags: String,
    text_ends_line: bool,
    most_backtracks: usize,
}

pub struct Pattern {
    regex: Regex,
    is_global: bool,
}

impl Recipe {
    fn new(source: &str, flags: &str, text: &str) -> Self {
        Self {
            source: source.to_owned(),
            flags: flags.to_owned(),
            text_ends_line: text.ends_with('\n'),
            // Rounding lets texts of about the same length share a compiled pattern.
            most_backtracks: (BACKTRACKS + text.len() * BACKTRACKS_PER_BYTE).next_power_of_two(),
        }
    }

    fn compile(&self) -> Result<Pattern, String> {
        let flags = &self.flags;
        if let Some(flag) = flags.chars().find(|flag| !"gixnmsp".contains(*flag)) {
            return Err(format!("`{flag}` is not a flag of a regular expression"));
        }
        let has_comments = flags.contains('x') || self.source.starts_with("(?x)");
        let regex = RegexBuilder::new(&translate(&self.source, has_comments, self.text_ends_line)?)
            .case_insensitive(flags.contains('i'))
            .ignore_whitespace(flags.contains('x'))
            .dot_matches_new_line(flags.contains(['m', 'p']))
            .find_not_empty(flags.contains('n'))
            .backtrack_limit(self.most_backtracks)
            .build()
            .map_err(|error| format!("invalid regular expression: {error}"))?;
        Ok(Pattern {
            regex,
            is_global: flags.contains('g'),
        })
    }
}

impl Pattern {
    /// Says why the pattern does not compile, if it does not.
    pub fn check(source: &str, flags: &str) -> Result<(), String> {
        Recipe::new(source, flags, "").compile().map(drop)
    }

    /// The pattern, compiled for a search of `text`.
    pub fn get(source: &Value, flags: &Value, text: &str) -> Fallible<Rc<Self>> {
        let flags = if flags.is_null() { "" } else { flags.text()? };
        let recipe = Recipe::new(source.text()?, flags, text);
        spend(text.len() / VALUE_COST)?;
        COMPILED.with_borrow_mut(|compiled| {
            if let Some(known) = compiled.get(&recipe) {
                return Ok(known.clone());
            }
            spend(COST_TO_COMPILE)?;
            let pattern = Rc::new(recipe.compile().map_err(Error::str)?);
            if compiled.len() == PATTERNS_KEPT {
                compiled.clear();
            }
            compiled.insert(recipe, pattern.clone());
            Ok(pattern)
        })
    }

    pub fn test(&self, text: &str) -> Fallible {
        Ok(self.regex.is_match(text).map_err(Error::str)?.into())
    }

    /// The matches. As in jq, and unlike in the crate's own iterator, an empty match may follow
    /// directly on another match.
    fn captures<'a>(&'a self, text: &'a str) -> impl Iterator<Item = Fallible<Captures<'a, str>>> {
        let mut next_start = Some(0);
        std::iter::from_fn(move || {
            let found = self.regex.captures_from_pos(text, next_start.take()?);
            if self.is_global
                && let Ok(Some(found)) = &found
            {
                let whole = whole(found);
                next_start = Some(whole.end());
                if whole.as_str().is_empty() {
                    let skipped = text[whole.end()..].chars().next();
                    next_start = skipped.map(|skipped| whole.end() + skipped.len_utf8());
                }
            }
            found.map_err(Error::str).transpose()
        })
    }

    /// An array of the objects that jq's `match` gives. Their offsets count characters, not bytes.
    pub fn matches(&self, text: &str) -> Fallible {
        let mut byte = 0;
        let mut offset = 0;
        let mut describe = |group: Option<Match>, last: (&str, Value)| {
            let string = ("string", text_or_null(group.map(|group| group.as_str())));
            let Some(group) = group else {
                let nowhere = ("offset", Value::from(-1_isize));
                return Value::object([nowhere, string, ("length", 0_usize.into()), last]);
            };
            // Counting from the last group, and not from the start, keeps the time linear.
            if group.start() < byte {
                offset -= text[group.start()..byte].chars().count();
            } else {
                offset += text[byte..group.start()].chars().count();
            }
            byte = group.start();
            let length = ("length", group.as_str().chars().count().into());
            // jq puts the members of an empty group in another order.
            if group.as_str().is_empty() && last.0 == "name" {
                return Value::object([("offset", offset.into()), string, length, last]);
            }
            Value::object([("offset", offset.into()), length, string, last])
        };
        let matches = self.captures(text).map(|found| {
            let found = found?;
            let groups = found.iter().zip(self.regex.capture_names()).skip(1);
            let groups = groups.map(|(group, name)| describe(group, ("name", text_or_null(name))));
            let groups = groups.collect::<Fallible>()?;
            describe(found.get(0), ("captures", groups))
        });
        matches.collect()
    }

    /// The texts between the matches.
    pub fn split(&self, text: &str) -> Fallible {
        let mut pieces = Vec::new();
        let mut from = 0;
        for found in self.captures(text) {
            let whole = whole(&found?);
            spend(VALUE_COST)?;
            pieces.push(&text[from.min(whole.start())..whole.start()]);
            from = whole.end();
        }
        pieces.push(&text[from..]);
        Ok(pieces.into_iter().map(Value::string).collect())
    }

    /// Replaces the matches with the outputs of `replacement`, which is given an object of the
    /// named groups. Returns an array: the text with the first outputs, that with the second, and
    /// so on.
    pub fn replace<'a>(
        &self,
        text: &str,
        replacement: impl Fn(Value) -> Outputs<'a>,
    ) -> Output<'a> {
        let mut results = Vec::<String>::new();
        let mut from = 0;
        for found in self.captures(text) {
            let found = found?;
            let whole = whole(&found);
            let before = &text[from.min(whole.start())..whole.start()];
            let group = |name| text_or_null(found.name(name).map(|group| group.as_str()));
            let names = self.regex.capture_names().flatten();
            let groups = Value::object(names.map(|name| (name, group(name))))?;
            for (index, new) in replacement(groups).enumerate() {
                let new = new?;
                spend(VALUE_COST + before.len() + new.size())?;
                if index == results.len() {
                    results.push(String::new());
                }
                results[index].extend([before, if new.is_null() { "" } else { new.text()? }]);
            }
            from = whole.end();
        }
        if results.is_empty() {
            return Ok(Value::from_iter([Value::string(text)]));
        }
        let results = results.into_iter();
        Ok(results
            .map(|result| (result + &text[from..]).into())
            .collect())
    }
}

fn whole<'a>(found: &Captures<'a, str>) -> Match<'a> {
    found.get(0).expect("group 0 is the whole match")
}

fn text_or_null(text: Option<&str>) -> Value {
    text.map(Value::string).unwrap_or_default()
}

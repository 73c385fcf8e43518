//! jq's regular expressions. Each thread keeps the patterns that it has compiled, since most
//! expressions use the same pattern for every record.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use regex::{Captures, Match, Regex, RegexBuilder};

use super::budget::VALUE_COST;
use super::value::{Error, Fallible, Output, Value, spend};

const PATTERNS_KEPT: usize = 64;
const COST_TO_COMPILE: usize = 16 << 10;

thread_local! {
    static COMPILED: RefCell<HashMap<String, Rc<Pattern>>> = RefCell::default();
}

pub struct Pattern {
    regex: Regex,
    is_global: bool,
    skips_empty: bool,
}

impl Pattern {
    pub fn get(source: &Value, flags: &Value) -> Fallible<Rc<Self>> {
        let source = source.text()?;
        let flags = if flags.is_null() { "" } else { flags.text()? };
        let key = [flags, "/", source].concat();
        COMPILED.with_borrow_mut(|compiled| {
            if let Some(known) = compiled.get(&key) {
                return Ok(known.clone());
            }
            spend(COST_TO_COMPILE)?;
            let pattern = Rc::new(Self::new(source, flags).map_err(Error::str)?);
            if compiled.len() == PATTERNS_KEPT {
                compiled.clear();
            }
            compiled.insert(key, pattern.clone());
            Ok(pattern)
        })
    }

    fn new(source: &str, flags: &str) -> Result<Self, String> {
        if let Some(flag) = flags.chars().find(|flag| !"gixnsp".contains(*flag)) {
            return Err(format!("`{flag}` is not a flag of a regular expression"));
        }
        let mut builder = RegexBuilder::new(source);
        builder
            .case_insensitive(flags.contains('i'))
            .ignore_whitespace(flags.contains('x'))
            .dot_matches_new_line(flags.contains('p'));
        let regex = builder.build().map_err(|error| error.to_string())?;
        Ok(Self {
            regex,
            is_global: flags.contains('g'),
            skips_empty: flags.contains('n'),
        })
    }

    pub fn test(&self, text: &str) -> Fallible {
        spend(text.len() / VALUE_COST).map(|()| self.regex.is_match(text).into())
    }

    fn captures<'a>(&'a self, text: &'a str) -> impl Iterator<Item = Captures<'a>> {
        let all = self
            .regex
            .captures_iter(text)
            .filter(|found| !(self.skips_empty && found[0].is_empty()));
        all.take(if self.is_global { usize::MAX } else { 1 })
    }

    /// An array of the objects that jq's `match` gives. Their offsets count characters, not bytes.
    pub fn matches(&self, text: &str) -> Fallible {
        let mut byte = 0;
        let mut offset = 0;
        let describe = |found: Captures| {
            let whole = found.get_match();
            offset += text[byte..whole.start()].chars().count();
            byte = whole.start();
            let fields = |group: Option<Match>, last| {
                let start = group.map(|group| offset + text[byte..group.start()].chars().count());
                Value::object([
                    ("offset", start.map_or(Value::from(-1_isize), Value::from)),
                    (
                        "length",
                        group
                            .map_or(0, |group| group.as_str().chars().count())
                            .into(),
                    ),
                    ("string", text_or_null(group.map(|group| group.as_str()))),
                    last,
                ])
            };
            let groups = found.iter().zip(self.regex.capture_names()).skip(1);
            let groups = groups.map(|(group, name)| fields(group, ("name", text_or_null(name))));
            fields(Some(whole), ("captures", groups.collect::<Fallible>()?))
        };
        self.captures(text).map(describe).collect()
    }

    pub fn split(&self, text: &str) -> Fallible {
        Ok(self.regex.split(text).map(Value::string).collect())
    }

    /// Replaces each match with the result of `replacement`, which is given an object of the named
    /// groups.
    pub fn replace<'a>(
        &self,
        text: &str,
        replacement: impl Fn(Value) -> Option<Output<'a>>,
    ) -> Output<'a> {
        let mut out = String::new();
        let mut from = 0;
        for found in self.captures(text) {
            let names = self.regex.capture_names().flatten();
            let groups = Value::object(names.map(|name| {
                (
                    name,
                    text_or_null(found.name(name).map(|group| group.as_str())),
                )
            }))?;
            let new =
                replacement(groups).ok_or_else(|| Error::str("a replacement has no output"))??;
            spend(new.size())?;
            out.extend([
                &text[from..found.get_match().start()],
                if new.is_null() { "" } else { new.text()? },
            ]);
            from = found.get_match().end();
        }
        Ok((out + &text[from..]).into())
    }
}

fn text_or_null(text: Option<&str>) -> Value {
    text.map(Value::string).unwrap_or_default()
}

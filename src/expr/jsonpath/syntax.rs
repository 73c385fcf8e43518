//! Parses with jsonpath-rust. The text is checked first, to refuse with a hint what that crate
//! would misread, and to keep the numbers that it would round.

use std::sync::LazyLock;

use anyhow::{Result, anyhow, bail};
use jsonpath_rust::parser::errors::JsonPathError;
use jsonpath_rust::parser::model::Segment;
use jsonpath_rust::parser::parse_json_path;
use regex::Regex;

/// The crate's parser backtracks, so its time is exponential in the nesting of a wrong expression.
const MAX_NESTING: usize = 12;

/// RFC 9535's bound on an index, which the crate applies to every integer.
const MAX_INDEX: u64 = (1 << 53) - 1;

static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let token = r#"(?xs)
        "(?:[^"\\]|\\.)*" | '(?:[^'\\]|\\.)*'
        | (?<name> [A-Za-z_[^\x00-\x7f]] [0-9A-Za-z_[^\x00-\x7f]]* )
        | (?<number> -? (?:0|[1-9][0-9]*) (?:\.[0-9]+)? (?:[eE][-+]?[0-9]+)? )
        | [=!<>]= | ."#;
    Regex::new(token).expect("the pattern is a valid constant")
});

pub struct Parsed {
    pub segments: Vec<Segment>,
    /// The numbers that the crate would round or refuse, as they were written. In `segments`, each
    /// is replaced by a float whose value is its index in this list.
    pub numbers: Vec<String>,
}

/// Parses `before`, `source` and `after` joined together, which lets a filter be parsed as part of
/// a query. Errors speak of `source` alone.
pub fn parse(before: &str, source: &str, after: &str) -> Result<Parsed> {
    let mut query = before.to_owned();
    let mut numbers = Vec::new();
    let mut depth = 0usize;
    let mut previous = "";
    for found in TOKEN.captures_iter(source) {
        let token = found.get_match();
        let text = token.as_str();
        let rest = &source[token.end()..];
        match text {
            "(" | "[" => depth += 1,
            ")" | "]" => depth = depth.saturating_sub(1),
            "=" => bail!("compare with ==, and match a pattern with match() or search()"),
            "." if rest.starts_with(|next: char| next.is_ascii_whitespace()) => {
                bail!("a name must follow a dot directly")
            }
            "." if rest.starts_with(|next: char| next.is_ascii_digit()) => {
                bail!("an index is written [0], and a name that starts with a digit ['0']")
            }
            _ => {}
        }
        if depth > MAX_NESTING {
            bail!("brackets nest more than {MAX_NESTING} deep");
        }
        if found.name("name").is_some() && previous == "." {
            check_name(text, rest)?;
        }
        let is_index = text
            .parse::<i64>()
            .is_ok_and(|n| n.unsigned_abs() <= MAX_INDEX);
        if found.name("number").is_some() && !is_index {
            // Without the spaces, a stray sign or digit beside the number would become part of its
            // replacement, and the error would go unnoticed.
            query.push_str(&format!(" {}.0 ", numbers.len()));
            numbers.push(text.to_owned());
        } else {
            query.push_str(text);
        }
        previous = text;
    }
    query.push_str(after);
    match parse_json_path(&query) {
        Ok(parsed) => Ok(Parsed {
            segments: parsed.segments,
            numbers,
        }),
        Err(error) => Err(explain(error, !before.is_empty())),
    }
}

/// Refuses a dotted name that goes on with something that needs quotes. The crate would read
/// `@.error is null` as one name with spaces in it.
fn check_name(name: &str, rest: &str) -> Result<()> {
    let is_word =
        |character: char| character.is_alphanumeric() || character == '_' || !character.is_ascii();
    if rest.starts_with(['-', ':', '@', '/']) || name.contains(char::is_whitespace) {
        let end = rest.find(|next| !is_word(next) && !"-:@/".contains(next));
        let tail = &rest[..end.unwrap_or(rest.len())];
        bail!("write that name in brackets: ['{name}{tail}']");
    }
    if rest.trim_ascii_start().starts_with(is_word) {
        bail!(
            "unexpected word after `{name}`; the operators are == != < <= > >= && || and !, \
             and a name with a space is written ['a b']"
        );
    }
    Ok(())
}

fn explain(error: JsonPathError, is_filter: bool) -> anyhow::Error {
    let example = if is_filter {
        "a filter reads like @.status >= 400 && @.kind == 'error'"
    } else {
        "a query reads like $.items[0].name or $..['a-b'][?@.id > 1]"
    };
    match error {
        JsonPathError::InvalidJsonPath(reason) => anyhow!("{reason}"),
        // The crate's own message lists the rules of its grammar, which mean nothing to a user, so
        // an example is shown.
        _ => anyhow!("{example}"),
    }
}

//! Parses an expression, and refuses what jq would read otherwise than its writer meant.

use anyhow::{Result, anyhow};
use jaq_core::load::lex::{Lexer, StrPart, Tok, Token};
use jaq_core::load::parse::{self, Parser};

pub type Term = parse::Term<&'static str>;

/// jaq's parser and compiler recurse over operators and brackets. This bound and the next keep them
/// from overflowing the stack.
const MOST_TOKENS: usize = 2000;
const MOST_NESTING: usize = 48;

/// An error that gives the column of `part`, which is a slice of `text`. Any other string stands
/// for the end of `text`.
pub fn error_at(text: &str, part: &str, cause: &str) -> anyhow::Error {
    let offset = part.as_ptr().addr().wrapping_sub(text.as_ptr().addr());
    let (before, after) = text.split_at_checked(offset).unwrap_or((text, ""));
    match after {
        "" => anyhow!("{cause} at the end of `{text}`"),
        _ => anyhow!(
            "{cause} at column {} of `{text}`",
            before.chars().count() + 1
        ),
    }
}

pub fn parse(text: &'static str) -> Result<Term> {
    for (at, byte, depth) in outside_strings(text) {
        let cause = match byte {
            b'#' => {
                "`#` would start a comment; for several values use `[]` or `map`, and for a name, quotes"
            }
            _ if depth > MOST_NESTING => "the brackets nest too deeply",
            _ => continue,
        };
        return Err(error_at(text, &text[at..], cause));
    }
    let expected = |what: &str, part| {
        let is_in_name = |next: char| next.is_alphanumeric() || " _".contains(next);
        if let Some(name) = text
            .trim()
            .strip_prefix('.')
            .filter(|name| name.contains(' ') && name.chars().all(is_in_name))
        {
            return anyhow!("a name with a space needs quotes, as in .\"{name}\"");
        }
        error_at(
            text,
            part,
            &format!(
                "expected {}",
                if what == "nothing" {
                    "an operator"
                } else {
                    what
                }
            ),
        )
    };
    let mut tokens = Lexer::new(join_surrogates(text))
        .lex()
        .map_err(|errors| expected(errors[0].0.as_str(), errors[0].1))?;
    check(&tokens, &mut 0).map_err(|(part, cause)| error_at(text, part, cause))?;
    expand_patterns(&mut tokens, false);
    Parser::new(&tokens).parse(Parser::term).map_err(|errors| {
        expected(
            errors[0].0.as_str(),
            errors[0].1.map_or("", |token| token.0),
        )
    })
}

/// Replaces each pair of escapes such as `\ud83d\ude00` with its character, since jaq's lexer
/// refuses half a pair.
fn join_surrogates(text: &'static str) -> &'static str {
    let mut joined = String::new();
    let mut rest = text;
    while let Some(at) = rest.find('\\') {
        joined.push_str(&rest[..at]);
        rest = &rest[at..];
        let pair = rest
            .get(..12)
            .map(|pair| serde_json::from_str::<char>(&format!("\"{pair}\"")));
        if let Some(Ok(character)) = pair {
            joined.push(character);
            rest = &rest[12..];
        } else {
            let length = if rest.starts_with(r"\\") { 2 } else { 1 };
            joined.push_str(&rest[..length]);
            rest = &rest[length..];
        }
    }
    joined.push_str(rest);
    // An error finds its column by the address of a slice, so an unchanged text is not copied.
    if joined == text { text } else { joined.leak() }
}

/// Rewrites the pattern `{$a: inner}`, which jaq's parser lacks, as `{$a, a: inner}`.
fn expand_patterns(tokens: &mut Vec<Token<&'static str>>, in_pattern: bool) {
    let mut at = 0;
    while at < tokens.len() {
        let follows_as = at > 0 && tokens[at - 1].0 == "as";
        match &mut tokens[at..] {
            [Token(variable, Tok::Var), Token(":", _), ..] if in_pattern => {
                let name = Token(&variable[1..], Tok::Word);
                tokens.splice(at + 1..at + 1, [Token(",", Tok::Sym), name]);
            }
            [Token(block, Tok::Block(inner)), ..] => {
                expand_patterns(inner, (in_pattern || follows_as) && !block.starts_with('('));
            }
            [Token(_, Tok::Str(parts)), ..] => {
                for part in parts {
                    if let StrPart::Term(Token(_, Tok::Block(inner))) = part {
                        expand_patterns(inner, false);
                    }
                }
            }
            _ => {}
        }
        at += 1;
    }
}

fn check<'a>(tokens: &[Token<&'a str>], count: &mut usize) -> Result<(), (&'a str, &'static str)> {
    for (at, token) in tokens.iter().enumerate() {
        *count += 1;
        let touches =
            |left: &str, right: &str| left.as_bytes().as_ptr_range().end == right.as_ptr();
        match &tokens[at..] {
            _ if *count > MOST_TOKENS => return Err((token.0, "the expression is too long")),
            [
                Token(name, Tok::Sym),
                Token(minus @ "-", _),
                Token(word, Tok::Word),
                ..,
            ] if name.starts_with('.') && touches(name, minus) && touches(minus, word) => {
                return Err((
                    minus,
                    "jq would subtract; quote a name with a dash, as in .\"content-type\", or put spaces around the minus",
                ));
            }
            [Token(_, Tok::Block(inner)), ..] => check(inner, count)?,
            [Token(_, Tok::Str(parts)), ..] => {
                for part in parts {
                    if let StrPart::Term(inner) = part {
                        check(std::slice::from_ref(inner), count)?;
                    }
                }
            }
            _ => {}
        }
    }
    Ok(())
}

/// The bytes of the text that are neither escaped nor in a string, each with its offset and the
/// number of brackets around it. In JSONPath, single quotes make a string too.
pub fn outside_strings(text: &str) -> impl Iterator<Item = (usize, u8, usize)> {
    let is_jsonpath = text.trim_start().starts_with("$.") || text.trim_start().starts_with("$[");
    // This holds the closing byte of each bracket and string that is open.
    let mut open = Vec::new();
    let mut is_escaped = false;
    text.bytes().enumerate().filter_map(move |(at, byte)| {
        let depth = open.len();
        let in_string = matches!(open.last(), Some(b'"' | b'\''));
        match byte {
            _ if std::mem::take(&mut is_escaped) => {
                if in_string && byte == b'(' && !is_jsonpath {
                    open.push(b')');
                }
                return None;
            }
            b'\\' => is_escaped = true,
            _ if open.last() == Some(&byte) => open.truncate(depth - 1),
            _ if in_string => {}
            b'"' => open.push(byte),
            b'\'' if is_jsonpath && depth > 0 => open.push(byte),
            b'(' => open.push(b')'),
            b'[' => open.push(b']'),
            b'{' => open.push(b'}'),
            _ => {}
        }
        (!in_string).then_some((at, byte, depth))
    })
}

//! I-Regexp (RFC 9485), the pattern language of `match` and `search`.

use regex::Regex;

/// Compiles `pattern` to match all of a string if `whole`, else any part of it.
pub fn compile(pattern: &str, whole: bool) -> Result<Regex, regex::Error> {
    let mut translated = String::new();
    let mut in_class = false;
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => translated.extend(std::iter::once('\\').chain(characters.next())),
            '.' if !in_class => translated.push_str(r"[^\n\r]"),
            // Inside a class, the regex crate reads `&&` and `~~` as operators on sets, so these
            // characters are escaped.
            '&' | '~' if in_class => translated.extend(['\\', character]),
            _ => {
                in_class = character == '[' || (in_class && character != ']');
                translated.push(character);
            }
        }
    }
    // The pattern is first compiled alone, so that a stray `)` is an error rather than the end of
    // the group that anchors it.
    let anywhere = Regex::new(&translated)?;
    if whole {
        Regex::new(&format!("^(?:{translated})$"))
    } else {
        Ok(anywhere)
    }
}

//! Translates jq's regular expressions, which are Oniguruma's in its Perl syntax, for fancy-regex.

/// The contents of the POSIX classes. Oniguruma's hold all of Unicode, and the crate's only ASCII.
const POSIX_CLASSES: [(&str, &str); 14] = [
    ("alnum", r"\p{Alphabetic}\p{Nd}"),
    ("alpha", r"\p{Alphabetic}"),
    ("ascii", r"\x00-\x7F"),
    ("blank", r"\p{Zs}\t"),
    ("cntrl", r"\p{Cc}"),
    ("digit", r"\p{Nd}"),
    ("graph", r"[^\s\p{Cc}\p{Cn}]"),
    ("lower", r"\p{Lowercase}"),
    ("print", r"[^\p{Cc}\p{Cn}]"),
    ("punct", r"\p{P}\p{S}"),
    ("space", r"\s"),
    ("upper", r"\p{Uppercase}"),
    ("word", r"\w"),
    ("xdigit", "0-9A-Fa-f"),
];
/// The letters that mean the same after a backslash in both dialects. Any other letter is refused.
const SHARED_ESCAPES: &str = "aAbBdDefGkKnpPrRsStwWxz";

/// In jq, `$` also matches before a newline that ends the text, and `^` never matches after one.
/// That takes a look-ahead, which is slow, so it is written only if `text_ends_line`.
pub fn translate(source: &str, has_comments: bool, text_ends_line: bool) -> Result<String, String> {
    let mut out = String::new();
    // Inside a class, this is the length that `out` had where the class's members began.
    let mut class_start = None;
    let mut rest = source;
    while let Some(character) = take_character(&mut rest) {
        match (character, class_start) {
            ('\\', _) => match take_character(&mut rest) {
                Some('Z') => out.push_str(r"(?=\n?\z)"),
                // Outside a class, jq matches a property such as `\p{Lu}` with regard to case.
                Some(letter @ ('p' | 'P')) if class_start.is_none() && rest.starts_with('{') => {
                    let (name, after) = rest.split_once('}').ok_or("a `{` is not closed")?;
                    out.push_str(&format!(r"(?-i:\{letter}{name}}})"));
                    rest = after;
                }
                Some(letter)
                    if letter.is_ascii_alphabetic() && !SHARED_ESCAPES.contains(letter) =>
                {
                    return Err(format!(
                        "`\\{letter}` is not supported in a regular expression"
                    ));
                }
                // To the crate, `\<` and `\>` would be the ends of a word.
                Some(bracket @ ('<' | '>')) => out.push(bracket),
                Some(escaped) => out.extend(['\\', escaped]),
                None => out.push('\\'),
            },
            ('$', None) if text_ends_line => out.push_str(r"(?:$|(?=\n\z))"),
            ('^', None) if text_ends_line => out.push_str(r"(?:^(?!\z))"),
            ('#', None) if has_comments => rest = rest.trim_start_matches(|next| next != '\n'),
            // `{,3}` is no repetition in jq.
            ('{', None) if rest.starts_with(',') => out.push_str(r"\{"),
            ('[', None) => {
                out.push('[');
                if let Some(members) = rest.strip_prefix('^') {
                    out.push('^');
                    rest = members;
                }
                class_start = Some(out.len());
            }
            (']', Some(start)) if out.len() > start => {
                out.push(']');
                class_start = None;
            }
            ('[', Some(_)) if rest.starts_with(':') && rest.contains(":]") => {
                out.push_str(&take_posix_class(&mut rest)?);
            }
            // The crate would read these characters as a nested class, or as operators on sets.
            ('[' | ']' | '&' | '~', Some(_)) => out.extend(['\\', character]),
            ('-', Some(start)) if !can_start_range(&out[start..]) => out.push_str(r"\-"),
            _ => out.push(character),
        }
    }
    Ok(out)
}

/// Whether a `-` after these members of a class would make a range. Any other `-` stands for
/// itself, as in `[\w-.]`.
fn can_start_range(members: &str) -> bool {
    let ends_in_set = [r"\w", r"\W", r"\d", r"\D", r"\s", r"\S"]
        .iter()
        .any(|set| members.ends_with(set));
    let ends_in_range_mark = members.ends_with('-') && !members.ends_with(r"\-");
    !(members.is_empty() || ends_in_set || ends_in_range_mark)
}

fn take_character(rest: &mut &str) -> Option<char> {
    let character = rest.chars().next()?;
    *rest = &rest[character.len_utf8()..];
    Some(character)
}

/// Takes the `:alpha:]` or `:^alpha:]` that `rest` starts with, and returns that class.
fn take_posix_class(rest: &mut &str) -> Result<String, String> {
    let (written, after) = rest[1..].split_once(":]").unwrap_or_default();
    let name = written.strip_prefix('^').unwrap_or(written);
    let Some((_, members)) = POSIX_CLASSES.iter().find(|(known, _)| *known == name) else {
        return Err(format!("`[:{written}:]` is not a class of characters"));
    };
    *rest = after;
    let negation = if name == written { "" } else { "^" };
    Ok(format!("[{negation}{members}]"))
}

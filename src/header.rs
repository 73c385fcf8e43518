//! Reads the lists and parameters in an HTTP header's value (RFC 9110, section 5.6).

use http::{HeaderMap, HeaderName};

/// All the values of a header as one list, or `None` if the header is missing.
pub fn joined(headers: &HeaderMap, name: &HeaderName) -> Option<String> {
    let values = headers.get_all(name).iter();
    let values = Vec::from_iter(values.map(|value| String::from_utf8_lossy(value.as_bytes())));
    (!values.is_empty()).then(|| values.join(", "))
}

/// Splits at a separator that stands outside quotes and angle brackets. The items are trimmed, and
/// empty ones are left out.
pub fn split_list(text: &str, separator: char) -> impl Iterator<Item = &str> {
    let mut closer = None;
    let mut escaped = false;
    let is_separator = move |character| {
        match (closer, character) {
            _ if escaped => escaped = false,
            (Some('"'), '\\') => escaped = true,
            (Some(wanted), _) if wanted == character => closer = None,
            (Some(_), _) => {}
            (None, '"') => closer = Some('"'),
            (None, '<') => closer = Some('>'),
            (None, _) => return character == separator,
        }
        false
    };
    let items = text.split(is_separator).map(str::trim_ascii);
    items.filter(|item| !item.is_empty())
}

/// Parses `name=value`. Returns the name in lower case, and the value without its quotes.
pub fn name_and_value(item: &str) -> Option<(String, String)> {
    let (name, value) = item.split_once('=')?;
    let name = name.trim_ascii().to_ascii_lowercase();
    Some((name, unquote(value.trim_ascii())))
}

/// The value of the first parameter with this name, which must be in lower case.
pub fn parameter(text: &str, separator: char, name: &str) -> Option<String> {
    let mut parameters = split_list(text, separator).filter_map(name_and_value);
    Some(parameters.find(|(found, _)| found == name)?.1)
}

fn unquote(value: &str) -> String {
    let Some(quoted) = value.strip_prefix('"') else {
        return value.to_owned();
    };
    let mut characters = quoted.strip_suffix('"').unwrap_or(quoted).chars();
    std::iter::from_fn(|| match characters.next()? {
        '\\' => characters.next(),
        other => Some(other),
    })
    .collect()
}

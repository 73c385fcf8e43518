//! Tells from a header's or parameter's name that its value is a secret.

/// A word that ends so speaks of a secret: `apikey` does, `keyword` and `author` do not.
const ENDINGS: [&str; 13] = [
    "key",
    "token",
    "secret",
    "password",
    "passwd",
    "pwd",
    "auth",
    "authorization",
    "authentication",
    "cookie",
    "credential",
    "appid",
    "signature",
];

pub fn speaks_of_secret(name: &str) -> bool {
    let mut words = String::new();
    let mut after_lowercase = false;
    for character in name.chars() {
        if after_lowercase && character.is_ascii_uppercase() {
            words.push(' ');
        }
        after_lowercase = character.is_ascii_lowercase();
        words.push(character.to_ascii_lowercase());
    }
    words
        .split(|character: char| !character.is_ascii_alphabetic())
        .map(|word| word.strip_suffix('s').unwrap_or(word))
        .any(|word| word == "sig" || ENDINGS.iter().any(|ending| word.ends_with(ending)))
}

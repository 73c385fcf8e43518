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

const CREDENTIALS: [&str; 16] = [
    "apikey",
    "apitoken",
    "accesskey",
    "accesstoken",
    "authkey",
    "authtoken",
    "privatetoken",
    "subscriptionkey",
    "authorization",
    "authentication",
    "secret",
    "passw",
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

/// Whether a name that speaks of a secret can only mean a credential. `projectKey` may not.
pub fn names_credential(name: &str) -> bool {
    let letters = letters(name);
    matches!(
        letters.strip_prefix('x').unwrap_or(&letters),
        "key" | "token" | "sig"
    ) || CREDENTIALS.iter().any(|part| letters.contains(part))
}

/// What a name says of a value that is not written out, such as a secret or an earlier answer.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum CredentialName {
    No,
    /// A `key` or `token` may also be that of an object or a job.
    Perhaps,
    Surely,
}

impl CredentialName {
    pub fn of(name: &str) -> Self {
        let letters = letters(name);
        let ends_with = |endings: &[&str]| endings.iter().any(|ending| letters.ends_with(ending));
        match letters.strip_prefix('x').unwrap_or(&letters) {
            "key" | "sig" | "userkey" => Self::Perhaps,
            _ if ends_with(&["appid", "signature"]) => Self::Perhaps,
            _ if ends_with(&CREDENTIALS) || ends_with(&["password", "passwd"]) => Self::Surely,
            _ if ends_with(&["token", "auth", "pwd"]) => Self::Perhaps,
            _ => Self::No,
        }
    }
}

fn letters(name: &str) -> String {
    name.to_ascii_lowercase().replace(['-', '_'], "")
}

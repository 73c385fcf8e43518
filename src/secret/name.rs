//! Tells from a header's or parameter's name that its value is a secret.

/// A name suggests a secret if any of its words has one of these endings. `apikey` does, but
/// `keyword` and `author` do not.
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

/// A name that contains any of these texts names a credential.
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

/// Whether the name suggests that its value is a secret. The name is split into words at each
/// character that is no letter, and at each capital in camel case.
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

/// Whether a name that suggests a secret can only mean a credential. `projectKey` is no such name,
/// since its value may choose the data that is asked for.
pub fn names_credential(name: &str) -> bool {
    let letters = letters(name);
    matches!(
        letters.strip_prefix('x').unwrap_or(&letters),
        "key" | "token" | "sig"
    ) || CREDENTIALS.iter().any(|part| letters.contains(part))
}

/// How surely a name says that its value is a credential. This is used for values that the user
/// does not write out, such as a referenced secret or a part of an earlier answer.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum CredentialName {
    No,
    /// The name is ambiguous. A `key` or a `token` may also identify an object or a job.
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

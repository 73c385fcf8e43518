//! Logins from a `.netrc` file.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};

use super::credentials::Login;
use super::error::cause;

pub struct Netrc {
    entries: Vec<Machine>,
}

struct Machine {
    /// The host's name, or `None` for the `default` entry.
    machine: Option<String>,
    login: Login,
}

impl Netrc {
    /// `$NETRC`, or else `~/.netrc`.
    pub fn path() -> anyhow::Result<PathBuf> {
        std::env::var_os("NETRC")
            .filter(|path| !path.is_empty())
            .map(PathBuf::from)
            .or_else(|| Some(std::env::home_dir()?.join(".netrc")))
            .context("--netrc: neither NETRC nor HOME is set")
    }

    #[expect(clippy::disallowed_methods, reason = "it runs at start")]
    pub fn load(path: &Path) -> anyhow::Result<Netrc> {
        let bytes = std::fs::read(path).map_err(|error| {
            anyhow!("--netrc: cannot read {}: {}", path.display(), cause(&error))
        })?;
        Netrc::parse(&encoding_rs::UTF_8.decode(&bytes).0)
            .with_context(|| format!("--netrc: {}", path.display()))
    }

    /// The first entry for the host, or else the default.
    pub fn login(&self, host: &str) -> Option<Login> {
        let host = host.trim_matches(['[', ']']);
        let named = self.entries.iter().find(|entry| {
            entry
                .machine
                .as_ref()
                .is_some_and(|name| name.eq_ignore_ascii_case(host))
        });
        let entry = named.or_else(|| self.entries.iter().find(|entry| entry.machine.is_none()))?;
        Some(entry.login.clone())
    }

    pub fn passwords(&self) -> impl Iterator<Item = &str> {
        self.entries
            .iter()
            .map(|entry| entry.login.password.as_str())
            .filter(|password| !password.is_empty())
    }

    /// Parses the text of a `.netrc` file. Errors never quote the text, since any word of it may be
    /// a password.
    fn parse(text: &str) -> anyhow::Result<Netrc> {
        let mut entries: Vec<Machine> = Vec::new();
        let mut awaiting: Option<String> = None;
        let mut lines = text.lines().zip(1..);
        while let Some((mut line, number)) = lines.next() {
            loop {
                line = line.trim_start();
                if line.is_empty() || awaiting.is_none() && line.starts_with('#') {
                    break;
                }
                let word = take_word(&mut line)
                    .with_context(|| format!("line {number}: a quote is not closed"))?;
                let entry = |machine| Machine {
                    machine,
                    login: Login {
                        user: String::new(),
                        password: String::new(),
                    },
                };
                match (awaiting.take().as_deref(), entries.last_mut()) {
                    (Some("machine"), _) => entries.push(entry(Some(word))),
                    (Some("login"), Some(entry)) => entry.login.user = word,
                    (Some("password"), Some(entry)) => entry.login.password = word,
                    (Some(_), _) => {}
                    (None, _) => match word.to_lowercase().as_str() {
                        "default" => entries.push(entry(None)),
                        keyword @ ("machine" | "login" | "password" | "account") => {
                            awaiting = Some(keyword.to_owned())
                        }
                        "macdef" => {
                            // A macro's definition runs to the next empty line, and is skipped.
                            lines.find(|(line, _)| line.trim().is_empty());
                            break;
                        }
                        // Unknown words are ignored, because other programs add their own keywords
                        // to this file.
                        _ => {}
                    },
                }
            }
        }
        if let Some(keyword) = awaiting {
            bail!("the last `{keyword}` has no value");
        }
        entries.retain(|entry| !entry.login.user.is_empty() || !entry.login.password.is_empty());
        Ok(Netrc { entries })
    }
}

/// Takes a bare word, or a quoted one with curl's escapes.
fn take_word(line: &mut &str) -> Option<String> {
    let Some(quoted) = line.strip_prefix('"') else {
        let (word, rest) = line.split_once([' ', '\t']).unwrap_or((line, ""));
        *line = rest;
        return Some(word.to_owned());
    };
    let mut word = String::new();
    let mut characters = quoted.chars();
    loop {
        word.push(match characters.next()? {
            '"' => break,
            '\\' => match characters.next()? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                other => other,
            },
            other => other,
        });
    }
    *line = characters.as_str();
    Some(word)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn login(text: &str, host: &str) -> Option<String> {
        let login = Netrc::parse(text).unwrap().login(host)?;
        Some(format!("{}:{}", login.user, login.password))
    }

    #[test]
    fn finds_the_host_or_the_default() {
        let text = "# machine a.test login old\r\nmachine A.test\r\n  login ann\r\n  password #1 # why\r\n\
                    macdef init\nmachine b.test login macro\n\n\
                    machine b.test password \"two \\\"words\\\"\" account x login login\n";
        assert_eq!(login(text, "a.test").unwrap(), "ann:#1");
        assert_eq!(login(text, "b.test").unwrap(), "login:two \"words\"");
        assert_eq!(login(text, "sub.a.test"), None);
        assert_eq!(
            login(&format!("{text}default login any password one"), "c.test").unwrap(),
            "any:one"
        );
    }

    #[test]
    fn a_broken_file_is_refused() {
        let error = |text| Netrc::parse(text).err().unwrap().to_string();
        assert_eq!(
            error("machine a\npassword \"hunter2"),
            "line 2: a quote is not closed"
        );
        assert_eq!(error("machine a login"), "the last `login` has no value");
    }
}

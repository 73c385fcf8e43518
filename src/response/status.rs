//! What a status means, by default and as the user has named it.

use std::fmt;
use std::str::FromStr;

/// The statuses that one rule names. The variants are in order of precision, so that the most exact
/// rule for a status is the greatest, and wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Statuses {
    All,
    Class(u16),
    Exact(u16),
}

impl Statuses {
    fn covers(self, status: u16) -> bool {
        match self {
            Self::All => true,
            Self::Class(hundreds) => status / 100 == hundreds,
            Self::Exact(exact) => status == exact,
        }
    }
}

impl fmt::Display for Statuses {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::All => f.write_str("all"),
            Self::Class(hundreds) => write!(f, "{hundreds}xx"),
            Self::Exact(status) => write!(f, "{status}"),
        }
    }
}

impl FromStr for Statuses {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().to_ascii_lowercase().as_bytes() {
            b"all" => Ok(Self::All),
            [digit @ b'1'..=b'5', b'x', b'x'] => Ok(Self::Class(u16::from(digit - b'0'))),
            _ => match text.trim().parse() {
                Ok(status @ 100..=999) => Ok(Self::Exact(status)),
                _ => Err("expected statuses such as 404,410 or 4xx or all"),
            },
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RetryCause {
    Status(Statuses),
    Timeout,
    Connection,
}

impl FromStr for RetryCause {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim() {
            "timeout" => Ok(Self::Timeout),
            "connection" => Ok(Self::Connection),
            _ => text
                .parse()
                .map(Self::Status)
                .map_err(|_| "expected statuses, timeout or connection"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Meaning {
    Answer,
    Miss,
    Retry,
    Fail,
}

#[derive(Debug, Hash)]
pub struct StatusRules(Vec<(Statuses, Meaning)>);

impl StatusRules {
    pub fn new(mut rules: Vec<(Statuses, Meaning)>) -> anyhow::Result<Self> {
        rules.sort();
        rules.dedup();
        if let Some(pair) = rules.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            anyhow::bail!(
                "{} is named in more than one of --accept, --miss, --fail-on and --retry-on",
                pair[0].0
            );
        }
        Ok(Self(rules))
    }

    /// Whether the user's rules say what this 2xx status means. `--miss all` and `--retry-on all`
    /// do not, since they apply only to statuses that would fail.
    pub fn judges(&self, status: u16) -> bool {
        self.singles_out(status)
            || matches!(
                self.strongest(status),
                Some((_, Meaning::Answer | Meaning::Fail))
            )
    }

    /// Adds a rule that retries a 202, unless the user has given that status a meaning. In reply to
    /// a request that only reads, a 202 says that the answer is still being made.
    pub fn retrying_202(mut self) -> Self {
        if !self.judges(202) {
            self.0.push((Statuses::Exact(202), Meaning::Retry));
        }
        self
    }

    /// `None` for a status that is no success and that the user has not named.
    pub fn meaning(&self, status: u16) -> Option<Meaning> {
        let success = (200..300).contains(&status);
        match self.strongest(status) {
            // `--miss all` and `--retry-on all` apply only to statuses that would otherwise fail.
            Some((Statuses::All, Meaning::Miss | Meaning::Retry)) | None if success => {
                Some(Meaning::Answer)
            }
            named => named.map(|(_, meaning)| meaning),
        }
    }

    /// Whether a rule other than `all` names the status. A redirect whose status is named in that
    /// way is not followed.
    pub fn singles_out(&self, status: u16) -> bool {
        self.strongest(status)
            .is_some_and(|(statuses, _)| statuses != Statuses::All)
    }

    fn strongest(&self, status: u16) -> Option<(Statuses, Meaning)> {
        self.0
            .iter()
            .copied()
            .filter(|(statuses, _)| statuses.covers(status))
            .max()
    }
}

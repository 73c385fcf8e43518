//! Why one record could not be enriched.

use std::fmt;
use std::io::{self, ErrorKind};

/// The `kind` that `--error-key` and `--log` show.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// The record cannot be read, or the answer cannot be set in it, as under a member that is a
    /// number.
    Input,
    /// A value cannot stand where the template puts it.
    Template,
    /// A jq expression failed.
    Expression,
    Status,
    Dns,
    Connect,
    Tls,
    Timeout,
    Connection,
    Auth,
    Blocked,
    Redirect,
    TooLarge,
    /// The body cannot be decoded, or a condition such as `--fail-when` rejects it.
    Response,
    Batch,
    Pages,
    Outage,
    Offline,
    Save,
    /// The disk is full. This stops the run, since every later record would fail too.
    DiskFull,
}

impl Kind {
    pub fn of_write(error: &io::Error) -> Self {
        match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => {
                Self::DiskFull
            }
            _ => Self::Save,
        }
    }
}

/// Why a record failed. Whoever makes a failure masks the secrets in its texts, so they may be
/// printed as they are.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Failure {
    pub kind: Kind,
    pub cause: String,
    pub status: Option<u16>,
    pub attempts: u32,
    /// The method and the URL, or `None` if the record failed before its request was built.
    pub request: Option<Box<str>>,
    #[serde(skip)]
    pub hint: Option<&'static str>,
}

impl Failure {
    pub fn new(kind: Kind, cause: impl Into<String>) -> Self {
        Self {
            kind,
            cause: cause.into(),
            status: None,
            attempts: 0,
            request: None,
            hint: None,
        }
    }

    pub fn of_unreadable_download(error: io::Error) -> Self {
        Self::new(Kind::Save, format!("cannot read the download: {error}"))
    }

    pub fn with_hint(mut self, hint: &'static str) -> Self {
        self.hint = Some(hint);
        self
    }

    pub fn with_status(mut self, status: u16) -> Self {
        self.status = Some(status);
        self
    }

    /// Whether `json` has exactly the members that [`Self::to_json`] writes. That tells an error
    /// from an earlier run apart from the user's own data.
    pub fn is_its_json(json: &[u8]) -> bool {
        let object = serde_json::from_slice::<serde_json::Map<_, _>>(json).unwrap_or_default();
        object.len() == 4
            && ["kind", "message", "status", "attempts"]
                .iter()
                .all(|name| object.contains_key(*name))
    }

    pub fn to_json(&self) -> serde_json::Value {
        serde_json::json!({
            "kind": self.kind,
            "message": self.to_string(),
            "status": self.status,
            "attempts": self.attempts,
        })
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if let Some(request) = &self.request {
            write!(f, "{request}: ")?;
        }
        match (self.status, self.attempts) {
            (Some(status), 0 | 1) => write!(f, "{status}: ")?,
            (Some(status), attempts) => write!(f, "{status} after {attempts} attempts: ")?,
            (None, 0 | 1) => {}
            (None, attempts) => write!(f, "after {attempts} attempts: ")?,
        }
        f.write_str(&self.cause)
    }
}

impl std::error::Error for Failure {}

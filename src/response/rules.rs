//! The user's rules for a step's responses: what each status means, and the conditions on a body.

use bytes::Bytes;

use super::answer::Response;
use super::content::{Content, Format};
use super::errors::{RequestText, error_member};
use super::facts::status_failure;
use super::status::{Meaning, StatusRules};
use crate::expr::{Expr, Jq};
use crate::failure::{Failure, Kind};
use crate::secret::{MASK, Secrets};

pub struct ResponseRules {
    pub statuses: StatusRules,
    pub format: Format,
    pub miss_when: Option<Expr>,
    pub fail_when: Option<Expr>,
    pub retry_when: Option<Expr>,
    /// A field of the body is read, so the body must be JSON.
    pub needs_json: bool,
    /// The host is fixed and the format left open, so HTML after JSON is a login or error page.
    pub expects_one_format: bool,
    /// A 207 to a write lists parts that may have failed, and nothing in the command looks at them,
    /// so a 207 fails the request.
    pub refuses_multi_status: bool,
    pub secrets: &'static Secrets,
    /// The answers hold credentials, so their bodies are never quoted.
    pub is_secret: bool,
}

impl ResponseRules {
    pub fn content<'a>(&self, page: &'a Response) -> Content<'a> {
        Content::new(page, self.format)
    }

    pub fn conditions(&self) -> impl Iterator<Item = &Expr> {
        [&self.miss_when, &self.fail_when, &self.retry_when]
            .into_iter()
            .flatten()
    }

    pub fn programs(&self) -> impl Iterator<Item = &Jq> {
        self.conditions().filter_map(Expr::as_jq)
    }

    /// The failure to retry, if `--retry-when` says that this body is not the answer yet. If the
    /// condition cannot be evaluated, the body counts as ready, and [`Self::is_known`] then fails it.
    pub fn not_ready(&self, page: &Response) -> Option<Failure> {
        self.retry_when.as_ref()?;
        let holds = self.content(page).passes(&self.retry_when).unwrap_or(false);
        holds.then(|| self.rejected("--retry-when", page))
    }

    /// Whether the page is a miss ("not found"), by its status or by `--miss-when`.
    pub fn is_miss(&self, content: &Content) -> bool {
        self.statuses.meaning(content.page.status) == Some(Meaning::Miss)
            || !self.is_declared_failure(content.page)
                && content.passes(&self.miss_when).unwrap_or(false)
    }

    /// Whether `--fail-when` calls this page a failure. A write with such a response counts as not
    /// carried out, so a later run may send it again.
    pub fn is_declared_failure(&self, page: &Response) -> bool {
        self.content(page).passes(&self.fail_when).unwrap_or(false)
    }

    /// The failure for the values that a batch's response has no result for, if `--fail-when` matches
    /// the response as a whole. A condition that an empty object meets too, such as `.status != "ok"`,
    /// is written for the results, and says nothing of what is around them.
    pub fn failure_of_envelope(&self, page: &Response) -> Option<Failure> {
        let empty = Content::of_json(page, Bytes::from_static(b"{}"));
        let is_for_results = || empty.passes(&self.fail_when).unwrap_or(false);
        (self.is_declared_failure(page) && !is_for_results())
            .then(|| self.rejected("--fail-when", page))
    }

    /// True for an answer, and false for a miss. A condition that reads `$record` is passed over if
    /// the content has no record.
    pub fn is_known(&self, content: &Content) -> Result<bool, Failure> {
        let page = content.page;
        match self.statuses.meaning(page.status) {
            Some(Meaning::Answer) => {}
            Some(Meaning::Miss) => return Ok(false),
            _ => return Err(status_failure(page, self.secrets)),
        }
        let judge = || {
            content.passes(&self.retry_when)?;
            if content.passes(&self.fail_when)? {
                return Err(self.rejected("--fail-when", page));
            }
            if content.passes(&self.miss_when)? {
                return Ok(false);
            }
            self.check_shape(content).map(|()| true)
        };
        judge().map_err(|failure| failure.with_status(page.status))
    }

    fn check_shape(&self, content: &Content) -> Result<(), Failure> {
        let page = content.page;
        if self.refuses_multi_status && page.status == 207 {
            let hint = "--fail-when judges the body, and --accept 207 takes it as it is";
            return Err(self
                .unfit("some parts may have failed", page)
                .with_hint(hint));
        }
        if self.needs_json && (200..300).contains(&page.status) && content.is_text_or_bytes()? {
            let failure = self.unfit("a field is wanted, and the body is not JSON", page);
            return Err(failure.with_hint("@body is the whole body, and xpath: reads XML and HTML, and --response csv a table"));
        }
        Ok(())
    }

    fn rejected(&self, flag: &str, page: &Response) -> Failure {
        self.unfit(&format!("{flag} matched"), page)
    }

    /// A failure that says what is wrong with a response, and quotes its body.
    pub fn unfit(&self, what: &str, page: &Response) -> Failure {
        let cause = format!("{what}: {}", self.quote(&page.body));
        Failure::new(Kind::Response, cause).with_status(page.status)
    }

    pub fn quote(&self, body: &[u8]) -> String {
        if self.is_secret {
            MASK.into()
        } else {
            self.secrets.excerpt(body)
        }
    }

    /// Hides the message of an expression that has failed on a login's answer, since the message may
    /// quote the credentials in that answer.
    pub fn concealed(&self, mut failure: Failure) -> Failure {
        if self.is_secret && failure.kind == Kind::Expression {
            failure.cause = "an expression failed on the answer of a login".into();
        }
        failure
    }
}

/// Whether a body has a member that reports an error.
pub fn reports_error(body: &[u8]) -> bool {
    error_member(body, RequestText::default()).is_some()
}

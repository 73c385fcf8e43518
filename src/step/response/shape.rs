//! Tells an answer from a response that only has the status of one.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use memchr::memmem::Finder;

use super::content::Content;
use super::facts::{excerpt, media_type};
use super::source::ResponseSource;
use crate::capsule::{Outline, json};
use crate::failure::{Failure, Kind};
use crate::secret::Secrets;

/// What a command expects of a 2xx.
pub struct ExpectedShape {
    /// A field of the body is read, so it must be JSON.
    json: bool,
    /// The host is fixed and the format left open, so HTML after JSON is a login or error page.
    like_earlier: bool,
    /// A write's 207 lists parts that may have failed, and nothing in the command looks at them.
    no_multi_status: bool,
    has_seen_json: AtomicBool,
}

impl ExpectedShape {
    pub fn new(json: bool, like_earlier: bool, no_multi_status: bool) -> Self {
        Self {
            json,
            like_earlier,
            no_multi_status,
            has_seen_json: false.into(),
        }
    }

    pub fn check(&self, content: &Content, secrets: &Secrets) -> Result<(), Failure> {
        let page = content.page;
        let wrong = |what: &str, hint| {
            let cause = format!("{what}: {}", excerpt(&page.body, secrets));
            Err(Failure::new(Kind::Response, cause).with_hint(hint))
        };
        if self.no_multi_status && page.status == 207 {
            return wrong(
                "some parts may have failed",
                "--fail-when judges the body, and --accept 207 takes it as it is",
            );
        }
        if !(200..300).contains(&page.status) || page.body.is_empty() {
            return Ok(());
        }
        if self.json && content.is_text_or_bytes()? {
            return wrong(
                "a field is wanted, and the body is not JSON",
                "@body is the whole body, and xpath: reads XML",
            );
        }
        if !self.like_earlier {
            return Ok(());
        }
        // The body may be only an excerpt, so its start must do.
        let looks_like_json = matches!(page.body.trim_ascii_start(), [b'{' | b'[', ..]);
        let has_seen_json = self.has_seen_json.load(Relaxed);
        if looks_like_json && has_seen_json {
            return Ok(());
        }
        match media_type(&page.headers).as_deref() {
            Some("text/html" | "application/xhtml+xml") if has_seen_json => wrong(
                "a page of HTML, where the answers have been JSON",
                "--response text takes any body",
            ),
            Some(media) if media.ends_with("json") => {
                self.has_seen_json.store(true, Relaxed);
                Ok(())
            }
            _ => Ok(()),
        }
    }
}

/// Once a page has had a list, a page with none is an error that would cut the answer short.
pub fn check_lists(
    sources: &[ResponseSource],
    pages: &[Content],
    secrets: &Secrets,
) -> Result<(), Failure> {
    for source in sources {
        let mut has_list = false;
        for (index, content) in pages.iter().enumerate() {
            match source.list_read(content)?.and_then(<[_]>::first) {
                Some(b'[') => has_list = true,
                Some(b'n') => {}
                _ if has_list => {
                    let said = excerpt(&content.page.body, secrets);
                    let cause = format!(
                        "page {} has no list at {}: {said}",
                        index + 1,
                        source.written
                    );
                    return Err(Failure::new(Kind::Pages, cause));
                }
                _ => {}
            }
        }
    }
    Ok(())
}

/// Many services report trouble with a 200 that has a member for it.
pub fn reports_error(body: &[u8]) -> bool {
    static MEMBER: LazyLock<Finder> = LazyLock::new(|| Finder::new("\"error"));
    let outline = MEMBER.find(body).and_then(|_| Outline::of(body).ok());
    outline.is_some_and(|outline| {
        let members = ["error", "errors"].map(|name| outline.position_of(body, name.as_bytes()));
        let mut values = members
            .into_iter()
            .flatten()
            .map(|at| json::compact(&body[outline.members[at].value()]));
        values.any(|value| !matches!(&*value, b"null" | b"false" | b"0" | b"\"\"" | b"[]" | b"{}"))
    })
}

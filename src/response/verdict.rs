//! Judges a response as it arrives: an answer, a miss ("not found"), not ready, throttled, or a
//! failure.

use super::answer::Response;
use super::errors::{
    RequestText, error_member, error_text, result_reports_error, tells_of_throttling,
};
use super::facts::{media_type, status_failure};
use super::rules::ResponseRules;
use super::status::Meaning;
use crate::failure::{Failure, Kind};

pub enum Verdict {
    /// `has_error` says that the body of a 2xx reports an error. The error fails a write. It fails
    /// a read-only request only if the step finds none of its values in the body.
    Answer {
        has_error: bool,
    },
    Miss,
    /// A 202, or a match of `--retry-when`. Only this request waits.
    NotReady(Failure),
    Throttled(Failure),
    /// The status is that of an answer, but this step cannot use the body. Another step may.
    Unfit(Failure),
    Failed(Failure),
}

/// What was asked, as far as it bears on the verdict.
#[derive(Clone, Copy)]
pub struct Asked<'a> {
    pub text: RequestText<'a>,
    pub part: Part,
    pub has_side_effects: bool,
    /// The service has answered with JSON before, or the request accepts nothing else.
    pub expects_json: bool,
    /// The response has a `Retry-After`, or is a 403 that says that the quota is spent.
    pub is_told_to_wait: bool,
}

/// Which part of a response is judged.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Whole,
    /// The user's conditions, such as `--fail-when`, do not apply: they are for the results inside
    /// a batch's response, or the body is only an excerpt.
    Envelope,
    /// One result of a batch.
    Result,
}

impl ResponseRules {
    /// Judges a response. What the user's flags, such as `--miss` and `--fail-on`, say of it comes
    /// before the defaults, except that throttling outranks `--fail-when`.
    pub fn judge(&self, page: &Response, asked: Asked) -> Verdict {
        let status = page.status;
        let has_phrase = || {
            let aws_error = page.headers.get("x-amzn-errortype");
            aws_error.is_some_and(|kind| tells_of_throttling(kind.as_bytes(), asked.text))
                || tells_of_throttling(&error_text(&page.body), asked.text)
        };
        // A throttled request is sent again. A write may be half done after any status but these,
        // so no other status may count as a throttle for it.
        let may_be_throttled = !asked.has_side_effects || matches!(status, 400..500 | 503 | 529);
        let verdict = match self.statuses.meaning(status) {
            Some(Meaning::Answer) => self.judge_body(page, asked),
            Some(Meaning::Miss) => return Verdict::Miss,
            Some(Meaning::Fail) => return Verdict::Failed(status_failure(page, self.secrets)),
            Some(Meaning::Retry) if status == 202 => {
                return Verdict::NotReady(status_failure(page, self.secrets));
            }
            Some(Meaning::Retry) | None => Verdict::Failed(status_failure(page, self.secrets)),
        };
        let is_throttled =
            || matches!(status, 429 | 503 | 529) || asked.is_told_to_wait || has_phrase();
        match verdict {
            _ if !may_be_throttled => verdict,
            Verdict::NotReady(failure) if has_phrase() => Verdict::Throttled(failure),
            Verdict::Unfit(failure) | Verdict::Failed(failure) if is_throttled() => {
                Verdict::Throttled(failure)
            }
            Verdict::Answer { has_error: true } if is_throttled() => {
                Verdict::Throttled(self.error_in_body(page))
            }
            _ => verdict,
        }
    }

    /// Judges a response whose status is that of an answer.
    fn judge_body(&self, page: &Response, asked: Asked) -> Verdict {
        let start = page.body.trim_ascii_start();
        let looks_like_json = matches!(start, [b'{' | b'[', ..]);
        let is_success = (200..300).contains(&page.status);
        if asked.part != Part::Envelope {
            if let Some(failure) = self.not_ready(page) {
                return Verdict::NotReady(failure);
            }
            // `is_known` parses the body to tell an answer from a miss or a failure. To save time,
            // it is skipped for the usual answer: JSON, with no conditions to test.
            if !looks_like_json || page.status == 207 || self.conditions().next().is_some() {
                match self.is_known(&self.content(page)) {
                    Ok(false) => return Verdict::Miss,
                    // A condition that cannot be evaluated is no fault of the service.
                    Err(failure) if failure.kind != Kind::Expression => {
                        return Verdict::Unfit(failure);
                    }
                    _ => {}
                }
            }
        }
        let is_html = || {
            let media = media_type(&page.headers);
            matches!(
                media.as_deref(),
                Some("text/html" | "application/xhtml+xml")
            )
        };
        let may_be_page = is_success && !looks_like_json && !start.is_empty();
        if self.expects_one_format && asked.expects_json && may_be_page && is_html() {
            let failure = self.unfit("a page of HTML, where the answers have been JSON", page);
            return Verdict::Failed(failure.with_hint("--response text takes any body"));
        }
        // A 201 says that the server has created something, so the request has succeeded whatever
        // the body says.
        let may_have_error = is_success && page.status != 201 && !self.statuses.judges(page.status);
        let has_error = may_have_error
            && match asked.part {
                Part::Result => result_reports_error(&page.body, asked.text),
                _ => error_member(&page.body, asked.text).is_some(),
            };
        Verdict::Answer { has_error }
    }

    pub fn error_in_body(&self, page: &Response) -> Failure {
        self.unfit("the body reports an error", page)
            .with_hint("--accept with this status takes such a body as the answer")
    }
}

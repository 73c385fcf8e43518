//! Decides what an answer means to a step, once, however many records share it.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use smallvec::SmallVec;

use super::answer::{Answer, Response};
use super::content::{Content, Format};
use super::extraction::{Extraction, Outcome};
use super::facts::{excerpt, status_failure};
use super::lists::PageList;
use super::shape::ExpectedShape;
use super::source::ResponseSource;
use super::status::{Meaning, StatusRules};
use crate::expr::{Expr, Jq, PageCount};
use crate::failure::{Failure, Kind};
use crate::problem::Problem;
use crate::secret::{MASK, Secrets};

/// A run stops when an expression has failed on this many answers, and worked on none.
const FAILURES_TO_STOP: u32 = 20;

pub enum Output {
    Sources(Vec<ResponseSource>),
    /// The body replaces the record; under `raw`, a JSON string does so without its quotes.
    Body {
        raw: bool,
    },
    /// The body's bytes replace the record, whatever they are.
    Download,
}

pub struct ResponseHandler {
    pub statuses: StatusRules,
    pub format: Format,
    pub shape: ExpectedShape,
    pub miss_when: Option<Expr>,
    pub fail_when: Option<Expr>,
    pub retry_when: Option<Expr>,
    pub output: Output,
    /// Under `--merge`, whose source is the last: the members that it names.
    pub merged: Option<Vec<&'static str>>,
    /// The list whose items become records. The output is then read from each item.
    pub split: Option<ResponseSource>,
    pub joins_pages: bool,
    /// Under `--save`, the body is a download too.
    pub saves: bool,
    pub secrets: &'static Secrets,
    /// Its bodies are never quoted.
    pub is_secret: bool,
    /// How many it has quoted as examples for the summary.
    pub examples: AtomicU32,
    /// The answers that an expression has failed on, until one has worked.
    pub failed_answers: AtomicU32,
    pub has_worked: AtomicBool,
}

impl ResponseHandler {
    pub fn sources(&self) -> &[ResponseSource] {
        match &self.output {
            Output::Sources(sources) => sources,
            Output::Body { .. } | Output::Download => &[],
        }
    }

    /// Whether `--merge` may set members that it does not name.
    pub fn merges_others(&self) -> bool {
        self.merged.is_some()
            && self
                .sources()
                .last()
                .is_some_and(|source| source.member_names().has_others)
    }

    pub fn reads_body(&self) -> bool {
        let filters = [&self.miss_when, &self.fail_when, &self.retry_when];
        !matches!(self.output, Output::Sources(_))
            || self.split.is_some()
            || self.sources().iter().any(ResponseSource::reads_body)
            || filters.iter().any(|filter| filter.is_some())
    }

    /// The failure to retry, if `--retry-when` says that this body is not the answer yet. One that it
    /// cannot judge is taken for the answer, and fails when that is read.
    pub fn not_ready(&self, page: &Response) -> Option<Failure> {
        let content = Content::new(page, self.format);
        content
            .passes(&self.retry_when)
            .unwrap_or(false)
            .then(|| self.rejected("--retry-when", page))
    }

    fn programs(&self) -> impl Iterator<Item = &Jq> {
        let conditions = [&self.miss_when, &self.fail_when, &self.retry_when]
            .into_iter()
            .flatten();
        self.sources()
            .iter()
            .chain(&self.split)
            .filter_map(ResponseSource::expr)
            .chain(conditions)
            .filter_map(Expr::as_jq)
    }

    pub fn reads_record(&self) -> bool {
        self.programs().any(Jq::reads_record)
    }

    pub fn reads_header(&self, name: &http::HeaderName) -> bool {
        self.sources()
            .iter()
            .any(|source| source.reads_header(name))
            || self.programs().any(|jq| jq.reads_header(name))
    }

    pub fn always_fails(&self) -> bool {
        !self.has_worked.load(Relaxed) && self.failed_answers.load(Relaxed) >= FAILURES_TO_STOP
    }

    /// The sources among which is the list that says how many items a page has.
    pub fn list_sources(&self) -> impl Iterator<Item = &ResponseSource> {
        let sources = self
            .split
            .as_ref()
            .map_or(self.sources(), std::slice::from_ref);
        sources.iter().filter(|source| source.reads_body())
    }

    pub fn page_list(&self, content: &Content) -> Result<PageList, Failure> {
        PageList::among(self.list_sources(), content)
    }

    /// By its status, or by `--miss-when`.
    pub fn is_miss(&self, content: &Content) -> bool {
        self.statuses.meaning(content.page.status) == Some(Meaning::Miss)
            || !self.is_declared_failure(content.page)
                && content.passes(&self.miss_when).unwrap_or(false)
    }

    pub fn handle(&self, answer: &Answer) -> Outcome {
        if let Some(list) = &self.split {
            return self.split(list, answer);
        }
        if !self.reads_record() {
            return self.handle_for(answer, None);
        }
        // What is no answer for any record must not be cached.
        for page in &answer.pages {
            self.is_known(&Content::new(page, self.format))
                .map_err(|failure| self.counted(failure.with_status(page.status)))?;
        }
        Ok(Extraction {
            unread: Some(Answer::of(answer.pages.clone()).into()),
            ..Extraction::default()
        })
    }

    /// `record` is JSON.
    pub fn handle_for(&self, answer: &Answer, record: Option<&[u8]>) -> Outcome {
        self.noted(self.read(answer, record))
    }

    /// Counts a failure toward the stop, if it is an expression's.
    pub fn counted(&self, mut failure: Failure) -> Failure {
        if failure.kind == Kind::Expression {
            self.failed_answers
                .fetch_add(u32::from(!self.has_worked.load(Relaxed)), Relaxed);
            if self.is_secret {
                failure.cause = "an expression failed on the answer of a login".into();
            }
        }
        failure
    }

    pub(super) fn noted(&self, outcome: Outcome) -> Outcome {
        let extraction = outcome.map_err(|failure| self.counted(failure))?;
        if !extraction.unmatched && !self.has_worked.load(Relaxed) {
            self.has_worked.store(true, Relaxed);
        }
        Ok(extraction)
    }

    fn read(&self, answer: &Answer, record: Option<&[u8]>) -> Outcome {
        let (mut contents, mut items) = (SmallVec::<[Content; 1]>::new(), 0);
        for (before, page) in (0..).zip(&answer.pages) {
            let mut content = Content::new(page, self.format);
            (content.record, content.count) = (record, PageCount { before, items });
            if self.joins_pages && self.programs().any(Jq::reads_page) {
                items += self.page_list(&content)?.count;
                content.count.items = items;
            }
            if self
                .is_known(&content)
                .map_err(|failure| failure.with_status(page.status))?
            {
                contents.push(content);
            } else if contents.is_empty() {
                break;
            } else {
                let cause = format!(
                    "page {} is a miss, so the answer would be incomplete",
                    contents.len() + 1
                );
                return Err(Failure::new(Kind::Pages, cause).with_status(page.status));
            }
        }
        let extraction = match contents.first() {
            None => self.miss(Problem::Miss, answer.pages.first()),
            Some(first) => self
                .extract(&contents, answer)
                .map_err(|failure| failure.with_status(first.page.status)),
        }?;
        self.finish(extraction, answer.pages.first())
    }

    /// False for a miss. A condition on `$record` is left for when there is one.
    pub(super) fn is_known(&self, content: &Content) -> Result<bool, Failure> {
        let meaning = self.statuses.meaning(content.page.status);
        if meaning == Some(Meaning::Answer) {
            content.passes(&self.retry_when)?;
        }
        match meaning {
            Some(Meaning::Answer) if content.passes(&self.fail_when)? => {
                Err(self.rejected("--fail-when", content.page))
            }
            Some(Meaning::Answer) if content.passes(&self.miss_when)? => Ok(false),
            Some(Meaning::Answer) => self.shape.check(content, self.secrets).map(|()| true),
            Some(Meaning::Miss) => Ok(false),
            _ => Err(status_failure(content.page, self.secrets)),
        }
    }

    fn rejected(&self, flag: &str, page: &Response) -> Failure {
        Failure::new(
            Kind::Response,
            format!("{flag} matched: {}", self.quote(page)),
        )
        .with_status(page.status)
    }

    /// Whether the user's own filter calls this a failure, so that it may be sent again.
    pub fn is_declared_failure(&self, page: &Response) -> bool {
        Content::new(page, self.format)
            .passes(&self.fail_when)
            .unwrap_or(false)
    }

    pub(super) fn quote(&self, page: &Response) -> String {
        if self.is_secret {
            MASK.into()
        } else {
            excerpt(&page.body, self.secrets)
        }
    }
}

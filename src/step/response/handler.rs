//! Decides what an answer means to a step, once, however many records share it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use bytes::Bytes;
use smallvec::SmallVec;

use super::answer::{Answer, Response};
use super::content::{Content, Format};
use super::facts::{excerpt, filename, status_failure};
use super::merge::split_members;
use super::shape::{ExpectedShape, check_lists, reports_error};
use super::source::ResponseSource;
use super::status::{Meaning, StatusRules};
use crate::capsule::json;
use crate::expr::{Expr, Jq};
use crate::failure::{Failure, Kind};
use crate::output::DownloadContent;
use crate::problem::{Problem, Remark};
use crate::secret::{MASK, Secrets};

/// The summary shows one example of each problem, so only the first answers need to bring one.
const EXAMPLES: u32 = 256;

/// A run stops when an expression has failed on this many answers, and worked on none.
const FAILURES_TO_STOP: u32 = 20;

pub type Outcome = Result<Extraction, Failure>;

/// An answer that only an expression failed on is worth keeping, so that mending that costs nothing.
pub fn shows_good_answer(outcome: &Outcome) -> bool {
    outcome
        .as_ref()
        .err()
        .is_none_or(|failure| failure.kind == Kind::Expression)
}

/// What a step takes from an answer.
#[derive(Clone, Default)]
pub struct Extraction {
    /// JSON for each source, or the one body that replaces the record.
    pub values: SmallVec<[Bytes; 1]>,
    pub binary: bool,
    /// A miss, or a source that matched nothing.
    pub unmatched: bool,
    /// A value repeats a credential, which must be masked when the record is written.
    pub has_credential: bool,
    pub remark: Option<Arc<Remark>>,
    pub download: Option<Box<Download>>,
    /// In place of the values, where an expression reads `$record`: each record must read this itself.
    pub unread: Option<Arc<Answer>>,
    /// Of the values and the download, under `--changed-only`.
    pub digest: [u8; 16],
}

#[derive(Clone)]
pub struct Download {
    pub content: DownloadContent,
    pub name: Option<String>,
}

impl Extraction {
    pub fn weight(&self) -> usize {
        let download = self
            .download
            .as_ref()
            .map_or(0, |download| download.content.weight());
        size_of::<Outcome>()
            + self.value_bytes()
            + download
            + self.unread.as_deref().map_or(0, Answer::weight)
    }

    pub fn value_bytes(&self) -> usize {
        self.values.iter().map(Bytes::len).sum()
    }
}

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

    pub fn reads_body(&self) -> bool {
        let filters = [&self.miss_when, &self.fail_when, &self.retry_when];
        !matches!(self.output, Output::Sources(_))
            || self.sources().iter().any(ResponseSource::reads_body)
            || filters.iter().any(|filter| filter.is_some())
    }

    /// The failure to retry, if `--retry-when` says that this body is not the answer yet.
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

    pub fn handle(&self, answer: &Answer) -> Outcome {
        if !self.reads_record() {
            return self.handle_for(answer, None);
        }
        // What is no answer for any record must not be cached.
        for page in &answer.pages {
            self.is_known(&Content::new(page, self.format))
                .map_err(|failure| failure.with_status(page.status))?;
        }
        Ok(Extraction {
            unread: Some(Answer::of(answer.pages.clone()).into()),
            ..Extraction::default()
        })
    }

    /// `record` is JSON.
    pub fn handle_for(&self, answer: &Answer, record: Option<&[u8]>) -> Outcome {
        let mut outcome = self.read(answer, record);
        match &mut outcome {
            Err(failure) if failure.kind == Kind::Expression => {
                self.failed_answers
                    .fetch_add(u32::from(!self.has_worked.load(Relaxed)), Relaxed);
                if self.is_secret {
                    failure.cause = "an expression failed on the answer of a login".into();
                }
            }
            Ok(extraction) if !extraction.unmatched && !self.has_worked.load(Relaxed) => {
                self.has_worked.store(true, Relaxed)
            }
            _ => {}
        }
        outcome
    }

    fn read(&self, answer: &Answer, record: Option<&[u8]>) -> Outcome {
        let mut contents = SmallVec::<[Content; 1]>::new();
        for page in &answer.pages {
            let mut content = Content::new(page, self.format);
            content.record = record;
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
        let mut extraction = match contents.first() {
            None => self.miss(answer.pages.first()),
            Some(first) => self
                .extract(&contents, answer)
                .map_err(|failure| failure.with_status(first.page.status)),
        }?;
        if let Some(names) = &self.merged {
            let source = self.sources().len() - 1;
            let has_any = split_members(names, &mut extraction.values).map_err(|()| {
                let body = contents
                    .first()
                    .map(|first| self.quote(first.page))
                    .unwrap_or_default();
                Failure::new(
                    Kind::Expression,
                    format!(
                        "--merge {} gives no object for {body}",
                        self.sources()[source].written
                    ),
                )
            })?;
            if !has_any && !std::mem::replace(&mut extraction.unmatched, true) {
                extraction.remark =
                    self.remark(Problem::Unmatched(source as u32), answer.pages.first());
            }
        }
        extraction.has_credential = !extraction.binary
            && extraction
                .values
                .iter()
                .any(|value| self.secrets.has_credential(value));
        Ok(extraction)
    }

    /// False for a miss. A condition on `$record` is left for when there is one.
    fn is_known(&self, content: &Content) -> Result<bool, Failure> {
        match self.statuses.meaning(content.page.status) {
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

    fn quote(&self, page: &Response) -> String {
        if self.is_secret {
            MASK.into()
        } else {
            excerpt(&page.body, self.secrets)
        }
    }

    fn remark(&self, problem: Problem, page: Option<&Response>) -> Option<Arc<Remark>> {
        let page = page.filter(|_| self.examples.load(Relaxed) < EXAMPLES);
        let example = page.map(|page| {
            self.examples.fetch_add(1, Relaxed);
            format!("{} {}", page.status, self.quote(page))
                .trim_end()
                .into()
        });
        Some(Remark { problem, example }.into())
    }

    /// Nothing is known, but facts such as the status still are.
    fn miss(&self, page: Option<&Response>) -> Outcome {
        let null = || Bytes::from_static(json::NULL);
        let fact = |source: &ResponseSource| match page.filter(|_| !source.reads_body()) {
            Some(page) => Ok(source
                .read(&Content::new(page, self.format))?
                .unwrap_or_else(null)),
            None => Ok(null()),
        };
        let values = match &self.output {
            Output::Sources(sources) => sources.iter().map(fact).collect::<Result<_, Failure>>()?,
            Output::Body { .. } | Output::Download => [null()].into(),
        };
        Ok(Extraction {
            values,
            unmatched: true,
            remark: self.remark(Problem::Miss, page),
            ..Extraction::default()
        })
    }

    fn extract(&self, contents: &[Content], answer: &Answer) -> Outcome {
        let first = &contents[0];
        let mut extraction = Extraction::default();
        match &self.output {
            Output::Download => {
                (extraction.values, extraction.binary) = ([first.page.body.clone()].into(), true)
            }
            Output::Body { raw } => {
                let (body, binary) = first.replacement(*raw)?;
                (extraction.values, extraction.binary) = ([body].into(), binary);
            }
            Output::Sources(sources) => {
                let found = if self.joins_pages {
                    check_lists(sources, contents, self.secrets)?;
                    joined(sources, contents)?
                } else {
                    ResponseSource::read_all(sources, first)?
                };
                if let Some(index) = found.iter().position(Option::is_none) {
                    extraction.remark =
                        self.remark(Problem::Unmatched(index as u32), Some(first.page));
                }
                for (source, value) in sources.iter().zip(found) {
                    source.note(value.is_some());
                    extraction.unmatched |= value.is_none();
                    extraction
                        .values
                        .push(value.unwrap_or_else(|| source.nothing()));
                }
            }
        }
        let takes_body = matches!(self.output, Output::Body { .. })
            || self.sources().iter().any(ResponseSource::is_body);
        let is_unjudged =
            self.fail_when.is_none() && self.miss_when.is_none() && first.page.status < 300;
        if (takes_body || self.sources().is_empty())
            && is_unjudged
            && reports_error(&first.page.body)
        {
            extraction.remark = self.remark(Problem::ErrorInBody, Some(first.page));
        }
        if self.saves {
            let content = match &answer.file {
                Some(file) => DownloadContent::File(file.clone()),
                None => DownloadContent::Body(first.page.body.clone()),
            };
            extraction.download = Some(Box::new(Download {
                content,
                name: filename(first.page),
            }));
        }
        Ok(extraction)
    }
}

/// Each source's arrays joined. A fact is the last page's.
fn joined(sources: &[ResponseSource], contents: &[Content]) -> Result<Vec<Option<Bytes>>, Failure> {
    let pages = contents
        .iter()
        .map(|content| ResponseSource::read_all(sources, content));
    let pages = pages.collect::<Result<Vec<_>, _>>()?;
    let has_nothing = |values: &Vec<Option<Bytes>>| {
        std::iter::zip(sources, values).all(|(source, value)| {
            !source.reads_body()
                || value
                    .as_ref()
                    .is_none_or(|value| matches!(&**value, b"null" | b"[]"))
        })
    };
    if let Some(at) = (1..pages.len())
        .find(|at| has_nothing(&pages[*at]) && reports_error(&contents[*at].page.body))
    {
        return Err(Failure::new(
            Kind::Pages,
            format!("page {} has an error, and no items", at + 1),
        ));
    }
    let join = |(index, source): (usize, &ResponseSource)| {
        let mut found = pages
            .iter()
            .filter_map(|values| values[index].as_ref())
            .peekable();
        if !source.reads_body() {
            return found.next_back().cloned();
        }
        found.peek()?;
        let values = found.filter(|value| **value != json::NULL);
        Some(
            json::array(values.flat_map(|value| {
                json::elements(value).map_or_else(|| vec![&**value], Vec::from_iter)
            }))
            .into(),
        )
    };
    Ok(sources.iter().enumerate().map(join).collect())
}

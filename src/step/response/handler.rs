//! Decides what an answer means to a step, once, however many records share it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use bytes::Bytes;
use smallvec::SmallVec;

use super::answer::{Answer, Response};
use super::content::{Content, Format};
use super::extraction::{Download, Extraction, Items, Outcome};
use super::facts::{excerpt, filename, status_failure};
use super::lists::{PageList, joined};
use super::merge::split_members;
use super::shape::{ExpectedShape, check_lists, reports_error};
use super::source::ResponseSource;
use super::status::{Meaning, StatusRules};
use crate::capsule::{Outline, json};
use crate::expr::{Expr, Jq, PageCount};
use crate::failure::{Failure, Kind};
use crate::output::DownloadContent;
use crate::problem::{Problem, Remark};
use crate::secret::{MASK, Secrets};

/// The summary shows one example of each problem, so only the first answers need to bring one.
const EXAMPLES: u32 = 256;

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

    pub fn reads_body(&self) -> bool {
        let filters = [&self.miss_when, &self.fail_when, &self.retry_when];
        !matches!(self.output, Output::Sources(_))
            || self.split.is_some()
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

    /// The source whose list says how many items a page has.
    pub fn list_source(&self) -> Option<&ResponseSource> {
        self.split
            .as_ref()
            .or_else(|| self.sources().iter().find(|source| source.reads_body()))
    }

    pub fn page_list(&self, content: &Content) -> Result<PageList, Failure> {
        PageList::of(self.list_source(), content)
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
                .map_err(|failure| failure.with_status(page.status))?;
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

    /// What the output is for one item, which is the body of `page`.
    pub fn handle_item(&self, page: &Response, count: PageCount, record: Option<&[u8]>) -> Outcome {
        let mut content = Content::of_json(page);
        (content.record, content.count) = (record, count);
        let contents = [content];
        self.noted(
            self.extract(&contents, &Answer::default())
                .and_then(|extraction| self.finish(extraction, Some(page))),
        )
    }

    fn split(&self, source: &ResponseSource, answer: &Answer) -> Outcome {
        let page = answer.pages.first();
        let with_status = |failure| Failure {
            status: page.map(|page| page.status),
            ..failure
        };
        let list = page
            .map(|page| self.list_in(source, page, answer))
            .transpose()
            .map_err(with_status);
        let list = match list {
            Ok(list) => list.flatten(),
            Err(failure) => return self.noted(Err(failure)),
        };
        let (is_known, list) = (list.is_some(), list.unwrap_or(Bytes::from_static(b"[]")));
        let outline = Outline::of_valid(&list);
        let mut extraction = match outline.members.is_empty() {
            true => self.finish(
                self.miss(
                    if is_known {
                        Problem::NoItems
                    } else {
                        Problem::Miss
                    },
                    page,
                )?,
                page,
            )?,
            false => Extraction::default(),
        };
        let page = page.map(|page| Response {
            body: Bytes::new(),
            ..page.clone()
        });
        extraction.items = Some(Arc::new(Items {
            list,
            outline,
            page,
            stream: answer.stream.clone(),
        }));
        Ok(extraction)
    }

    /// `None` for a miss.
    fn list_in(
        &self,
        source: &ResponseSource,
        page: &Response,
        answer: &Answer,
    ) -> Result<Option<Bytes>, Failure> {
        let mut content = Content::new(page, self.format);
        content.count = answer
            .stream
            .as_ref()
            .map(|stream| stream.count)
            .unwrap_or_default();
        let lacks = |what: &str| {
            Failure::new(
                Kind::Response,
                format!("{what} at {}: {}", source.written, self.quote(page)),
            )
        };
        if !self.is_known(&content)? {
            let is_last = answer.stream.as_ref().is_none_or(|stream| {
                stream.count.before == 0 || stream.is_counted && matches!(stream.next, Ok(None))
            });
            return if is_last {
                Ok(None)
            } else {
                Err(lacks("a miss, where there should be a list"))
            };
        }
        let is_there =
            || Ok::<_, Failure>(source.list_read(&content)?.is_some() || !source.reads_field());
        match source.read(&content)? {
            Some(list) if list.starts_with(b"[") && *list != *b"[]" => Ok(Some(list)),
            Some(other) if !matches!(&*other, b"null" | b"[]") => {
                Err(lacks("no list").with_hint("--split takes an array; [...] makes one"))
            }
            None if !is_there()? => Err(lacks("no list")
                .with_hint("if the service leaves out an empty list, write it as '.items // []'")),
            _ if reports_error(&page.body) => Err(lacks("an error, and no items")),
            _ => Ok(Some(Bytes::from_static(b"[]"))),
        }
    }

    fn noted(&self, mut outcome: Outcome) -> Outcome {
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

    /// Takes the object of `--merge` apart, and looks for credentials.
    fn finish(&self, mut extraction: Extraction, page: Option<&Response>) -> Outcome {
        if let Some(names) = &self.merged {
            let source = self.sources().len() - 1;
            let has_any = split_members(names, &mut extraction.values).map_err(|()| {
                let body = page.map(|page| self.quote(page)).unwrap_or_default();
                Failure::new(
                    Kind::Expression,
                    format!(
                        "--merge {} gives no object for {body}",
                        self.sources()[source].written
                    ),
                )
            })?;
            if !has_any && !std::mem::replace(&mut extraction.unmatched, true) {
                extraction.remark = self.remark(Problem::Unmatched(source as u32), page);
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
    fn miss(&self, problem: Problem, page: Option<&Response>) -> Outcome {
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
            remark: self.remark(problem, page),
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
        let is_unjudged = self.split.is_none()
            && self.fail_when.is_none()
            && self.miss_when.is_none()
            && first.page.status < 300;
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

//! Decides what an answer means to a step, once, however many records share it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use bytes::Bytes;
use smallvec::SmallVec;

use super::answer::{Answer, Response};
use super::content::{Content, Format};
use super::facts::{excerpt, filename, status_failure};
use super::shape::{ExpectedShape, check_lists};
use super::source::ResponseSource;
use super::status::{Meaning, StatusRules};
use crate::capsule::json;
use crate::expr::Filter;
use crate::failure::{Failure, Kind};
use crate::output::DownloadContent;
use crate::problem::{Problem, Remark};
use crate::secret::{MASK, Secrets};

/// The summary shows one example of each problem, so only the first answers need to bring one.
const EXAMPLES: u32 = 256;

pub type Outcome = Result<Extraction, Failure>;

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
        size_of::<Outcome>() + self.value_bytes() + download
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
    pub miss_when: Option<Filter>,
    pub fail_when: Option<Filter>,
    pub retry_when: Option<Filter>,
    pub output: Output,
    pub joins_pages: bool,
    /// Under `--save`, the body is a download too.
    pub saves: bool,
    pub secrets: &'static Secrets,
    /// Its bodies are never quoted.
    pub is_secret: bool,
    /// How many it has quoted as examples for the summary.
    pub examples: AtomicU32,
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
        passes(&self.retry_when, &content)
            .unwrap_or(false)
            .then(|| self.rejected("--retry-when", page))
    }

    pub fn handle(&self, answer: &Answer) -> Outcome {
        let mut contents = SmallVec::<[Content; 1]>::new();
        for page in &answer.pages {
            let content = Content::new(page, self.format);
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
        extraction.has_credential = !extraction.binary
            && extraction
                .values
                .iter()
                .any(|value| self.secrets.has_credential(value));
        Ok(extraction)
    }

    /// False for a miss.
    fn is_known(&self, content: &Content) -> Result<bool, Failure> {
        match self.statuses.meaning(content.page.status) {
            Some(Meaning::Answer) if passes(&self.fail_when, content)? => {
                Err(self.rejected("--fail-when", content.page))
            }
            Some(Meaning::Answer) if passes(&self.miss_when, content)? => Ok(false),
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
        passes(&self.fail_when, &Content::new(page, self.format)).unwrap_or(false)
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
        if takes_body
            && is_unjudged
            && extraction
                .values
                .iter()
                .any(|value| opens_with_error(value))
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

/// Many services report trouble with a 200 whose first member says so.
fn opens_with_error(json: &[u8]) -> bool {
    let value = json
        .strip_prefix(b"{\"error\":")
        .or_else(|| json.strip_prefix(b"{\"errors\":"));
    let nothing: [&[u8]; 6] = [b"null", b"false", b"0", b"\"\"", b"[]", b"{}"];
    value.is_some_and(|value| !nothing.iter().any(|nothing| value.starts_with(nothing)))
}

fn passes(filter: &Option<Filter>, content: &Content) -> Result<bool, Failure> {
    filter
        .as_ref()
        .map_or(Ok(false), |filter| Ok(filter.matches(content.json()?)))
}

/// Each source's arrays joined. A fact is the last page's.
fn joined(sources: &[ResponseSource], contents: &[Content]) -> Result<Vec<Option<Bytes>>, Failure> {
    let pages = contents
        .iter()
        .map(|content| ResponseSource::read_all(sources, content));
    let pages = pages.collect::<Result<Vec<_>, _>>()?;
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

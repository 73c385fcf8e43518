//! Makes the values that a record gets, from an answer that has been judged.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;

use super::answer::{Answer, Response};
use super::content::Content;
use super::extraction::{Download, Extraction, Outcome};
use super::facts::filename;
use super::handler::{Output, ResponseHandler};
use super::lists::joined;
use super::merge::split_members;
use super::shape::{check_lists, reports_error};
use super::source::ResponseSource;
use crate::capsule::json;
use crate::failure::{Failure, Kind};
use crate::output::DownloadContent;
use crate::problem::{Problem, Remark};

/// The summary shows one example of each problem, so only the first answers need to bring one.
const EXAMPLES: u32 = 256;

impl ResponseHandler {
    /// Takes the object of `--merge` apart, and looks for credentials.
    pub(super) fn finish(&self, mut extraction: Extraction, page: Option<&Response>) -> Outcome {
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
    pub(super) fn miss(&self, problem: Problem, page: Option<&Response>) -> Outcome {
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

    pub(super) fn extract(&self, contents: &[Content], answer: &Answer) -> Outcome {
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

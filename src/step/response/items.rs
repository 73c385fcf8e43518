//! `--split`: finds the list in an answer or a page, and reads each of its items.

use std::sync::Arc;

use bytes::Bytes;

use super::answer::{Answer, Response};
use super::content::Content;
use super::extraction::{Extraction, Items, Outcome};
use super::handler::ResponseHandler;
use super::shape::reports_error;
use super::source::ResponseSource;
use crate::capsule::Outline;
use crate::expr::PageCount;
use crate::failure::{Failure, Kind};
use crate::problem::Problem;

impl ResponseHandler {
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

    pub(super) fn split(&self, source: &ResponseSource, answer: &Answer) -> Outcome {
        let page = answer.pages.first();
        let list_in = |page: &Response| {
            self.list_in(source, page, answer)
                .map_err(|failure| self.counted(failure.with_status(page.status)))
        };
        let list = page.map(list_in).transpose()?.flatten();
        let (is_known, list) = (list.is_some(), list.unwrap_or(Bytes::from_static(b"[]")));
        let outline = Outline::of_valid(&list);
        let problem = if is_known {
            Problem::NoItems
        } else {
            Problem::Miss
        };
        let mut extraction = match outline.members.is_empty() {
            true => self.finish(self.miss(problem, page)?, page)?,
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
}

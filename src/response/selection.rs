//! Takes from an answer the values that a record gets: those of `--set`, `--select` and `--merge`.

use bstr::ByteSlice;
use bytes::Bytes;
use smallvec::SmallVec;

use super::answer::{Answer, Response};
use super::content::{Content, Format};
use super::extraction::{Download, Items, Selected};
use super::facts::{filename, has_login_form};
use super::lists::{PageList, joined};
use super::merge::split_members;
use super::rules::ResponseRules;
use super::source::ResponseSource;
use crate::capsule::{Outline, json};
use crate::digest;
use crate::expr::{Expr, Jq, PageCount};
use crate::failure::{Failure, Kind};
use crate::output::DownloadContent;
use crate::problem::{Problem, Remark};

pub enum Output {
    Sources(&'static [ResponseSource]),
    /// The body replaces the record; under `raw`, a JSON string does so without its quotes.
    Body {
        raw: bool,
    },
    /// The body's bytes replace the record, whatever they are.
    Download,
}

pub struct Selection {
    pub output: Output,
    /// Under `--merge`: the names of the members that its expression is known to make. The source
    /// of `--merge` is the last of the sources.
    pub merged: Option<Vec<&'static str>>,
    /// An answer has several pages, whose lists are joined.
    pub joins_pages: bool,
    /// Under `--save`, the body is a download too.
    pub saves: bool,
    /// Under `--changed-only`, each download is hashed as it arrives, to tell whether it has
    /// changed. Otherwise the file would have to be read later, by a thread that must not block.
    pub digests_downloads: bool,
    /// Credentials are masked as soon as the values are selected. A later step that sends nothing
    /// reads the values, and could change a credential so that the writer would not find it.
    pub masks_at_once: bool,
}

impl Selection {
    pub fn sources(&self) -> &'static [ResponseSource] {
        match self.output {
            Output::Sources(sources) => sources,
            Output::Body { .. } | Output::Download => &[],
        }
    }

    pub fn programs(&self) -> impl Iterator<Item = &Jq> {
        let expressions = self.sources().iter().filter_map(ResponseSource::expr);
        expressions.filter_map(Expr::as_jq)
    }

    pub fn reads_body(&self) -> bool {
        match self.output {
            Output::Sources(sources) => sources.iter().any(ResponseSource::reads_body),
            Output::Body { .. } | Output::Download => true,
        }
    }

    /// Whether the selection is a single value, which is the whole JSON body unchanged.
    pub fn is_whole_body(&self) -> bool {
        match self.output {
            Output::Sources([only]) => only.is_body() && self.merged.is_none(),
            Output::Body { raw } => !raw,
            _ => false,
        }
    }

    /// Judges the answer, and selects from it. `record` is the JSON for `$record`.
    pub fn of_answer(
        &self,
        answer: &Answer,
        rules: &ResponseRules,
        record: Option<&[u8]>,
    ) -> Result<Selected, Failure> {
        let contents = self.known_pages(answer, rules, record)?;
        let Some(first) = contents.first() else {
            let mut selected = self.of_miss(Problem::Miss, answer.pages.first(), rules)?;
            if answer.stray_result.is_some() {
                selected.details_mut().remark = Some(Remark {
                    problem: Problem::StrayResult,
                    example: answer.stray_result.clone(),
                });
            }
            return Ok(selected);
        };
        let status = first.page.status;
        let values = self.values(&contents, rules);
        let mut selected = values.map_err(|failure| failure.with_status(status))?;
        if answer.has_error {
            if self.finds_nothing(&selected, &contents) {
                return Err(rules.error_in_body(first.page));
            }
            let sources = self.sources();
            let is_whole = !sources.iter().any(ResponseSource::depends_on_body)
                || sources.iter().any(ResponseSource::is_body);
            // A service that answers in part, as GraphQL does, puts `null` where the error struck.
            let may_be_partial = (selected.details.as_ref())
                .is_none_or(|told| told.remark.is_none())
                && (selected.values.iter()).any(|value| value.contains_str(json::NULL));
            if is_whole || may_be_partial {
                note_error(&mut selected, first, rules);
            }
        }
        let takes_page = self.saves
            || !matches!(self.output, Output::Sources(_))
            || self.sources().iter().any(ResponseSource::is_body);
        if takes_page && rules.format == Format::Auto && has_login_form(first.page) {
            selected.details_mut().remark = Some(Problem::LoginForm.into());
        }
        if answer.lacks_next {
            selected.details_mut().lacks_next = true;
        }
        self.finish(&mut selected, Some(first), rules)?;
        if self.saves {
            let download = self.download(answer, &selected.values)?;
            let has_credential = download.content.has_credential(rules.secrets);
            // If the file cannot be read, that is reported when it is put in its place.
            if has_credential.unwrap_or(false) {
                selected.details_mut().remark = Some(Problem::CredentialInBytes.into());
            }
            selected.details_mut().download = Some(download);
        }
        Ok(selected)
    }

    /// Whether some sources read the body, and all of those give nothing: `null`, or an array or
    /// object that holds only nulls. An expression also counts as giving nothing if all the fields
    /// that it reads are like that, since `.items | length` gives 0 for a missing list.
    fn finds_nothing(&self, selected: &Selected, contents: &[Content]) -> bool {
        let is_nothing = |value: &[u8]| match value {
            [b'{' | b'[', ..] => {
                let members = Outline::of_valid(value).members;
                members
                    .iter()
                    .all(|member| value[member.value()] == *json::NULL)
            }
            _ => value == json::NULL,
        };
        let is_empty_field = |place| {
            let mut values = contents.iter().map(|content| content.value_at(place));
            values.all(|value| value.is_ok_and(|value| value.is_none_or(is_nothing)))
        };
        let reads_nothing = |source: &'static ResponseSource| {
            let jq = source.expr().and_then(Expr::as_jq);
            jq.is_some_and(|jq| !jq.reads_whole && jq.fields().all(is_empty_field))
        };
        let found = self.sources().iter().zip(&selected.values);
        let mut in_body = found
            .filter(|(source, _)| source.depends_on_body())
            .peekable();
        in_body.peek().is_some()
            && in_body.all(|(source, value)| is_nothing(value) || reads_nothing(source))
    }

    /// Selects from one item of a list, as if that item were the body of the list's response.
    pub fn of_item(
        &self,
        items: &Items,
        index: usize,
        rules: &ResponseRules,
        record: Option<&[u8]>,
    ) -> Result<Selected, Failure> {
        let mut content = items.content_of(index);
        content.record = record;
        let contents = [content];
        let mut selected = self.values(&contents, rules)?;
        if let Some(list) = &items.shared.details {
            let details = selected.details_mut();
            details.lacks_next = list.lacks_next;
            details.remark = details.remark.take().or(list.remark.clone());
        }
        self.finish(&mut selected, Some(&contents[0]), rules)?;
        Ok(selected)
    }

    /// The values for a miss, which is an answer that means "not found". Sources that read the body give `null`,
    /// but other sources, such as `@status`, still have their values.
    pub fn of_miss(
        &self,
        problem: Problem,
        page: Option<&Response>,
        rules: &ResponseRules,
    ) -> Result<Selected, Failure> {
        let content = page.map(|page| rules.content(page));
        let mut selected = Selected::default();
        for source in self.sources() {
            let fact = match &content {
                Some(content) if source.is_fact() => source.read(content)?,
                _ => None,
            };
            selected
                .values
                .push(fact.unwrap_or(Bytes::from_static(json::NULL)));
        }
        if !matches!(self.output, Output::Sources(_)) {
            selected.values.push(Bytes::from_static(json::NULL));
        }
        let details = selected.details_mut();
        details.is_miss = true;
        details.is_unmatched = true;
        details.remark = Some(remark(problem, content.as_ref(), rules));
        self.finish(&mut selected, content.as_ref(), rules)?;
        Ok(selected)
    }

    /// The pages of an answer, or none if it is a miss.
    fn known_pages<'a>(
        &self,
        answer: &'a Answer,
        rules: &ResponseRules,
        record: Option<&'a [u8]>,
    ) -> Result<SmallVec<[Content<'a>; 1]>, Failure> {
        let counts_items =
            self.joins_pages && self.programs().chain(rules.programs()).any(Jq::reads_page);
        let mut contents = SmallVec::<[Content; 1]>::new();
        let mut items = 0;
        for (before, page) in (0..).zip(&answer.pages) {
            let mut content = rules.content(page);
            content.record = record;
            content.count = PageCount { before, items };
            if counts_items {
                items += PageList::among(self.sources(), &content)?.count;
                content.count.items = items;
            }
            if rules.is_known(&content)? {
                contents.push(content);
            } else if contents.is_empty() {
                break;
            } else {
                let cause = format!(
                    "page {} is a miss, so the answer would be incomplete",
                    before + 1
                );
                return Err(Failure::new(Kind::Pages, cause).with_status(page.status));
            }
        }
        Ok(contents)
    }

    fn values(&self, contents: &[Content], rules: &ResponseRules) -> Result<Selected, Failure> {
        let first = &contents[0];
        let mut selected = Selected::default();
        let sources = match self.output {
            Output::Sources(sources) => sources,
            Output::Download | Output::Body { .. } => {
                let (body, is_binary) = match self.output {
                    Output::Body { raw } => first.replacement(raw)?,
                    _ => (first.body.clone(), true),
                };
                selected.values.push(body);
                if is_binary {
                    selected.details_mut().is_binary = true;
                }
                return Ok(selected);
            }
        };
        let found = if self.joins_pages {
            joined(sources, contents, rules)?
        } else {
            ResponseSource::read_all(sources, first)?
        };
        for ((index, source), value) in (0..).zip(sources).zip(found) {
            if value.is_none() {
                let details = selected.details_mut();
                details.unmatched_sources.push(index);
                if !details.is_unmatched {
                    details.is_unmatched = true;
                    details.remark = Some(remark(Problem::Unmatched(index), Some(first), rules));
                }
            }
            selected
                .values
                .push(value.unwrap_or_else(|| source.nothing()));
        }
        Ok(selected)
    }

    /// Takes the object of `--merge` apart into its members, and notes whether a value repeats a
    /// credential, which must be masked before the record is written.
    fn finish(
        &self,
        selected: &mut Selected,
        content: Option<&Content>,
        rules: &ResponseRules,
    ) -> Result<(), Failure> {
        if let Some(names) = &self.merged {
            let last = self.sources().len() - 1;
            let Ok(has_any) = split_members(names, &mut selected.values) else {
                let body = content
                    .map(|content| rules.quote(&content.body))
                    .unwrap_or_default();
                let cause = format!(
                    "--merge {} gives no object for {body}",
                    self.sources()[last].written
                );
                return Err(Failure::new(Kind::Expression, cause));
            };
            if !has_any && !selected.details_mut().is_unmatched {
                let details = selected.details_mut();
                details.is_unmatched = true;
                details.remark = Some(remark(Problem::Unmatched(last as u32), content, rules));
            }
        }
        let mut has_credential = false;
        for value in &mut selected.values {
            has_credential |= self.screen(value, rules);
        }
        if has_credential {
            let details = selected.details_mut();
            if details.is_binary {
                details.remark = Some(Problem::CredentialInBytes.into());
            } else {
                details.has_credential = true;
            }
        }
        Ok(())
    }

    /// Says whether `value` came with a credential in it, and masks that under `masks_at_once`.
    pub(super) fn screen(&self, value: &mut Bytes, rules: &ResponseRules) -> bool {
        if !rules.secrets.has_credential(value) {
            return false;
        }
        let is_json = |text: &[u8]| json::validate(text).is_ok();
        if self.masks_at_once
            && is_json(value)
            && let Some(masked) = rules.secrets.mask_credentials(value, b"", is_json)
            && is_json(&masked)
        {
            *value = masked.into();
        }
        true
    }

    fn download(&self, answer: &Answer, values: &[Bytes]) -> Result<Download, Failure> {
        let page = &answer.pages[0];
        let content = match &answer.file {
            Some(file) => DownloadContent::File(file.clone()),
            None => DownloadContent::Body(page.body.clone()),
        };
        let mut digest = None;
        if self.digests_downloads {
            let mut hasher = digest::of(values);
            content
                .hash_into(&mut hasher)
                .map_err(Failure::of_unreadable_download)?;
            digest = Some(digest::short(&hasher));
        }
        Ok(Download {
            content,
            name: filename(page),
            digest,
        })
    }
}

/// Has the summary count an answer that is used though it reports an error, unless the user judges
/// answers with `--fail-when` or `--miss-when`.
pub(super) fn note_error(selected: &mut Selected, content: &Content, rules: &ResponseRules) {
    if rules.fail_when.is_none() && rules.miss_when.is_none() {
        selected.details_mut().remark = Some(remark(Problem::ErrorInBody, Some(content), rules));
    }
}

fn remark(problem: Problem, content: Option<&Content>, rules: &ResponseRules) -> Remark {
    let example =
        content.map(|content| format!("{} {}", content.page.status, rules.quote(&content.body)));
    Remark {
        problem,
        example: example.map(|example| example.trim_end().into()),
    }
}

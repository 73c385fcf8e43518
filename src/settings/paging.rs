//! Compiles how a step goes from page to page.

use anyhow::{Context, Result, ensure};

use super::options::HttpOptions;
use super::since::CURSOR;
use crate::expr::{Expr, Side, Source};
use crate::fetch::Paging;
use crate::request::RequestTemplate;
use crate::response::ResponseSource;
use crate::secret::Vault;

const DEFAULT_MAX_PAGES: u32 = 1000;

pub fn build(
    options: &HttpOptions,
    template: &RequestTemplate,
    side_effects: bool,
    lists: &'static [ResponseSource],
    vault: &Vault,
) -> Result<Option<Paging>> {
    let bulk = &options.bulk;
    let streams = options.answer.split.is_some();
    let by_cursor = template
        .placeholders()
        .any(|used| matches!(used.source, Source::Cursor));
    let counter = template
        .placeholders()
        .find(|used| used.source.counts_pages());
    ensure!(
        !by_cursor || bulk.next.is_some(),
        "${{@cursor}} needs --next"
    );
    // Messages name the option or the placeholder that makes the step follow pages.
    let cause = if bulk.next.is_some() {
        "--next".to_owned()
    } else if let Some(counter) = counter {
        counter.to_string()
    } else {
        ensure!(
            bulk.r#while.is_none(),
            "--while needs pages: --next, or ${{@page}} or ${{@offset}} in the request"
        );
        return Ok(None);
    };
    ensure!(
        options.choice.once.is_none(),
        "--once is for writes, and cannot be used with pages; for only the new items of a list, use --since or --changed-only"
    );
    ensure!(
        !side_effects,
        "{cause} repeats the request, which has side effects; if it only reads, add --lookup"
    );
    ensure!(
        bulk.batch.is_none() && options.answer.save.is_none(),
        "{cause} cannot be used with --batch or --save"
    );
    ensure!(
        streams || options.answer.merge.is_none(),
        "--merge cannot be used with {cause}, unless --split gives it one item at a time"
    );
    ensure!(
        !by_cursor || bulk.next.as_deref() != Some("@link"),
        "--next @link gives a URL, so the request cannot use ${{@cursor}}"
    );
    let default_max_pages = if streams {
        None
    } else {
        Some(DEFAULT_MAX_PAGES)
    };
    Ok(Some(Paging {
        next: bulk
            .next
            .as_deref()
            .map(|text| ResponseSource::parse(text, Side::Job, vault))
            .transpose()
            .context("--next")?,
        by_cursor,
        goes_on: bulk
            .r#while
            .as_deref()
            .map(|text| Expr::condition(text, Side::Job, vault))
            .transpose()
            .context("--while")?,
        keeps_cursor: bulk.since.as_deref() == Some(CURSOR),
        max_pages: bulk.max_pages.or(default_max_pages),
        lists,
        streams,
    }))
}

/// Whether an answer is made of several pages, whose lists are joined.
pub fn joins_pages(options: &HttpOptions, template: &RequestTemplate) -> bool {
    options.answer.split.is_none()
        && (options.bulk.next.is_some()
            || template
                .placeholders()
                .any(|used| used.source.counts_pages()))
}

//! Compiles `--since`, and checks it against the other options.

use anyhow::{Context, Result, ensure};

use super::context::StepContext;
use crate::expr::{Side, Source};
use crate::fetch::Endpoint;
use crate::response::ResponseSource;
use crate::secret::Vault;
use crate::since::SinceRule;

pub const CURSOR: &str = "@cursor";

/// Returns the rule that tells which items are new, or `None` without `--since`. The rule is
/// leaked, because every thread uses it until the process ends.
pub fn build(
    endpoint: &Endpoint,
    context: &StepContext,
    vault: &Vault,
) -> Result<Option<&'static SinceRule>> {
    let options = context.options;
    let placeholders = endpoint.template.placeholders();
    let uses = Vec::from_iter(placeholders.filter(|used| matches!(used.source, Source::Since)));
    let has_placeholder = !uses.is_empty();
    let Some(text) = &options.bulk.since else {
        ensure!(!has_placeholder, "${{@since}} needs --since");
        return Ok(None);
    };
    ensure!(
        options.answer.split.is_some(),
        "--since needs --split, which names the list of items"
    );
    ensure!(
        !endpoint.policy.side_effects,
        "--since needs a lookup; for a POST that only reads, add --lookup"
    );
    check_needed_options(text == CURSOR || has_placeholder, context)?;
    check_run_options(context)?;
    let rule = if text == CURSOR {
        ensure!(options.bulk.next.is_some(), "--since @cursor needs --next");
        ensure!(
            !has_placeholder,
            "--since @cursor goes on from the last page, so the request cannot use ${{@since}}"
        );
        SinceRule::Cursor
    } else {
        SinceRule::Greatest {
            source: ResponseSource::parse(text, Side::Job, vault).context("--since")?,
            may_overlap: uses.iter().any(|used| used.has_program()),
        }
    };
    Ok(Some(Box::leak(Box::new(rule))))
}

/// Names all that is missing at once, since a first attempt usually lacks all of it.
fn check_needed_options(sends_mark: bool, context: &StepContext) -> Result<()> {
    let cli = context.cli;
    let mut missing = Vec::new();
    if !sends_mark {
        missing.push("${@since} in the request, as in --query 'updated_after=${@since}'");
    }
    if cli.cache.cache.is_none() {
        missing.push("--cache, the file that remembers how far it has come");
    }
    let output = cli.output.output.as_ref();
    if !cli.output.resume && output.is_some_and(|path| path.as_os_str() != "-") {
        missing.push("--resume, which adds the new items to the output");
    }
    ensure!(
        missing.is_empty(),
        "--since needs {}",
        missing.join("; and ")
    );
    Ok(())
}

fn check_run_options(context: &StepContext) -> Result<()> {
    let cli = context.cli;
    ensure!(
        !cli.output.unordered && !cli.cache.offline,
        "--since cannot be used with --unordered or --offline"
    );
    ensure!(
        cli.cache.poll.is_none() || cli.bill.limit.is_none(),
        "--limit moves no mark, so with --since and --poll every round would have the same items"
    );
    let earlier = context.earlier_steps.iter();
    let mut questions = earlier.filter_map(|compiled| compiled.step.question.as_ref());
    ensure!(
        questions.all(|question| !question.endpoint.is_incremental),
        "only one step can have --since; give it in that step's options"
    );
    Ok(())
}

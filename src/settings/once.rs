//! Compiles `--once` and `--once-for`.

use anyhow::{Context, Result, ensure};
use http::Method;

use super::context::StepContext;
use crate::digest;
use crate::expr::{Draft, Expr, Side, UrlLayout};
use crate::operation::{Claim, LockValue, Operation, TakeTurn};
use crate::secret::{MASK, Vault};

/// The operations that skip the step for a value that it has been sent for. They run after the step's
/// conditions.
pub fn operations(
    url: &str,
    method: &Method,
    context: &StepContext,
    vault: &mut Vault,
) -> Result<Vec<Box<dyn Operation>>> {
    let options = context.options;
    let Some(text) = &options.choice.once else {
        ensure!(options.choice.once_for.is_none(), "--once-for needs --once");
        return Ok(Vec::new());
    };
    ensure!(
        !options.request.lookup,
        "--once is for writes, so it cannot be used with --lookup; equal lookups are sent once anyway"
    );
    ensure!(
        !context.cli.output.resume || context.cli.cache.cache.is_some(),
        "--once with --resume needs --cache, such as --cache state.db, to remember what was sent"
    );
    let draft = Draft::parse(url, vault)?;
    // `prefix` tells this step's values from those sent to another URL. A secret counts in it by
    // its name, since its value may be replaced, and with no name two URLs that are each one secret
    // would look the same.
    let secrets = draft.secret_names().join("\n");
    let described = UrlLayout::new(draft, vault)?.template.describe();
    // `describe` has written `MASK` for each secret. The masks are left out, since a secret that
    // holds a query may be masked in several pieces.
    let described = described.replace(MASK, "");
    let prefix = digest::of([
        "once",
        method.as_str(),
        &described,
        &secrets,
        options
            .request
            .base_url
            .as_deref()
            .unwrap_or_default()
            .trim_end_matches('/'),
        options.reuse.cache_scope.as_deref().unwrap_or_default(),
    ]);
    Ok(vec![
        Box::new(TakeTurn { is_strict: true }),
        Box::new(LockValue {
            value: Expr::parse(text, Side::Record, vault).context("--once")?,
            prefix: digest::short(&prefix),
            lifetime: options.choice.once_for,
        }),
        Box::new(Claim),
    ])
}

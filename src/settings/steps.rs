//! Compiles processors into steps and their operations. The command line is one processor.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use siphasher::sip128::SipHasher13;

use super::classes::classify;
use super::cli::Cli;
use super::config::{HttpEntries, Processor, ProcessorKind, StepSettings};
use super::context::StepContext;
use super::flags::Flags;
use super::http_step::{self, only_record_values, target};
use super::reuse::link_equal_steps;
use crate::capsule::json;
use crate::expr::{Draft, Expr, Jq, Path, Position, Side};
use crate::host::Origin;
use crate::operation::{
    CopyValue, Delete, Digest, DropRecord, Identify, Insert, Inserted, Operation, ReadArray,
    Replace, Route, RunJq, Set, Split, Step, TakeAnswers, Test, Wrap,
};
use crate::plan::CompiledStep;
use crate::secret::Vault;

pub struct StepCompiler<'a> {
    cli: &'a Cli,
    /// The options of an `http` step that were given on the command line.
    typed: Flags,
    vault: &'a mut Vault,
    has_live_input: bool,
    hasher: SipHasher13,
    has_split: bool,
    /// For each `http` step, its origin before `--base-url`, unless records choose it.
    written_origins: HashSet<Option<Origin>>,
    pub steps: Vec<CompiledStep>,
    /// The files of the `route` steps, which are the outputs from number 1 on.
    pub routes: Vec<PathBuf>,
    /// The texts that decide what is written for a record. The checkpoint's fingerprint is their
    /// hash.
    pub description: Vec<String>,
}

impl<'a> StepCompiler<'a> {
    pub fn new(
        cli: &'a Cli,
        typed: Flags,
        has_live_input: bool,
        vault: &'a mut Vault,
    ) -> Result<Self> {
        let mut key = [0; 16];
        getrandom::fill(&mut key)?;
        Ok(Self {
            cli,
            typed,
            vault,
            has_live_input,
            hasher: SipHasher13::new_with_key(&key),
            has_split: false,
            written_origins: HashSet::new(),
            steps: Vec::new(),
            routes: Vec::new(),
            description: Vec::new(),
        })
    }

    pub fn add_all(&mut self, processors: Vec<Processor>) -> Result<()> {
        let count = processors.len();
        for (index, mut processor) in processors.into_iter().enumerate() {
            let location = processor.location.take();
            let added = self.add(processor, index + 1 == count);
            match location {
                Some(location) => added.context(location)?,
                None => added?,
            }
        }
        self.check_together()?;
        link_equal_steps(&mut self.steps);
        if self.cli.compares_records() {
            self.steps[0]
                .operations
                .insert(0, Box::new(Identify::Record));
        }
        Ok(())
    }

    fn add(&mut self, processor: Processor, is_last: bool) -> Result<()> {
        let Processor {
            source,
            encloses,
            ignores_errors,
            kind,
            ..
        } = processor;
        self.description.push(source);
        let typed = &self.cli.http;
        let mut step = Step {
            index: self.steps.len(),
            encloses,
            error_key: target(&typed.outcome.error_key).context("--error-key")?,
            ignore_errors: ignores_errors || typed.outcome.ignore_errors,
            is_raw: typed.answer.raw,
            ..Step::default()
        };
        let mut operations = match kind {
            ProcessorKind::Http(settings) => self.http(&mut step, settings, is_last)?,
            ProcessorKind::Copy(settings) => {
                let target = self.read_keys(&mut step, &settings)?;
                ensure!(
                    step.key.is_some() || target.is_some(),
                    "`key` or `set_key` is missing"
                );
                self.guarded(
                    &mut step,
                    "copy",
                    settings,
                    vec![Box::new(CopyValue { target })],
                )?
            }
            ProcessorKind::Insert(settings) => {
                let target = self
                    .read_keys(&mut step, &settings)?
                    .context("`set_key` is missing")?;
                let value = self
                    .inserted(settings.options.value.get())
                    .context("options.value")?;
                self.guarded(
                    &mut step,
                    "insert",
                    settings,
                    vec![Box::new(Insert { target, value })],
                )?
            }
            ProcessorKind::Delete(settings) => {
                self.read_keys(&mut step, &settings)?;
                let path = match step.key.take().context("`key` is missing")? {
                    Expr::Path(path) if !path.is_plural() => path,
                    key => bail!(
                        "key: `{key}` can match several values, but must name one place; a `jq` step can use del(...)"
                    ),
                };
                self.guarded(&mut step, "delete", settings, vec![Box::new(Delete(path))])?
            }
            ProcessorKind::Split(settings) => {
                let operations = self.split(&mut step, &settings)?;
                self.guarded(&mut step, "split", settings, operations)?
            }
            ProcessorKind::Jq(settings) => {
                ensure!(
                    !settings.has_keys(),
                    "a `jq` step works on the whole record; `copy` takes a jq expression as its `key`"
                );
                let query = Jq::parse(&settings.options.query, Side::Record, self.vault)
                    .context("options.query")?;
                self.guarded(&mut step, "jq", settings, vec![Box::new(RunJq(query))])?
            }
            ProcessorKind::Route(settings) => {
                let output = self.route(&settings.options.path)?;
                self.guarded(&mut step, "route", settings, vec![Box::new(Route(output))])?
            }
            ProcessorKind::Drop(settings) => self.guarded(
                &mut step,
                "drop",
                settings.unwrap_or_default(),
                vec![Box::new(DropRecord)],
            )?,
            ProcessorKind::Pipeline(settings) => {
                ensure!(
                    !settings.has_keys(),
                    "a `pipeline` works on the whole record; give its steps the `key` and `set_key`"
                );
                self.guarded(&mut step, "pipeline", settings, Vec::new())?
            }
        };
        let accesses = Vec::from_iter(operations.iter().map(|operation| operation.access(&step)));
        self.has_split |= accesses.iter().any(|access| access.splits);
        // A record that is a line of text must be wrapped in an object before a field can be set in
        // it. A `copy` step wraps the line itself.
        let sets_fields = accesses.iter().any(|access| access.sets_fields());
        if sets_fields && !accesses.iter().any(|access| access.reads_fields) && step.kind != "copy"
        {
            // jq must see the line itself, so the line is wrapped only after jq has read it.
            let last_reader = accesses.iter().rposition(|access| access.takes_text);
            operations.insert(last_reader.map_or(0, |index| index + 1), Box::new(Wrap));
        }
        self.steps.push(CompiledStep { step, operations });
        Ok(())
    }

    /// Returns the tests of the step's `condition` and `when`, followed by the operations in `own`.
    fn guarded<Options>(
        &self,
        step: &mut Step,
        kind: &'static str,
        settings: StepSettings<Options>,
        own: Vec<Box<dyn Operation>>,
    ) -> Result<Vec<Box<dyn Operation>>> {
        step.kind = kind;
        step.ignore_errors |= settings.ignore_errors == Some(true);
        let mut operations = Vec::<Box<dyn Operation>>::new();
        if let Some(condition) = settings.condition {
            operations.push(Box::new(Test::Holds(Expr::Inspectors(condition))));
        }
        if let Some(when) = &settings.when {
            operations.push(http_step::when(when, self.cli, self.vault)?);
        }
        operations.extend(own);
        Ok(operations)
    }

    fn http(
        &mut self,
        step: &mut Step,
        settings: StepSettings<HttpEntries>,
        is_last: bool,
    ) -> Result<Vec<Box<dyn Operation>>> {
        let cli = self.cli;
        let written = &settings.options;
        let flags = written.flags.overridden_by(&self.typed);
        let from_config = if cli.input.config.is_empty() {
            None
        } else {
            Some(flags.parse()?)
        };
        let context = StepContext {
            cli,
            options: from_config.as_ref().unwrap_or(&cli.http),
            key: cli.input.key.as_ref().or(settings.key.as_ref()),
            set_key: cli.input.set_key.as_ref().or(settings.set_key.as_ref()),
            step: step.index,
            is_last,
            has_no_records: cli.input.null_input && !self.has_split,
            has_live_input: self.has_live_input,
            earlier_steps: &self.steps,
            hasher: self.hasher,
        };
        let operations = http_step::compile(&written.url, step, &context, self.vault)?;
        self.description
            .extend(http_step::description(step, &flags, &context));
        self.written_origins.insert(http_step::written_origin(
            &written.url,
            &context,
            self.vault,
        ));
        self.guarded(step, "http", settings, operations)
    }

    fn split<Options>(
        &self,
        step: &mut Step,
        settings: &StepSettings<Options>,
    ) -> Result<Vec<Box<dyn Operation>>> {
        let key = settings.key.as_deref().context("`key` is missing")?;
        let array = Expr::parse(Expr::as_list(key), Side::Record, self.vault).context("key")?;
        let target = target(&settings.set_key).context("set_key")?;
        step.replaces_record = target.is_none();
        let mut operations: Vec<Box<dyn Operation>> =
            vec![Box::new(ReadArray(array)), Box::new(Split)];
        if self.cli.compares_records() {
            operations.push(Box::new(Identify::Item));
        }
        operations.push(Box::new(TakeAnswers));
        operations.push(match target {
            Some(target) => Box::new(Set {
                targets: vec![target].leak(),
                keeps_values: false,
            }),
            None => Box::new(Replace { raw: step.is_raw }),
        });
        if self.cli.compares_records() {
            operations.push(Box::new(Digest::Record));
        }
        Ok(operations)
    }

    /// Gives the step its `key`, and returns its `set_key`.
    fn read_keys<Options>(
        &self,
        step: &mut Step,
        settings: &StepSettings<Options>,
    ) -> Result<Option<Path>> {
        let key = settings
            .key
            .as_deref()
            .map(|text| Expr::parse(text, Side::Record, self.vault));
        step.key = key.transpose().context("key")?;
        target(&settings.set_key).context("set_key")
    }

    /// Compiles the JSON `value` of an `insert` step. A string is a template, and any other value
    /// is inserted as it is.
    fn inserted(&mut self, value: &str) -> Result<Inserted> {
        if !value.starts_with('"') {
            return Ok(Inserted::Json(value.into()));
        }
        let text = json::text_of(value.as_bytes()).context("not valid Unicode")?;
        let template = Draft::parse(&text, self.vault)?.finish(Position::Text, self.vault)?;
        only_record_values(template, false).map(Inserted::Template)
    }

    /// Returns the number of the output that writes to `path`. Steps that name the same file share
    /// one output.
    fn route(&mut self, path: &std::path::Path) -> Result<u32> {
        ensure!(!path.as_os_str().is_empty(), "`options.path` is missing");
        ensure!(
            path.as_os_str() != "-" && !path.to_string_lossy().contains("${"),
            "options.path must name one file; it is no template, and cannot be stdout"
        );
        let absolute = std::path::absolute(path).ok();
        let known = self
            .routes
            .iter()
            .position(|known| std::path::absolute(known).ok() == absolute);
        let index = known.unwrap_or(self.routes.len());
        if known.is_none() {
            self.routes.push(path.into());
        }
        Ok(1 + index as u32)
    }

    /// Checks the rules that involve several steps, or the steps and the options of the run.
    fn check_together(&self) -> Result<()> {
        let cli = self.cli;
        let questions = || {
            self.steps
                .iter()
                .filter_map(|compiled| compiled.step.question.as_ref())
        };
        if self.written_origins.len() > 1
            && let Some(flag) = self.typed.host_bound(&classify(&cli.http))
        {
            bail!(
                "--{flag} would go to every step, and the steps name different hosts; put it in the config"
            );
        }
        ensure!(
            cli.bill.budget.is_none() || questions().any(|question| question.cost.is_some()),
            "--budget needs --cost, which says where an answer tells what it cost"
        );
        ensure!(
            !cli.output.lookups_only || questions().all(|question| !question.has_side_effects()),
            "--lookups-only: a request has side effects; if it only reads, say so with --lookup"
        );
        let looks_up = questions().any(|question| !question.has_side_effects());
        let mut rates = questions().flat_map(|question| &question.endpoint.policy.rates);
        if cli.cache.changed_only {
            ensure!(
                looks_up,
                "--changed-only needs a lookup; for a POST that only reads, add --lookup"
            );
            self.check_side_effects_come_last()?;
        }
        ensure!(
            looks_up || cli.cache.cache.is_none() || rates.any(|rate| rate.lasting().is_some()),
            "--cache keeps only lookups; for a POST that only reads, add --lookup"
        );
        Ok(())
    }

    /// Under `--changed-only`, a side effect is sent only if the record has changed, so every
    /// lookup or split that can show a change must come before the side effect. A side effect
    /// before the first lookup, such as a login, is allowed, and is always sent.
    fn check_side_effects_come_last(&self) -> Result<()> {
        let mut has_looked_up = false;
        let mut has_acted = false;
        for compiled in &self.steps {
            let has_side_effects = compiled
                .step
                .question
                .as_ref()
                .map(|question| question.has_side_effects());
            if has_looked_up && has_side_effects == Some(true) {
                has_acted = true;
            }
            if has_side_effects == Some(false) || compiled.accesses().any(|access| access.splits) {
                ensure!(
                    !has_acted,
                    "--changed-only cannot tell whether to send a request with side effects that stands between two lookups, or before a split; put it last, or mark it as a lookup"
                );
                has_looked_up = true;
            }
        }
        Ok(())
    }
}

//! Compiles the steps of a job into their operations. The command line is one step.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use siphasher::sip128::SipHasher13;

use super::classes::classify;
use super::cli::Cli;
use super::config::{Action, JobFile, WrittenStep};
use super::context::StepContext;
use super::flags::Flags;
use super::http_step::{self, only_record_values, target};
use super::options::HttpOptions;
use super::reuse::link_equal_steps;
use crate::capsule::json;
use crate::expr::{Draft, Expr, Jq, Path, Position, Side};
use crate::host::Origin;
use crate::operation::{
    Access, CopyValue, Delete, Digest, DropRecord, Identify, Insert, Inserted, Operation,
    ReadArray, Replace, Route, RunJq, Set, Split, Step, TakeAnswers, Test, Wrap,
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
    /// The files of the `route` steps, in the order of their numbers as outputs. Those start at 1,
    /// since the main output is 0.
    pub routes: Vec<PathBuf>,
    /// The texts that decide what is written for a record. The checkpoint of `--resume` stores their
    /// hash, so that a run with other settings refuses to go on from it.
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

    pub fn add_all(&mut self, job: JobFile) -> Result<()> {
        let count = job.steps.len();
        for (index, mut written) in job.steps.into_iter().enumerate() {
            let location = written.location.take();
            let added = self.add(written, index + 1 == count);
            match location {
                Some(location) => added.context(location)?,
                None => added?,
            }
        }
        self.check_together(&job.step_flags)?;
        link_equal_steps(&mut self.steps);
        if self.cli.compares_records() {
            self.steps[0]
                .operations
                .insert(0, Box::new(Identify::Record));
        }
        Ok(())
    }

    fn add(&mut self, mut written: WrittenStep, is_last: bool) -> Result<()> {
        let cli = self.cli;
        self.description.push(std::mem::take(&mut written.source));
        written.flags = written.flags.overridden_by(&self.typed);
        let from_file = if cli.input.config.is_empty() {
            None
        } else {
            Some(written.flags.parse()?)
        };
        let options = from_file.as_ref().unwrap_or(&cli.http);
        let mut step = Step {
            index: self.steps.len(),
            kind: written.action.kind(),
            encloses: written.encloses,
            error_key: target(&options.outcome.error_key).context("--error-key")?,
            ignore_errors: written.ignores_errors || options.outcome.ignore_errors,
            is_raw: options.answer.raw,
            ..Step::default()
        };
        let mut operations = Vec::<Box<dyn Operation>>::new();
        if let Some(condition) = written.condition.take() {
            operations.push(Box::new(Test::Holds(Expr::Inspectors(condition))));
        }
        for when in &written.when {
            operations.push(http_step::when(when, cli, self.vault)?);
        }
        match &written.action {
            Action::Http(url) => {
                operations.extend(self.http(url, &mut step, &written, options, is_last)?);
            }
            Action::Copy => {
                let target = self.read_keys(&mut step, &written)?;
                ensure!(
                    step.key.is_some() || target.is_some(),
                    "`key` or `set_key` is missing"
                );
                operations.push(Box::new(CopyValue { target }));
            }
            Action::Insert(value) => {
                let target = self
                    .read_keys(&mut step, &written)?
                    .context("`set_key` is missing")?;
                let value = self.inserted(value).context("the value")?;
                operations.push(Box::new(Insert { target, value }));
            }
            Action::Delete => {
                self.read_keys(&mut step, &written)?;
                let path = match step.key.take().context("`key` is missing")? {
                    Expr::Path(path) if !path.is_plural() => path,
                    key => bail!(
                        "`{key}` can match several values, but must name one place; a `jq` step can use del(...)"
                    ),
                };
                operations.push(Box::new(Delete(path)));
            }
            Action::Split => operations.extend(self.split(&mut step, &written)?),
            Action::Jq(query) => {
                let query = Jq::parse(query, Side::Record, self.vault).context("the query")?;
                operations.push(Box::new(RunJq(query)));
            }
            Action::Route(path) => operations.push(Box::new(Route(self.route(path)?))),
            Action::Drop => operations.push(Box::new(DropRecord)),
            Action::Group => {}
        }
        let accesses = Vec::from_iter(operations.iter().map(|operation| operation.access(&step)));
        self.has_split |= accesses.iter().any(|access| access.splits);
        // A record that is a line of text must be wrapped in an object before a field can be set in
        // it. A `copy` step wraps the line itself.
        let sets_fields = accesses.iter().any(|access| access.sets_fields());
        if sets_fields && !accesses.iter().any(|access| access.reads_fields) && step.kind != "copy"
        {
            // jq and the request must see the line itself, so it is wrapped only after they have read it.
            let ask = accesses.iter().position(|access| access.asks).unwrap_or(0);
            let last_reader = accesses[..ask].iter().rposition(Access::reads_whole_record);
            let last_reader =
                last_reader.max(accesses.iter().rposition(|access| access.takes_text));
            operations.insert(last_reader.map_or(0, |index| index + 1), Box::new(Wrap));
        }
        self.steps.push(CompiledStep { step, operations });
        Ok(())
    }

    fn http(
        &mut self,
        url: &str,
        step: &mut Step,
        written: &WrittenStep,
        options: &HttpOptions,
        is_last: bool,
    ) -> Result<Vec<Box<dyn Operation>>> {
        let cli = self.cli;
        let context = StepContext {
            cli,
            options,
            key: cli.input.key.as_ref().or(written.key.as_ref()),
            set_key: cli.input.set_key.as_ref().or(written.set_key.as_ref()),
            step: step.index,
            is_last,
            has_no_records: cli.input.null_input && !self.has_split,
            has_live_input: self.has_live_input,
            earlier_steps: &self.steps,
            hasher: self.hasher,
        };
        let operations = http_step::compile(url, step, &context, self.vault)?;
        self.description
            .extend(http_step::description(step, &written.flags, &context));
        self.written_origins
            .insert(http_step::written_origin(url, &context, self.vault));
        Ok(operations)
    }

    fn split(&self, step: &mut Step, written: &WrittenStep) -> Result<Vec<Box<dyn Operation>>> {
        let key = written.key.as_deref().context("`key` is missing")?;
        let array = Expr::parse(Expr::as_list(key), Side::Record, self.vault).context(step.kind)?;
        let target = target(&written.set_key).context("set_key")?;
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
    fn read_keys(&self, step: &mut Step, written: &WrittenStep) -> Result<Option<Path>> {
        let key = written
            .key
            .as_deref()
            .map(|text| Expr::parse(text, Side::Record, self.vault));
        step.key = key.transpose().context(step.kind)?;
        target(&written.set_key).context("set_key")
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
        ensure!(
            path.as_os_str() != "-" && !path.to_string_lossy().contains("${"),
            "a route must name one file; it is no template, and cannot be stdout"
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
    /// `at_top` are the options at the top of a job file, which go to every step.
    fn check_together(&self, at_top: &Flags) -> Result<()> {
        let cli = self.cli;
        let questions = || {
            self.steps
                .iter()
                .filter_map(|compiled| compiled.step.question.as_ref())
        };
        let shared = at_top.overridden_by(&self.typed);
        if self.written_origins.len() > 1
            && let Some(flag) = shared.host_bound(&classify(&cli.http))
        {
            bail!(
                "--{flag} would go to every step, and the steps name different hosts; put it in the step that needs it"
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
        let mut accesses = self.steps.iter().flat_map(CompiledStep::accesses);
        ensure!(
            looks_up
                || accesses.any(|access| access.claims)
                || cli.cache.cache.is_none()
                || rates.any(|rate| rate.lasting().is_some()),
            "--cache keeps only lookups; for a POST that only reads, add --lookup"
        );
        Ok(())
    }

    /// Under `--changed-only`, a side effect (a request that may not be repeated) is sent only if
    /// the record has changed, so every lookup or split that can show a change must come before the
    /// side effect. A side effect before the first lookup, such as a login, is allowed, and is
    /// always sent.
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

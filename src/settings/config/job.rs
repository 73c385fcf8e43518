//! The top of a job file: the run's options, the constants, the input and the steps.

use std::path::PathBuf;

use anyhow::Result;

use super::flags::{self, ConfigOption, RUN_OPTIONS, STEP_OPTIONS};
use super::node::{ConfigNode, Member, unknown};
use super::step::{REQUEST_NAMES, read_list, read_request, request_options};
use super::step_list::{StepList, WrittenStep};
use super::substation;
use crate::settings::constants::{Constant, ConstantKind};
use crate::settings::flags::Flags;

/// The names at the top of a job file that do not stand for a flag.
const OWN_NAMES: [&str; 5] = ["steps", "args", "rawfile", "input", "$schema"];

#[derive(Default)]
pub struct JobFile {
    pub steps: Vec<WrittenStep>,
    /// The options of the whole run.
    pub run_flags: Flags,
    /// The options at the top that every step starts from. Each step's flags already include them.
    pub step_flags: Flags,
    pub constants: Vec<Constant>,
    /// Every name in the file's `args`, whether or not it has a default.
    pub arg_names: Vec<String>,
    pub input: Vec<PathBuf>,
    /// The whole file, as JSON.
    pub text: String,
}

impl JobFile {
    pub(super) fn read(root: &ConfigNode) -> Result<Self> {
        let mut job = Self {
            text: String::from_utf8_lossy(root.json).into_owned(),
            ..Self::default()
        };
        let mut all = StepList::default();
        if root.is_list() || substation::is_processor(root)? {
            read_list(root, false, &mut all)?;
            job.steps = all.steps;
            return Ok(job);
        }
        let of_steps = job.read_top(root)?;
        let list = match (root.get("steps")?, substation::processors(root)?) {
            (Some(_), Some(_)) => return Err(root.error("give `steps` or `processors`, not both")),
            (steps, processors) => steps.or(processors),
        };
        match list {
            Some(list) => {
                for name in ["url", "condition"] {
                    if let Some(value) = root.get(name)? {
                        return Err(value.error("this belongs in one of the steps"));
                    }
                }
                all.defaults = request_options(root, &of_steps)?;
                read_list(&list, false, &mut all)?;
            }
            None if root.get("url")?.is_some() => read_request(root, &of_steps, false, &mut all)?,
            None => return Err(root.error("`steps` is missing, or `url` for a job of one step")),
        }
        job.steps = all.steps;
        job.step_flags = all.defaults.flags;
        Ok(job)
    }

    /// Reads all that belongs to the run, and returns the members that belong to steps.
    fn read_top<'a>(&mut self, root: &ConfigNode<'a>) -> Result<Vec<Member<'a>>> {
        let step_names = [&flags::names(&STEP_OPTIONS)[..], &REQUEST_NAMES].concat();
        let own_names = [&OWN_NAMES[..], &substation::TOP_NAMES].concat();
        let mut of_steps = Vec::new();
        for (name, value) in root.members()? {
            if let Some(option) = ConfigOption::find(&RUN_OPTIONS, &name) {
                option.read(&value, &mut self.run_flags)?;
            } else if step_names.contains(&name.as_str()) {
                of_steps.push((name, value));
            } else if !value.is_absent() && !own_names.contains(&name.as_str()) {
                let known = [flags::names(&RUN_OPTIONS), step_names, own_names].concat();
                let message = flags::misplaced(&name).unwrap_or_else(|| unknown(&name, &known));
                return Err(value.error(message));
            }
        }
        if let Some(input) = root.get("input")? {
            self.input = input.texts()?.into_iter().map(PathBuf::from).collect();
        }
        if let Some(args) = root.get("args")? {
            self.read_args(&args)?;
        }
        if let Some(files) = root.get("rawfile")? {
            for (name, file) in files.members()? {
                self.constants.push(Constant {
                    kind: ConstantKind::File,
                    name,
                    given: file.text()?,
                });
            }
        }
        Ok(of_steps)
    }

    fn read_args(&mut self, args: &ConfigNode) -> Result<()> {
        for (name, value) in args.members()? {
            self.arg_names.push(name.clone());
            if value.is_null() {
                continue;
            }
            let (kind, given) = if value.json.starts_with(b"\"") {
                (ConstantKind::Text, value.text()?)
            } else {
                let json = String::from_utf8_lossy(value.json).into_owned();
                (ConstantKind::Json, json)
            };
            self.constants.push(Constant { kind, name, given });
        }
        Ok(())
    }
}

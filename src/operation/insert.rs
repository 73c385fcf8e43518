//! The `insert` step.

use super::access::{Access, Change};
use super::kind::{Flow, Operation};
use super::record::Record;
use super::step::Step;
use super::workspace::Workspace;
use crate::capsule::json;
use crate::expr::{FillError, Path, Scope, Template};
use crate::failure::Failure;

pub struct Insert {
    pub target: Path,
    pub value: Inserted,
}

pub enum Inserted {
    Template(Template),
    Json(Vec<u8>),
}

impl Operation for Insert {
    fn access<'a>(&'a self, step: &'a Step) -> Access<'a> {
        let mut access = Access::default();
        if let Some(key) = &step.key {
            access.reads_fields = key.is_field();
        }
        match &self.value {
            Inserted::Template(template) if template.placeholders().next().is_some() => access
                .fills(template.placeholders(), step.key.as_ref())
                .writes(self.target.clone(), Change::Set),
            _ => access.writes(self.target.clone(), Change::SetLiteral),
        }
    }

    fn run(&'static self, record: &mut Record, workspace: &mut Workspace) -> Result<Flow, Failure> {
        let step = record.step;
        let template = match &self.value {
            Inserted::Json(json) => {
                return self
                    .target
                    .set(&mut record.capsule, json)
                    .map(|()| Flow::Next);
            }
            Inserted::Template(template) => template,
        };
        let data = Scope::data(&record.capsule, step.key.as_ref())?;
        match template.render(&Scope::new(&record.capsule, data, workspace.uuid_seed)) {
            Ok(text) => self
                .target
                .set(&mut record.capsule, &json::quote(text))
                .map(|()| Flow::Next),
            Err(FillError::Missing(path)) => {
                record.lacks(path);
                Ok(Flow::Skip)
            }
            Err(FillError::Failed(failure)) => Err(failure),
        }
    }
}

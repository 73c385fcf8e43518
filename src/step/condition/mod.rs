//! Whether a step applies to a record: the operators and inspectors of Substation v0.9.

mod inspector;
mod ip;
mod pattern;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::capsule::View;
use crate::failure::Failure;
use inspector::Inspector;

/// Inspectors, and how many of them must hold.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(try_from = "Written")]
pub struct Condition {
    operator: Operator,
    inspectors: Vec<Inspector>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(inline)]
struct Written {
    operator: Option<Operator>,
    inspectors: Option<Vec<Inspector>>,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Operator {
    All,
    Any,
    None,
}

impl TryFrom<Written> for Condition {
    type Error = &'static str;

    fn try_from(written: Written) -> Result<Self, Self::Error> {
        let inspectors = written.inspectors.unwrap_or_default();
        let operator = match (written.operator, inspectors.is_empty()) {
            (Some(operator), false) => operator,
            // Substation's way to write no condition.
            (None, true) => Operator::All,
            (Some(_), true) => return Err("an operator needs `inspectors`"),
            (None, false) => return Err("inspectors need an `operator`: all, any or none"),
        };
        Ok(Condition {
            operator,
            inspectors,
        })
    }
}

impl Condition {
    /// Stops at the first inspector that settles it, so `json_valid` can guard those that read fields.
    pub fn holds(&self, view: &View) -> Result<bool, Failure> {
        let (decisive, outcome) = match self.operator {
            Operator::All => (false, false),
            Operator::Any => (true, true),
            Operator::None => (true, false),
        };
        for inspector in &self.inspectors {
            if inspector.holds(view)? == decisive {
                return Ok(outcome);
            }
        }
        Ok(!outcome)
    }

    /// Whether it looks inside a record, which must then be JSON.
    pub fn reads_fields(&self) -> bool {
        self.inspectors.iter().any(Inspector::reads_fields)
    }
}

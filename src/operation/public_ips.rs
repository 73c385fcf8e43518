//! `--public-ips`: cancels the requests that are not about a globally routable IP address.

use core::net::IpAddr;

use super::answers::Slot;
use super::ask::Prepare;
use super::kind::{Flow, Operation};
use super::record::Record;
use super::workspace::Workspace;
use crate::address::is_public;
use crate::failure::Failure;
use crate::problem::{Problem, Remark};

const LONGEST_EXAMPLE: usize = 60;

pub struct PublicIps {
    /// The operation that has made the requests.
    pub prepare: Prepare,
    /// The index of the placeholder that holds the address, among [`Prepare::placeholders`]. If
    /// this is `None`, the step's key holds the address.
    pub field: Option<usize>,
}

impl Operation for PublicIps {
    fn run(&'static self, record: &mut Record, workspace: &mut Workspace) -> Result<Flow, Failure> {
        let step = record.step;
        let mut placeholders = self.prepare.placeholders(step.question());
        let field = self.field.and_then(|index| placeholders.nth(index));
        let mut no_address = None;
        record.for_each_scope(workspace.uuid_seed, |slots, index, scope| {
            let value = match field {
                Some(field) => field.filtered(&scope)?,
                None => scope.data.clone(),
            };
            let text = value
                .as_ref()
                .and_then(|value| value.text().ok())
                .unwrap_or_default();
            let address = text.trim().parse::<IpAddr>();
            if address.is_err() {
                no_address = Some(String::from_iter(text.chars().take(LONGEST_EXAMPLE)));
            }
            if !address.is_ok_and(is_public) {
                slots[index] = Slot::Skipped;
            }
            Ok::<_, Failure>(())
        })?;
        if record.answers.is_list() || !matches!(record.answers.slots[0], Slot::Skipped) {
            return Ok(Flow::Next);
        }
        let remark = match no_address {
            Some(text) => Remark {
                problem: Problem::NotAnAddress,
                example: Some(format!("{text:?}").into()),
            },
            None => Problem::PrivateAddress.into(),
        };
        record.remark(remark);
        Ok(Flow::Skip)
    }
}

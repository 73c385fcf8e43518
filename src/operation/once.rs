//! `--once`: lets a write be sent only for the first record with a value.

use std::time::Duration;

use super::access::{Access, Need};
use super::kind::{Flow, Operation, Wait};
use super::lock::{Lock, OnceKey};
use super::record::Record;
use super::step::Step;
use super::workspace::Workspace;
use crate::capsule::json;
use crate::digest;
use crate::expr::{Expr, Path};
use crate::failure::{Failure, Kind};

/// Makes the record's key, and waits until no earlier record with that key is at this step.
pub struct LockValue {
    pub value: Expr,
    /// A hash of the step's request template and `--cache-scope`, so that other requests have keys
    /// of their own. Keys are stored in the cache file, so the way that they are made must not
    /// change.
    pub prefix: [u8; 16],
    /// `--once-for`.
    pub lifetime: Option<Duration>,
}

/// Waits until the record has claimed its key, which keeps other runs from sending for it. The step
/// is skipped if the key's write has been carried out.
pub struct Claim;

impl Operation for LockValue {
    fn access<'a>(&'a self, _: &'a Step) -> Access<'a> {
        Access::waiting().reads(&self.value, Need::Required)
    }

    fn run(&'static self, record: &mut Record, _: &mut Workspace) -> Result<Flow, Failure> {
        let value = self.value.get(&record.capsule)?;
        let Some(value) = value.filter(|value| !matches!(&**value, b"null" | b"\"\"")) else {
            let path = self.value.as_str();
            let hint = Path::hint_for_nothing_at(path);
            let cause = format!("not sent, since there is no value at {path} (--once){hint}");
            return Err(Failure::new(Kind::Template, cause));
        };
        // A string counts by its text, so that a number from JSON equals the same number from a table.
        let value = json::compact(&value);
        let text = json::bytes_of(&value).unwrap_or(value.as_ref().into());
        let key = digest::short(&digest::of([&self.prefix[..], &text]));
        // Two steps may share their keys, but a record can only wait for earlier ones at its own
        // step. So the key that is locked includes the step's index.
        let whole = u128::from_le_bytes(key);
        let of_step = (
            (whole >> 64) as u64,
            whole as u64 ^ record.step.index as u64,
        );
        record.locks.push(Lock {
            once: Some(OnceKey {
                key,
                lifetime: self.lifetime,
                is_claimed: false,
                was_done: false,
                is_carried_out: false,
            }),
            ..Lock::new(vec![of_step], record.step, record.step.index)
        });
        Ok(Flow::Wait(Wait::Lock))
    }
}

impl Operation for Claim {
    fn access<'a>(&'a self, _: &'a Step) -> Access<'a> {
        Access {
            claims: true,
            ..Access::waiting()
        }
    }

    fn run(&'static self, _: &mut Record, _: &mut Workspace) -> Result<Flow, Failure> {
        Ok(Flow::Wait(Wait::Claim))
    }
}

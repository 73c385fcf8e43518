//! What one thread needs to run steps.

use super::shared::AnswerTable;
use crate::input::Decoder;

pub struct Workspace {
    pub uuid_seed: u128,
    pub scratch: Vec<u8>,
    pub decoder: Option<Decoder>,
    pub answers: AnswerTable,
    /// By step: uses of those answers, since this was last taken.
    pub cache_hits: Vec<u64>,
}

//! Remembers what an expression gave for the same fields. Records repeat their values, and a
//! lookup here costs a small part of an evaluation.

use std::cell::RefCell;
use std::sync::atomic::{AtomicU32, Ordering};

use foldhash::HashMap;
use smallvec::SmallVec;

/// A thread forgets all its results once it has this many.
const MOST_RESULTS: usize = 14_000;
/// The most bytes of a key, and of a result. A key is the expression's number and the fields that
/// it reads. Together with `MOST_RESULTS`, this keeps a thread's table to a few megabytes.
const LONGEST: usize = 160;

type Text = SmallVec<[u8; 32]>;

thread_local! {
    static RESULTS: RefCell<HashMap<Text, Option<Text>>> = RefCell::default();
}

/// Tells one expression's results from those of the others.
pub struct Memo(u32);

impl Memo {
    pub fn new() -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        Self(COUNT.fetch_add(1, Ordering::Relaxed))
    }

    /// The result for these fields, each of which is JSON. `evaluate` is called if the result is
    /// not known. A failure is not remembered.
    pub fn get<'a, E>(
        &self,
        fields: impl Iterator<Item = &'a [u8]>,
        evaluate: impl FnOnce() -> Result<Option<Vec<u8>>, E>,
    ) -> Result<Option<Vec<u8>>, E> {
        let mut key = Text::from_slice(&self.0.to_ne_bytes());
        for field in fields {
            if key.len() + field.len() > LONGEST {
                return evaluate();
            }
            key.extend_from_slice(field);
            // No JSON holds a zero byte, so one can separate the fields.
            key.push(0);
        }
        let known =
            RESULTS.with_borrow(|results| Some(results.get(&key)?.as_deref().map(Vec::from)));
        if let Some(result) = known {
            return Ok(result);
        }
        // The table is not borrowed here, because another coroutine may run during an evaluation.
        let result = evaluate()?;
        if result.as_ref().is_none_or(|json| json.len() <= LONGEST) {
            RESULTS.with_borrow_mut(|results| {
                if results.len() == MOST_RESULTS {
                    results.clear();
                }
                results.insert(key, result.as_deref().map(Text::from_slice));
            });
        }
        Ok(result)
    }
}

//! What one step asks: where the requests go, when two are equal, and what is kept of an answer.

use std::hash::Hasher;
use std::time::Duration;

use bytes::Bytes;
use siphasher::sip128::{Hasher128, SipHasher13};

use crate::digest;
use crate::expr::{Secrecy, Values};
use crate::failure::{Failure, Kind};
use crate::fetch::{BatchValues, CacheControl, DEFAULT_TTL, Endpoint};
use crate::response::{Answer, Extraction, Outcome, ResponseSource, Selection, read_list};

/// Equal for equal requests, within one process.
pub type MemoryKey = (u64, u64);

pub struct Question {
    pub endpoint: Endpoint,
    pub reuse: Reuse,
    pub reading: Reading,
    pub selection: Selection,
    /// `--cost`
    pub cost: Option<ResponseSource>,
    pub has_uuid: bool,
}

/// How much of the selection can be made from an answer alone, as soon as it arrives.
pub enum Reading {
    /// All of it.
    Selected,
    /// None of it, since an expression reads `$record`.
    Whole,
    /// The list at this source is found, and the selection is later made from each of its items.
    List(&'static ResponseSource),
}

pub struct Reuse {
    /// From `--cache-ttl`, which overrules the server.
    pub ttl: Option<Duration>,
    /// Records come from a pipe, perhaps for days, so an answer can grow too old for them.
    pub has_live_input: bool,
    /// Only records that wait for one request share its answer, since the run looks for changes.
    pub always_revalidates: bool,
    /// Whether memory holds whole answers, for another step or for revalidation.
    pub keeps_answers: bool,
    pub uses_cache_file: bool,
    /// `--cache-scope`, or nothing.
    pub scope: String,
    /// Randomly keyed, and already fed all that is the same in every request.
    pub memory_prefix: SipHasher13,
    pub file_prefix: [u8; 16],
    pub receipt_prefix: [u8; 16],
    /// Whether what its side effects got may have to be replayed.
    pub keeps_receipts: bool,
    /// Equal for steps whose equal requests fail alike: their timeouts and retries are the same.
    pub failure_class: u64,
}

impl Reuse {
    /// The records of a file are all from before the run, so no answer is too old for them.
    pub fn ttl_of(&self, control: CacheControl) -> Duration {
        match self.ttl {
            Some(ttl) => ttl,
            None if self.has_live_input => control.ttl,
            None => DEFAULT_TTL,
        }
    }

    pub fn may_store(&self, control: CacheControl) -> bool {
        self.uses_cache_file && (self.ttl.is_some() || !control.forbids_storing)
    }
}

impl Question {
    pub fn step(&self) -> usize {
        self.endpoint.step
    }

    pub fn has_side_effects(&self) -> bool {
        self.endpoint.policy.side_effects
    }

    /// Judges an answer, and takes from it what does not depend on the record.
    pub fn read(&self, answer: &Answer) -> Outcome {
        let (rules, selection) = (&self.endpoint.rules, &self.selection);
        let read = || match self.reading {
            Reading::Selected => selection
                .of_answer(answer, rules, None)
                .map(Extraction::Selected),
            Reading::List(source) => Ok(Extraction::List(
                read_list(source, answer, rules, selection)?.into(),
            )),
            Reading::Whole => {
                // What is no answer for any record must not be cached.
                for page in &answer.pages {
                    rules.is_known(&rules.content(page))?;
                }
                let pages = Answer::of(answer.pages.clone());
                Ok(Extraction::Whole(Box::new(Answer {
                    lacks_next: answer.lacks_next,
                    ..pages
                })))
            }
        };
        read().map_err(|failure| rules.concealed(failure))
    }

    /// Under `--each`, all of a record's answers together are bounded like one.
    pub fn check_list_size(&self, bytes: usize) -> Result<(), Failure> {
        let most = self.endpoint.max_response;
        if bytes as u64 <= most {
            return Ok(());
        }
        let cause = format!("the answers together are over {most} bytes (--max-response)");
        Err(Failure::new(Kind::TooLarge, cause))
    }

    pub fn memory_key(&self, values: &Values, scratch: &mut Vec<u8>) -> Result<MemoryKey, Failure> {
        self.identity(values, Secrecy::Masked, scratch)?;
        let mut hasher = self.reuse.memory_prefix;
        hasher.write(scratch);
        Ok(hasher.finish128().as_u64())
    }

    pub fn file_key(&self, values: &Values, scratch: &mut Vec<u8>) -> [u8; 16] {
        self.lasting_key(&self.reuse.file_prefix, values, Secrecy::Masked, scratch)
    }

    /// Names a request in a receipt or a checkpoint, whatever its credentials.
    pub fn receipt_key(&self, values: &Values, scratch: &mut Vec<u8>) -> [u8; 16] {
        self.lasting_key(
            &self.reuse.receipt_prefix,
            values,
            Secrecy::Anonymous,
            scratch,
        )
    }

    fn lasting_key(
        &self,
        prefix: &[u8],
        values: &Values,
        secrecy: Secrecy,
        scratch: &mut Vec<u8>,
    ) -> [u8; 16] {
        self.identity(values, secrecy, scratch)
            .expect("the same values made a memory key");
        digest::short(&digest::of([prefix, scratch]))
    }

    /// Writes text that is equal for equal requests. A value of a batch counts as a batch of one.
    fn identity(
        &self,
        values: &Values,
        secrecy: Secrecy,
        out: &mut Vec<u8>,
    ) -> Result<(), Failure> {
        let template = &self.endpoint.template;
        out.clear();
        if self.endpoint.batching.is_none() {
            return template.identity(values, &[], secrecy, out);
        }
        let values = BatchValues::of(values);
        template.identity(
            &values.rest(),
            &[Bytes::copy_from_slice(values.item)],
            secrecy,
            out,
        )
    }

    /// Its answer is a later step's credential, so it is never written to disk or quoted.
    pub fn become_login(&mut self) {
        self.reuse.uses_cache_file = false;
        self.reuse.keeps_receipts = false;
        self.endpoint.rules.is_secret = true;
    }

    /// Whether equal requests are sent once.
    pub fn shares_requests(&self) -> bool {
        let is_reusable = self.reuse.always_revalidates || self.reuse.ttl != Some(Duration::ZERO);
        is_reusable && !self.has_side_effects() && !self.endpoint.streams()
    }

    /// Whether an expression on the answer reads `$record`.
    pub fn reads_record(&self) -> bool {
        self.selection
            .programs()
            .chain(self.endpoint.rules.programs())
            .any(|jq| jq.reads_record())
    }

    pub fn reads_header(&self, name: &http::HeaderName) -> bool {
        let list = match self.reading {
            Reading::List(source) => Some(source),
            _ => None,
        };
        let mut sources = self.selection.sources().iter().chain(list);
        sources.any(|source| source.reads_header(name))
            || self
                .endpoint
                .rules
                .programs()
                .any(|jq| jq.reads_header(name))
    }
}

//! What one step asks: where the requests go, when two are equal, and what is kept of an answer.

use std::hash::Hasher;
use std::time::Duration;

use bytes::Bytes;
use siphasher::sip128::{Hasher128, SipHasher13};

use crate::digest;
use crate::expr::{Placeholder, Secrecy, Values};
use crate::failure::{Failure, Kind};
use crate::fetch::{BatchValues, CacheControl, DEFAULT_TTL, Endpoint};
use crate::response::{Answer, Extraction, Outcome, ResponseSource, Selection, read_list};

/// A hash that is equal for equal requests, within one process.
pub type MemoryKey = (u64, u64);

pub struct Question {
    pub endpoint: Endpoint,
    pub reuse: Reuse,
    pub reading: Reading,
    pub selection: Selection,
    /// `--cost`: selects from a response what its request has cost.
    pub cost: Option<ResponseSource>,
    pub has_uuid: bool,
}

/// How much of the selection (the values that the step takes from an answer) can be made from an
/// answer alone, as soon as it arrives.
pub enum Reading {
    /// The whole selection is made when the answer arrives.
    Selected,
    /// An expression reads `$record`, so the answer is kept whole, and each record selects from it
    /// later.
    Whole,
    /// The list that this expression names is found, and the selection is later made from each of
    /// its items.
    List(&'static ResponseSource),
}

pub struct Reuse {
    /// `--cache-ttl`, which overrules the server's Cache-Control.
    pub ttl: Option<Duration>,
    /// Records come from a pipe, perhaps for days, so an answer can grow too old for them.
    pub has_live_input: bool,
    /// The run looks for changes, so an earlier answer is never reused without asking the server.
    /// Records share an answer only if they wait for the same request at the same time.
    pub always_revalidates: bool,
    /// Whether memory holds whole answers, for another step or for revalidation.
    pub keeps_answers: bool,
    pub uses_cache_file: bool,
    /// A write may make an answer untrue at any moment, so the threads that scan the input get no
    /// copy of it.
    pub is_changed_by_writes: bool,
    /// `--cache-scope`, or nothing.
    pub scope: String,
    /// A hasher with a random key, which has already been fed the parts that are the same in all
    /// the step's requests.
    pub memory_prefix: SipHasher13,
    pub file_prefix: [u8; 16],
    pub receipt_prefix: [u8; 16],
    /// Whether the answers to the step's side effects (requests that may not be repeated) are kept
    /// as receipts, so that a later run can replay them.
    pub keeps_receipts: bool,
    /// A value that is equal for steps with the same timeouts and retries. Only such steps share a
    /// failure, since another step might have succeeded with the same request.
    pub failure_class: u64,
}

impl Reuse {
    /// How long an answer may be reused. Without `--cache-ttl`, the server's Cache-Control counts
    /// only for live input. The records of a file all date from before the run, so no answer
    /// fetched during the run is too old for them.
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
        let rules = &self.endpoint.rules;
        let selection = &self.selection;
        let read = || match self.reading {
            Reading::Selected => selection
                .of_answer(answer, rules, None)
                .map(Extraction::Selected),
            Reading::List(source) => Ok(Extraction::List(
                read_list(source, answer, rules, selection)?.into(),
            )),
            Reading::Whole => {
                // The checks that need no record are made now. Otherwise a response that is a
                // failure for every record would be cached as an answer.
                for page in &answer.pages {
                    rules.is_known(&rules.content(page))?;
                }
                let pages = Answer::of(answer.pages.clone());
                Ok(Extraction::Whole(Box::new(Answer {
                    lacks_next: answer.lacks_next,
                    has_error: answer.has_error,
                    stray_result: answer.stray_result.clone(),
                    ..pages
                })))
            }
        };
        read().map_err(|failure| rules.concealed(failure))
    }

    /// Under `--each`, fails a record whose answers together are larger than `--max-response`.
    pub fn check_list_size(&self, bytes: usize) -> Result<(), Failure> {
        let most = self.endpoint.max_response;
        if bytes as u64 <= most {
            return Ok(());
        }
        let cause = format!("the answers together are over {most} bytes (--max-response)");
        Err(Failure::new(Kind::TooLarge, cause))
    }

    pub fn memory_key(&self, values: &Values, scratch: &mut Vec<u8>) -> Result<MemoryKey, Failure> {
        let secrecy = if self.is_upsert_with_login() {
            Secrecy::Anonymous
        } else {
            Secrecy::Masked
        };
        self.identity(values, secrecy, scratch)?;
        let mut hasher = self.reuse.memory_prefix;
        hasher.write(scratch);
        Ok(hasher.finish128().as_u64())
    }

    pub fn file_key(&self, values: &Values, scratch: &mut Vec<u8>) -> [u8; 16] {
        self.lasting_key(&self.reuse.file_prefix, values, Secrecy::Masked, scratch)
    }

    /// A hash by which a later run recognises a request in what `--resume` or a failed record has
    /// stored. It stays the same when credentials change.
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

    /// Makes the step a login, whose answer a later step sends as a credential. Such an answer is
    /// never written to disk, or quoted in a message.
    pub fn become_login(&mut self) {
        self.reuse.uses_cache_file = false;
        self.reuse.keeps_receipts = false;
        self.endpoint.rules.is_secret = true;
    }

    /// Makes the step the lookup of an upsert, such as "create it unless it exists". Its answers
    /// decide what is written, so they must be from this run and from this step, whose writes are
    /// known.
    pub fn become_upsert_lookup(&mut self) {
        let step = self.step();
        let reuse = &mut self.reuse;
        reuse.is_changed_by_writes = true;
        reuse.memory_prefix.write_usize(step);
        // A stored answer that the server is always asked to confirm is as good as a new one.
        reuse.uses_cache_file &= reuse.always_revalidates;
    }

    /// Whether this is the lookup of an upsert, and sends what a login has brought. Each record may
    /// have a token of its own, for the same account or for another. So the token is left out of
    /// the key by which records wait for each other, and they share no answers.
    fn is_upsert_with_login(&self) -> bool {
        let template = &self.endpoint.template;
        self.reuse.is_changed_by_writes && template.placeholders().any(Placeholder::is_from_login)
    }

    /// Whether equal requests are sent once.
    pub fn shares_requests(&self) -> bool {
        let is_reusable = self.reuse.always_revalidates || self.reuse.ttl != Some(Duration::ZERO);
        is_reusable
            && !self.has_side_effects()
            && !self.endpoint.streams()
            && !self.is_upsert_with_login()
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

//! Lets scanners finish records whose answer is asked for often, so that they cost the coordinator
//! no work of their own.
//!
//! It serves a plan of one lookup that sets one field. The coordinator tips the scanners off about
//! an answer, named by the fields that the request was made from.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use crossbeam_channel::{Receiver, Sender};
use smallvec::SmallVec;

use crate::capsule::{Outline, Path};
use crate::settings::Plan;
use crate::step::{Extraction, Outcome};

const LARGEST_TIP: usize = 4 << 10;
const TIP_OVERHEAD: usize = 160;
const TIPS_UNDER_WAY: usize = 1024;
const MOST_BYTES: usize = 4 << 20;
/// The cache in memory must see now and then that an answer is still in use.
const LONGEST_TRUST: Duration = Duration::from_secs(10);

type Inputs = SmallVec<[u8; 24]>;

/// Records in a row that a scanner has finished.
#[derive(Default)]
pub struct Run {
    pub lines: Bytes,
    pub records: u64,
    /// Of each record after the first, under `--resume`.
    pub hashes: Vec<u64>,
}

/// The places in a record that decide its output.
struct Inputs0 {
    inputs: Vec<&'static Path>,
    target: &'static Path,
    /// A record that has one of these needs more than its answer.
    exceptions: Vec<&'static Path>,
}

impl Inputs0 {
    fn of(plan: &'static Plan) -> Option<Self> {
        let [step] = plan.steps.as_slice() else {
            return None;
        };
        let http = step.http()?;
        let [target] = http.targets() else {
            return None;
        };
        let is_plain = target.is_field()
            && !http.each
            && http.save.is_none()
            && step.condition.is_none()
            && step.when.is_none();
        let watches_each_record = plan.dry_run || plan.changed_only || plan.log.is_some();
        let existing = http.skip_existing.then_some(target);
        (is_plain && !watches_each_record).then_some(Self {
            inputs: http.input_fields()?,
            target,
            exceptions: step.error_key.iter().chain(existing).collect(),
        })
    }

    fn read_inputs(&self, record: &[u8], outline: &Outline, out: &mut Vec<u8>) {
        out.clear();
        for path in &self.inputs {
            if let Some(found) = path.read(record, outline) {
                out.extend_from_slice(&found);
            }
            // No JSON holds this byte.
            out.push(0);
        }
    }
}

#[derive(Clone)]
struct Tip {
    value: Bytes,
    expires: Instant,
}

/// The coordinator's end.
pub struct Tipster {
    shape: Arc<Inputs0>,
    scanners: Vec<Sender<(Inputs, Tip)>>,
    budget: usize,
}

impl Tipster {
    pub fn for_plan(plan: &'static Plan) -> Option<Self> {
        Inputs0::of(plan).map(|shape| Self {
            shape: shape.into(),
            scanners: Vec::new(),
            budget: MOST_BYTES.min(plan.cache_memory),
        })
    }

    pub fn new_shortcut(&mut self) -> Shortcut {
        let (sender, tips) = crossbeam_channel::bounded(TIPS_UNDER_WAY);
        self.scanners.push(sender);
        Shortcut {
            shape: self.shape.clone(),
            tips,
            known: foldhash::HashMap::default(),
            bytes: 0,
            budget: self.budget,
            now: Instant::now(),
            inputs: Vec::new(),
        }
    }

    /// Records with the same inputs as this one may have `outcome` until it expires.
    pub fn tip(&self, record: &[u8], outcome: &Outcome, expires: Instant, now: Instant) {
        let is_fit = |extraction: &&Extraction| {
            !extraction.unmatched && extraction.values[0].len() <= LARGEST_TIP
        };
        let Some(extraction) = outcome.as_ref().ok().filter(is_fit) else {
            return;
        };
        let Ok(outline) = Outline::of(record) else {
            return;
        };
        let mut inputs = Vec::new();
        self.shape.read_inputs(record, &outline, &mut inputs);
        if inputs.len() + extraction.values[0].len() > LARGEST_TIP {
            return;
        }
        let tip = Tip {
            // A copy, since the value may be a slice of something larger.
            value: Bytes::copy_from_slice(&extraction.values[0]),
            expires: expires.min(now + LONGEST_TRUST),
        };
        for scanner in &self.scanners {
            // A scanner that waits for input can do without.
            scanner.try_send((inputs[..].into(), tip.clone())).ok();
        }
    }
}

/// A scanner's end.
pub struct Shortcut {
    shape: Arc<Inputs0>,
    tips: Receiver<(Inputs, Tip)>,
    known: foldhash::HashMap<Inputs, Tip>,
    bytes: usize,
    budget: usize,
    now: Instant,
    inputs: Vec<u8>,
}

impl Shortcut {
    /// Called before each chunk.
    pub fn catch_up(&mut self) {
        self.now = Instant::now();
        for (inputs, tip) in self.tips.try_iter() {
            self.bytes += TIP_OVERHEAD + inputs.len() + tip.value.len();
            if self.bytes > self.budget {
                self.known.clear();
                self.bytes = 0;
            } else {
                self.known.insert(inputs, tip);
            }
        }
    }

    /// Writes the record with its answer. `None`, with nothing written: it must go the long way.
    pub fn write(&mut self, record: &[u8], out: &mut Vec<u8>) -> Option<()> {
        if self.known.is_empty() {
            return None;
        }
        let (shape, outline) = (&*self.shape, Outline::of(record));
        let outline = outline.as_ref().ok()?;
        shape.read_inputs(record, outline, &mut self.inputs);
        let tip = self.known.get(&self.inputs[..])?;
        let is_there = |path: &&Path| path.read(record, outline).is_some();
        if tip.expires <= self.now || shape.exceptions.iter().any(is_there) {
            return None;
        }
        let splice = shape.target.splice(record, outline).ok()?;
        splice.write(shape.target, record, &tip.value, out);
        out.push(b'\n');
        Some(())
    }
}

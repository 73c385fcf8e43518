//! A listing is one reading of a request's list: it finds which items are new, and leaves a mark,
//! from which the next run asks.

use std::cmp::Ordering;
use std::collections::{BTreeSet, HashMap, HashSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use super::log::LogLine;
use super::value::SinceValue;
use crate::cache::FileKey;
use crate::digest;
use crate::output::PagePosition;
use crate::response::{Items, Outcome, ResponseSource, id_of};
use crate::secret::Secrets;

pub enum SinceRule {
    /// Keep the greatest value that `source` selects from an item.
    Greatest {
        source: ResponseSource,
        /// jq changes the mark in the request, perhaps to ask for earlier items too. An item from
        /// before the mark is then no cause for a warning.
        may_overlap: bool,
    },
    /// `--since @cursor`: keep the last cursor or link.
    Cursor,
}

/// What the cache file holds for a request, as JSON. The fields are part of that file's format.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct SinceMark {
    /// The value of `${@since}`, as JSON.
    value: Option<String>,
    /// Under `--since @cursor`, the page to go on from, with its secrets replaced by hashes.
    page: PagePosition,
    /// The digests (hashes) of the items that have been written, and that the service may send
    /// again.
    written: BTreeSet<u128>,
}

#[derive(Default)]
pub struct Listing {
    pub key: FileKey,
    /// A hash of the key and of the point that the list is asked from. The position among the items
    /// that `--resume` has stored holds only for a listing with the same id.
    pub id: [u8; 16],
    /// The mark that the listing began with.
    mark: SinceMark,
    /// The value of that mark.
    start: Option<SinceValue>,
    /// The time of the first response, which the new mark must not pass.
    date: Option<Timestamp>,
    /// The digests of all the items so far. A list that grows while it is read repeats some.
    taken: HashSet<u128>,
    /// The digests of the items that have failed and were written to no output, not even `--failed`.
    lost: HashSet<u128>,
    /// The value for the new mark.
    greatest: Option<SinceValue>,
    /// The digests of the items at or past `greatest`. Under `--since @cursor`, those of the last
    /// page that had items. The next run may get these items again.
    latest: Vec<u128>,
    /// The digests of the items that have no value, which the service may send whatever the mark.
    without_value: Vec<u128>,
    /// Under `--since @cursor`, the page for the new mark.
    last_page: Option<PagePosition>,
    /// Pages that are asked for by number have changed between two runs, which may have moved an item
    /// onto a page that was read already.
    has_shifted: bool,
    /// This run has got an item that the stopped runs which it resumes had not.
    pub has_advanced: bool,
    has_last_page: bool,
}

impl Listing {
    pub fn new(key: FileKey) -> Self {
        Self {
            key,
            ..Self::default()
        }
    }

    /// Takes in what the cache file holds under the key.
    pub fn begin(&mut self, stored: Option<&[u8]>) -> serde_json::Result<()> {
        if let Some(stored) = stored {
            self.mark = serde_json::from_slice(stored)?;
        }
        let start = serde_json::to_vec(&(&self.mark.value, &self.mark.page))?;
        self.id = digest::short(&digest::of([&self.key[..], &start]));
        self.start = parsed(self.mark.value.as_deref());
        self.greatest = self.start.clone();
        Ok(())
    }

    /// Goes on from what a stopped run has logged of this listing.
    pub fn replay(&mut self, lines: Vec<LogLine>) {
        for line in lines {
            match line {
                LogLine::Listing {
                    date, has_shifted, ..
                } => {
                    self.date = date.and_then(|second| Timestamp::from_second(second).ok());
                    self.has_shifted = has_shifted;
                }
                LogLine::Item(digest, value) => {
                    self.take(digest, parsed(value.as_deref()));
                }
                LogLine::Lost(digest) => self.lose(digest),
                LogLine::Mark(..) => {}
            }
        }
        self.has_advanced = false;
    }

    /// The line that stands before this listing's items in the mark log, from which a resumed run
    /// goes on.
    pub fn heading(&self, record: u64) -> LogLine {
        LogLine::Listing {
            id: self.id,
            record,
            date: self.date.map(Timestamp::as_second),
            has_shifted: self.has_shifted,
        }
    }

    /// The value of `${@since}`, as JSON.
    pub fn value(&self) -> &str {
        self.mark.value.as_deref().unwrap_or("null")
    }

    pub fn first_page(&self, secrets: &Secrets) -> PagePosition {
        let mut page = self.mark.page.clone();
        page.reveal(secrets, &self.key);
        page
    }

    pub fn is_before_mark(&self, value: &SinceValue) -> bool {
        self.start
            .as_ref()
            .is_some_and(|start| value.compare(start).is_lt())
    }

    /// Whether the listing began with nothing stored.
    pub fn is_first(&self) -> bool {
        self.mark == SinceMark::default()
    }

    /// Notes that the page in which an earlier run stopped has other items now.
    pub fn note_changed_page(&mut self, page: &PagePosition) {
        self.has_shifted |= page.count.before > 0 && page.is_numbered();
    }

    /// Notes the outcome of the request for a page, before any of its items is taken.
    pub fn note_page(&mut self, outcome: &Outcome, secrets: &Secrets) {
        let Some(items) = Items::of(outcome) else {
            return;
        };
        self.date = self.date.or_else(|| date_of(items));
        let stream = items.stream.as_deref();
        self.has_last_page = stream.is_none_or(|stream| matches!(stream.next, Ok(None)));
        if let Some(cursors) = stream.and_then(|stream| stream.cursors.as_deref()) {
            self.last_page = Some(cursors.next.as_ref().unwrap_or(&cursors.own).clone());
            if items.count() > 0 {
                self.latest = Self::digests(items, secrets).to_vec();
            }
        }
    }

    /// The digest of each item of a page, by which it is known when it comes again.
    pub fn digests<'a>(items: &'a Items, secrets: &Secrets) -> &'a [u128] {
        items.digests.get_or_init(|| {
            let stream = items.stream.as_deref();
            let cursors = stream.and_then(|stream| stream.cursors.as_deref());
            let mut page = cursors.map(|both| both.own.clone()).unwrap_or_default();
            page.conceal(secrets, &[]);
            let address = page.cursor.as_ref().or(page.link.as_ref());
            let mut equals = HashMap::<&[u8], u64>::new();
            let digest = |index| {
                let item = items.get(index);
                // A log may hold the same event twice. Equal items of one page are told apart by
                // their count, and under a cursor so are those of different pages, by the cursor.
                let count = equals.entry(item).or_default();
                *count += 1;
                let mut hasher = Xxh3::with_seed(*count);
                hasher.update(item);
                if let Some(address) = address
                    && id_of(item).is_none()
                {
                    hasher.update(address.as_bytes());
                }
                hasher.digest128()
            };
            (0..items.count()).map(digest).collect()
        })
    }

    /// Counts an item toward the new mark. Returns whether it is still to be written.
    pub fn take(&mut self, digest: u128, value: Option<SinceValue>) -> bool {
        if !self.taken.insert(digest) {
            return false;
        }
        self.has_advanced = true;
        match value {
            Some(value) => self.raise(digest, value),
            None => self.without_value.push(digest),
        }
        !self.mark.written.contains(&digest)
    }

    fn raise(&mut self, digest: u128, value: SinceValue) {
        // An item that changes while the list is read gets a time after the first response, and may
        // be on a page that has been read already. So the mark must not pass that time.
        let cut = self.date.and_then(|date| value.cut_to(date));
        let candidate = cut.as_ref().unwrap_or(&value);
        let rank = |value: &SinceValue, greatest: &Option<SinceValue>| match greatest {
            Some(greatest) => value.compare(greatest),
            None => Ordering::Greater,
        };
        if rank(candidate, &self.greatest).is_gt() {
            self.greatest = Some(candidate.clone());
            self.latest.clear();
        }
        if rank(&value, &self.greatest).is_ge() {
            self.latest.push(digest);
        }
    }

    /// Notes that an item has failed and is in no file, so that the next run must fetch it again.
    pub fn lose(&mut self, digest: u128) {
        self.lost.insert(digest);
    }

    /// Why the mark cannot move although the last page has been read, if it cannot.
    pub fn obstacle(&self, secrets: &Secrets) -> Option<&'static str> {
        if !self.has_last_page {
            None
        } else if !self.lost.is_empty() {
            Some("so that the next run tries its failed items again; with --failed it would move")
        } else if !self.page_to_store(secrets).can_be_stored(secrets) {
            Some("since the address of its last page is too long, or holds an encoded secret")
        } else {
            None
        }
    }

    fn page_to_store(&self, secrets: &Secrets) -> PagePosition {
        let mut page = self.last_page.clone().unwrap_or_default();
        page.count = Default::default();
        page.conceal(secrets, &self.key);
        page
    }

    /// What to store once every item is on its way to the output, or `None` if the mark is as it was.
    pub fn new_mark(&self, secrets: &Secrets) -> Option<Vec<u8>> {
        let mut mark = self.mark.clone();
        if self.has_last_page && !self.has_shifted && self.obstacle(secrets).is_none() {
            mark.value = self.greatest.as_ref().map(|value| value.json.clone());
            mark.page = self.page_to_store(secrets);
            let has_moved = mark.value != self.mark.value || mark.page != self.mark.page;
            if has_moved && !self.latest.is_empty() {
                mark.written.clear();
            }
            mark.written.extend(&self.latest);
            // Under a cursor no item has a value, and only the last page can come again.
            if self.last_page.is_none() {
                mark.written.extend(&self.without_value);
            }
        } else {
            // The next run asks from the same point, and must leave out what this run has written.
            mark.written.extend(self.taken.difference(&self.lost));
        }
        self.if_changed(&mark)
    }

    /// Like [`Self::new_mark`], for a listing of which only these items have been committed.
    pub fn mark_leaving_out(&self, written: &[u128]) -> Option<Vec<u8>> {
        let mut mark = self.mark.clone();
        mark.written.extend(written);
        self.if_changed(&mark)
    }

    fn if_changed(&self, mark: &SinceMark) -> Option<Vec<u8>> {
        (*mark != self.mark).then(|| serde_json::to_vec(mark).expect("a mark is plain JSON"))
    }
}

fn parsed(json: Option<&str>) -> Option<SinceValue> {
    SinceValue::parse(json?.as_bytes())
}

fn date_of(items: &Items) -> Option<Timestamp> {
    items.page.as_ref()?.date()?.try_into().ok()
}

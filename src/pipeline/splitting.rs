//! The lists that a record has got at a split, until their items have become records.

use std::collections::VecDeque;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use crate::failure::Failure;
use crate::output::ItemPosition;
use crate::resolve::RecordRequest;
use crate::response::{Extraction, Items, Outcome};

pub struct Splitting {
    /// The request by which further pages are asked for. `None` if the list needed no request.
    request: Option<Box<RecordRequest>>,
    /// Where the next item is in the list and its pages.
    pub at: ItemPosition,
    /// The pages that have arrived and still have items to take. Each outcome holds a list.
    pages: VecDeque<Arc<Outcome>>,
    /// An earlier run stopped inside the first page, and `at` has the hash of the list that it saw.
    is_resumed: bool,
    is_waiting: bool,
    /// The outcome of the last request, once it is known that no other follows.
    end: Option<Arc<Outcome>>,
}

impl Splitting {
    /// The caller asks for `request`, whose answer must be the page that `at` is in.
    pub fn new(request: Option<Box<RecordRequest>>, at: ItemPosition) -> Box<Self> {
        Box::new(Self {
            request,
            is_resumed: at.hash != 0,
            at,
            pages: VecDeque::new(),
            is_waiting: true,
            end: None,
        })
    }

    pub fn add(&mut self, outcome: Arc<Outcome>) {
        self.is_waiting = false;
        let Some(items) = Items::of(&outcome) else {
            self.end = Some(outcome);
            return;
        };
        let next = items.stream.as_ref().map(|stream| stream.next.clone());
        match (next, &mut self.request) {
            (Some(Ok(Some(next))), Some(request)) => request.page = Some(next.into()),
            (Some(Err(failure)), _) => self.end = Some(Err(failure).into()),
            _ => self.end = Some(outcome.clone()),
        }
        self.pages.push_back(outcome);
    }

    /// The request for the next page. `None` if a request is under way, if no page follows, or if
    /// `most_pages` pages are already held.
    pub fn next_request(&mut self, most_pages: usize) -> Option<Box<RecordRequest>> {
        if self.is_waiting || self.end.is_some() || self.pages.len() >= most_pages {
            return None;
        }
        self.is_waiting = true;
        self.request.clone()
    }

    pub fn first_page(&self) -> Option<&Arc<Outcome>> {
        self.pages.front()
    }

    /// Notes the hash of the first page's list, by which a later run can tell that the page has
    /// changed. Says whether an earlier run stopped inside that page, and saw another list there.
    pub fn note_list(&mut self) -> bool {
        let is_resumed = std::mem::take(&mut self.is_resumed);
        if !is_resumed && self.at.hash != 0 {
            return false;
        }
        let Some(items) = self.pages.front().and_then(|page| Items::of(page)) else {
            return false;
        };
        let earlier = std::mem::replace(&mut self.at.hash, xxh3_64(&items.list));
        let has_changed = is_resumed && earlier != self.at.hash;
        self.at.has_shifted |= has_changed;
        has_changed
    }

    /// Removes the first page, once all its items have been taken, and returns its weight.
    pub fn pop(&mut self) -> usize {
        let page = self
            .pages
            .pop_front()
            .expect("items were taken from a page");
        let stream = Items::of(&page).and_then(|items| items.stream.as_ref());
        if let Some(Ok(Some(next))) = stream.map(|stream| &stream.next) {
            self.at.page = next.position.clone();
            self.at.hash = 0;
            self.at.first += self.at.done;
            self.at.done = 0;
        }
        (*page).as_ref().map_or(0, Extraction::weight)
    }

    /// Whether every item has been taken, and no more will come.
    pub fn is_done(&self) -> bool {
        self.pages.is_empty() && self.end.is_some()
    }

    pub fn last_outcome(&self) -> &Arc<Outcome> {
        self.end.as_ref().expect("the split is done")
    }

    /// How many items the split has given, in this run and in earlier ones.
    pub fn count(&self) -> u64 {
        self.at.first + self.at.done
    }

    /// Adds to the failure of a later page how far the earlier pages got.
    pub fn cut_short(&self, failure: &Failure) -> Failure {
        let mut pages = self.at.page.count.before;
        if self.at.done > 0 {
            pages += 1;
        }
        let cause = format!(
            "{}; the {} item(s) of the first {pages} page(s) are written",
            failure.cause,
            self.count()
        );
        Failure {
            cause,
            ..failure.clone()
        }
    }
}

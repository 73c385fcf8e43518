//! The pages that a record has got at a step with `--split`, until their items have become records.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::failure::Failure;
use crate::output::ItemPosition;
use crate::step::{Items, Outcome, PageRequest, RequestKey};

/// A record that is not the oldest asks for no further page once it holds this much.
const MOST_AHEAD: usize = 4 << 20;

pub struct PageQueue {
    /// For the page that comes next, until it is asked for.
    request: RequestKey,
    /// The place of the next item.
    pub at: ItemPosition,
    /// Each has its list.
    pages: VecDeque<Arc<Outcome>>,
    bytes: usize,
    /// An earlier run saw the first page too, and it is yet to be compared.
    pub is_resumed: bool,
    is_waiting: bool,
    /// The outcome of the last request, once it is known that there is no other.
    pub end: Option<Arc<Outcome>>,
}

pub fn items_of(outcome: &Outcome) -> Option<&Items> {
    outcome.as_ref().ok()?.items.as_deref()
}

fn weight(outcome: &Outcome) -> usize {
    outcome.as_ref().map_or(0, |extraction| extraction.weight())
}

impl PageQueue {
    /// `request` is on its way, for the page that `at` is in.
    pub fn new(request: RequestKey, at: ItemPosition) -> Box<Self> {
        Box::new(Self {
            request,
            is_resumed: at.hash != 0,
            at,
            pages: VecDeque::new(),
            bytes: 0,
            is_waiting: true,
            end: None,
        })
    }

    pub fn add(&mut self, outcome: Arc<Outcome>) {
        self.is_waiting = false;
        let Some(items) = items_of(&outcome) else {
            self.end = Some(outcome);
            return;
        };
        match items
            .stream
            .as_ref()
            .map_or(Ok(None), |stream| stream.next.clone())
        {
            Ok(Some(next)) => self.request.page = Some(next.into()),
            Ok(None) => self.end = Some(outcome.clone()),
            Err(failure) => self.end = Some(Err(failure).into()),
        }
        self.bytes += weight(&outcome);
        self.pages.push_back(outcome);
    }

    /// The request to make now. The oldest record stays one page ahead of its items, so that a run
    /// which is stopped has paid for little that it did not write.
    pub fn next_request(&mut self, is_oldest: bool) -> Option<RequestKey> {
        let has_room = self.pages.len() < 2 || !is_oldest && self.bytes < MOST_AHEAD;
        (has_room && self.end.is_none() && !std::mem::replace(&mut self.is_waiting, true))
            .then(|| self.request.clone())
    }

    pub fn front(&self) -> Option<Arc<Outcome>> {
        self.pages.front().cloned()
    }

    /// Passes the page whose items have all been taken, and gives its weight.
    pub fn pop(&mut self) -> usize {
        let Some(page) = self.pages.pop_front() else {
            return 0;
        };
        let stream = items_of(&page).and_then(|items| items.stream.as_ref());
        if let Some(Ok(Some(PageRequest { position, .. }))) = stream.map(|stream| &stream.next) {
            let at = &mut self.at;
            (at.page, at.hash, at.first, at.done) = (position.clone(), 0, at.first + at.done, 0);
        }
        self.bytes -= weight(&page);
        weight(&page)
    }

    /// How many items it has given, in this run and in earlier ones.
    pub fn count(&self) -> u64 {
        self.at.first + self.at.done
    }

    /// Adds to the failure of a later page how far the earlier ones got.
    pub fn cut_short(&self, failure: &Failure) -> Failure {
        let (count, pages) = (
            self.count(),
            self.at.page.count.before + u64::from(self.at.done > 0),
        );
        Failure {
            cause: format!(
                "{}; the {count} item(s) of the first {pages} page(s) are written",
                failure.cause
            ),
            ..failure.clone()
        }
    }
}

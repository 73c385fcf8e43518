//! How a record belongs to a listing, which is one reading of a list under `--since`.

use std::sync::{Arc, Mutex};

use super::listing::Listing;
use crate::threads::{Guard, lock};

pub struct ListingPart {
    listing: Arc<Mutex<Listing>>,
    pub role: ListingRole,
}

pub enum ListingRole {
    /// The record asks for the list.
    Parent,
    /// The record is an item of the list. `value` is the item's value, as JSON, from which the next
    /// run may ask.
    Item { digest: u128, value: Option<String> },
    /// A later split has made the record from an item.
    Descendant,
}

impl ListingPart {
    pub fn parent_of(listing: Listing) -> Box<Self> {
        Box::new(Self {
            listing: Arc::new(Mutex::new(listing)),
            role: ListingRole::Parent,
        })
    }

    /// The part of a record that a split makes from this one.
    pub fn for_item(&self) -> Box<Self> {
        Box::new(Self {
            listing: self.listing.clone(),
            role: ListingRole::Descendant,
        })
    }

    pub fn listing(&self) -> Guard<'_, Listing> {
        lock(&self.listing)
    }
}

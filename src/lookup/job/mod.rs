//! One request while it waits: what it asks, for whom, and how it ends if it is never answered.

mod run;

use std::sync::{Arc, Mutex, PoisonError};

use smallvec::SmallVec;

use super::basket::Basket;
use super::pages::Pages;
use super::service::Service;
use super::trip::Trip;
use super::{Claim, Context, Delivery, delivery};
use crate::capsule::Provenance;
use crate::failure::{Failure, Kind};
use crate::pace::Work;
use crate::response::Answer;
use crate::template::{Late, Values};

/// One ask, and who gets its outcome.
pub struct Item {
    pub claim: Claim,
    pub values: Values,
}

pub struct Job {
    pub service: &'static Service,
    /// Its place in the queue: no later than any record that it is for.
    pub order: u64,
    /// The first record that asked.
    pub record: Provenance,
    items: SmallVec<[Item; 1]>,
    /// Where the items are until the first hop.
    basket: Option<Arc<Mutex<Basket>>>,
    pub earlier: Earlier,
    under_way: Option<Box<UnderWay>>,
}

/// An expired answer that the server may confirm.
pub enum Earlier {
    None,
    /// Read only when it is needed, since many jobs may wait.
    InCacheFile,
    Known(Arc<Answer>),
}

struct UnderWay {
    trip: Trip,
    pages: Pages,
    /// At the present hop.
    attempts: u32,
    failure: Option<Failure>,
}

impl Work for Box<Job> {
    fn last_failure(&self) -> String {
        self.under_way
            .as_ref()
            .and_then(|under_way| under_way.failure.as_ref())
            .map(Failure::to_string)
            .unwrap_or_default()
    }
}

impl Job {
    pub fn single(
        service: &'static Service,
        order: u64,
        record: Provenance,
        item: Item,
        earlier: Earlier,
    ) -> Box<Self> {
        Box::new(Self {
            service,
            order,
            record,
            items: [item].into(),
            basket: None,
            earlier,
            under_way: None,
        })
    }

    pub fn batch(
        service: &'static Service,
        order: u64,
        record: Provenance,
        basket: Arc<Mutex<Basket>>,
    ) -> Box<Self> {
        let (items, basket) = (SmallVec::new(), Some(basket));
        Box::new(Self {
            service,
            order,
            record,
            items,
            basket,
            earlier: Earlier::None,
            under_way: None,
        })
    }

    pub fn origin(&self) -> Result<Arc<str>, Failure> {
        self.service.origin_for(
            self.items
                .first()
                .map_or(&Values::default(), |item| &item.values),
        )
    }

    fn seal(&mut self) {
        if let Some(basket) = self.basket.take() {
            self.items = basket
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .seal()
                .into();
        }
    }

    fn render<T>(
        &self,
        cursor: Option<&[u8]>,
        seed: u128,
        render: impl FnOnce(&Values, &Late) -> T,
    ) -> T {
        let late = Late {
            record: Some((&self.record, seed)),
            cursor,
            batch: &[],
        };
        let Some(batching) = &self.service.batching else {
            return render(&self.items[0].values, &late);
        };
        let batch = batching.values(&self.items);
        render(
            &Values::default(),
            &Late {
                batch: &batch,
                ..late
            },
        )
    }

    /// The request as `--dry-run` prints it, and empty outcomes for whoever waits.
    pub fn preview(mut self, context: &Context) -> (Option<serde_json::Value>, Vec<Delivery>) {
        self.seal();
        let blueprint = &self.service.blueprint;
        let allowed = self.render(None, context.uuid_seed, |values, late| {
            self.service
                .guard
                .check(&blueprint.build(values, late)?.url)?;
            blueprint.preview(values, late)
        });
        match allowed {
            Ok(request) => (
                Some(request),
                delivery::previewed(self.service, &self.items),
            ),
            Err(failure) => (None, self.fail(failure)),
        }
    }

    /// Ends it with its last failure, or with the reason why it was never tried.
    pub fn give_up(mut self, unsent: Option<String>, context: &Context) -> Vec<Delivery> {
        let last = self
            .under_way
            .as_mut()
            .and_then(|under_way| under_way.failure.take());
        let failure = last.unwrap_or_else(|| {
            self.seal();
            let request = self.render(None, context.uuid_seed, |values, late| {
                self.service.blueprint.build(values, late)
            });
            let cause = context.secrets.scrub(unsent.unwrap_or_default());
            Failure {
                request: request.ok().map(|request| request.describe()),
                ..Failure::new(Kind::Outage, cause)
            }
        });
        self.fail(failure)
    }

    pub fn fail(mut self, failure: Failure) -> Vec<Delivery> {
        self.seal();
        delivery::failed(self.service, &self.items, failure)
    }
}

//! Sends a job's next hop, and reads the reply: an answer, a redirect, a page or a setback.

use std::time::{Instant, SystemTime};

use http::HeaderMap;

use super::{Earlier, Job, UnderWay};
use crate::client::{Body, Hop, Reply, Session, Sink};
use crate::failure::{Failure, Kind};
use crate::lookup::pages::{Onward, Pages};
use crate::lookup::retry::{Remedy, Setback};
use crate::lookup::trip::Trip;
use crate::lookup::{Context, Delivery, Service, delivery, revalidation};
use crate::pace::{Health, Hints, Landing, Next};
use crate::report::Attempt;
use crate::request::origin_of;
use crate::response::{Answer, Meaning};
use crate::store::Page;
use crate::template::{Late, Values};

enum Advance {
    Answered(Answer),
    Onward,
}

impl Job {
    /// Sends one hop. The deliveries are empty unless that ends the job.
    pub fn run(
        mut self: Box<Self>,
        session: &mut Session,
        context: &Context,
    ) -> (Landing<Box<Self>>, Vec<Delivery>) {
        let mut landing = Landing {
            health: Health::Unknown,
            hints: Hints::default(),
            exchanges: 0,
            next: Next::Done,
        };
        let mut under_way = match self
            .under_way
            .take()
            .map_or_else(|| self.begin(context), Ok)
        {
            Ok(under_way) => under_way,
            Err(failure) => return (landing, self.fail(failure)),
        };
        match self.hop(&mut under_way, session, context, &mut landing) {
            Ok(Advance::Answered(answer)) => {
                let finish = delivery::Finish {
                    request: &under_way.trip.request,
                    attempts: under_way.attempts,
                };
                (
                    landing,
                    delivery::answered(self.service, &self.items, answer, &finish, context),
                )
            }
            Ok(Advance::Onward) => {
                (under_way.attempts, under_way.failure) = (0, None);
                let origin = origin_of(&under_way.trip.request.url);
                self.under_way = Some(under_way);
                (
                    Landing {
                        next: Next::Follow(origin, self),
                        ..landing
                    },
                    Vec::new(),
                )
            }
            Err(Setback {
                mut failure,
                health,
                remedy,
            }) => {
                landing.health = health;
                (failure.request, failure.attempts) =
                    (Some(under_way.trip.request.describe()), under_way.attempts);
                if remedy == Remedy::None {
                    return (landing, self.fail(failure));
                }
                under_way.failure = Some(failure);
                self.under_way = Some(under_way);
                let next = if remedy == Remedy::Retry {
                    Next::Retry(self)
                } else {
                    Next::Refused(self)
                };
                (Landing { next, ..landing }, Vec::new())
            }
        }
    }

    fn begin(&mut self, context: &Context) -> Result<Box<UnderWay>, Failure> {
        self.seal();
        let service = self.service;
        let mut request = self.render(None, context.uuid_seed, |values, late| {
            service.blueprint.build(values, late)
        })?;
        if let (Earlier::InCacheFile, Some(cache)) = (&self.earlier, &context.cache) {
            let stored = cache.usable_answer(service, &self.items[0].values);
            self.earlier = stored.map_or(Earlier::None, |answer| Earlier::Known(answer.into()));
        }
        if let Earlier::Known(answer) = &self.earlier
            && !revalidation::add_validators(answer, &mut request, service)
        {
            self.earlier = Earlier::None;
        }
        if let Some(journal) = context
            .journal
            .as_ref()
            .filter(|_| service.policy.side_effects)
        {
            let last = self
                .items
                .iter()
                .filter_map(|item| item.claim.record())
                .max()
                .unwrap_or(self.record.number);
            let cannot = |error| {
                Failure::new(
                    Kind::of_write(&error),
                    format!("not sent, since the checkpoint cannot be written: {error}"),
                )
            };
            journal.note(last).map_err(cannot)?;
        }
        let mut under_way = Box::new(UnderWay {
            trip: Trip::new(request),
            pages: Pages::default(),
            attempts: 0,
            failure: None,
        });
        if service.paging.is_some() {
            under_way.pages.visit(&under_way.trip, None)?;
        }
        Ok(under_way)
    }

    fn hop(
        &self,
        under_way: &mut UnderWay,
        session: &mut Session,
        context: &Context,
        landing: &mut Landing<Box<Self>>,
    ) -> Result<Advance, Setback> {
        let service = self.service;
        let request = &under_way.trip.request;
        service
            .guard
            .check(&request.url)
            .map_err(|failure| Setback::without_remedy(failure, Health::Unknown))?;
        under_way.attempts += 1;
        let began = Instant::now();
        let reply = session.send(&Hop {
            method: &request.method,
            url: &request.url,
            headers: &request.headers,
            body: request.body.as_deref(),
            credentials: request.credentials.as_ref(),
            sink: &|status, headers| sink(service, status, headers),
        });
        landing.exchanges = reply.as_ref().map_or(1, |reply| reply.exchanges);
        context.reporter.attempt(&Attempt {
            exchanges: landing.exchanges,
            step: service.step,
            record: &self.record,
            request,
            number: under_way.attempts,
            took: began.elapsed(),
            result: reply
                .as_ref()
                .map(|reply| reply.status)
                .map_err(|fault| fault.message.as_str()),
        });

        let reply = reply.map_err(|fault| Setback::of_fault(&fault, &under_way.trip, service))?;
        landing.hints = Hints::read(reply.status, &reply.headers, SystemTime::now);
        landing.health = Health::Answered;
        self.read(reply, under_way, &landing.hints, context)
    }

    fn read(
        &self,
        reply: Reply,
        under_way: &mut UnderWay,
        hints: &Hints,
        context: &Context,
    ) -> Result<Advance, Setback> {
        let (service, trip) = (self.service, &mut under_way.trip);
        let fatal = |failure| Setback::without_remedy(failure, Health::Answered);
        let (body, file) = match reply.body {
            Body::Bytes(body) => (body, None),
            Body::File(file) => delivery::stage(file, service).map_err(fatal)?,
        };
        let page = Page {
            status: reply.status,
            url: trip.request.shown.clone(),
            headers: reply.headers,
            body,
        };
        if let (304, Earlier::Known(answer)) = (page.status, &self.earlier) {
            return Ok(Advance::Answered(revalidation::confirmed(
                answer,
                &page.headers,
            )));
        }
        if Trip::is_redirect(page.status, &page.headers, service) {
            return trip
                .follow_redirect(&page, service)
                .map(|()| Advance::Onward)
                .map_err(fatal);
        }
        match service.judge.statuses.meaning(page.status) {
            Some(Meaning::Miss) => {}
            Some(Meaning::Answer) => {
                if let Some(failure) = service.judge.not_ready(&page) {
                    return Err(Setback {
                        failure,
                        health: Health::NotReady,
                        remedy: Remedy::Retry,
                    });
                }
            }
            _ => return Err(Setback::of_status(&page, hints, trip, service)),
        }
        match &service.paging {
            None => Ok(Advance::Answered(Answer {
                pages: [page].into(),
                file,
            })),
            Some(paging) => {
                let onward = under_way.pages.add(page, paging, service).map_err(fatal)?;
                self.turn_page(onward, under_way, context).map_err(fatal)
            }
        }
    }

    fn turn_page(
        &self,
        onward: Onward,
        under_way: &mut UnderWay,
        context: &Context,
    ) -> Result<Advance, Failure> {
        let cursor = match onward {
            Onward::End => {
                return Ok(Advance::Answered(Answer::of(
                    under_way.pages.gathered.drain(..),
                )));
            }
            Onward::Link(link) => under_way
                .trip
                .follow_page(&link, self.service)
                .map(|()| None)?,
            Onward::Cursor(cursor) => {
                let build =
                    |values: &Values, late: &Late| self.service.blueprint.build(values, late);
                under_way.trip = Trip::new(self.render(Some(&cursor), context.uuid_seed, build)?);
                Some(cursor)
            }
        };
        under_way
            .pages
            .visit(&under_way.trip, cursor)
            .map(|()| Advance::Onward)
    }
}

fn sink(service: &'static Service, status: u16, headers: &HeaderMap) -> Sink<'static> {
    let meaning = service
        .judge
        .statuses
        .meaning(status)
        .filter(|_| !Trip::is_redirect(status, headers, service));
    match (meaning, &service.judge.staging) {
        (Some(Meaning::Answer), Some(staging)) => Sink::File {
            dir: staging.directory(),
        },
        (Some(Meaning::Answer), None) if service.reuse.keeps_bodies => Sink::Memory {
            limit: service.max_response,
        },
        // Another command may accept what this one takes as a miss.
        (Some(Meaning::Miss), _) if service.reuse.uses_cache_file => Sink::Memory {
            limit: service.max_response,
        },
        _ => Sink::Excerpt,
    }
}

//! The service that a random job talks to. It answers from the [`World`], and keeps a log of writes.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::{Value, json};

use super::expected::WriteId;
use super::job::Paging;
use super::world::{Fault, PAGE_SIZE, World, page_key};
use crate::support::{Reply, Request, Server};

pub struct Service {
    pub server: Server,
    state: Arc<Mutex<State>>,
}

pub struct State {
    world: World,
    needs_login: bool,
    pub runs: Vec<Run>,
    /// Every value of every write, in the order of arrival.
    pub log: Vec<LoggedWrite>,
    /// The keys that the service has been busy for, each with the idempotency key of that request.
    was_busy: BTreeMap<(usize, String), Option<String>>,
    /// The idempotency key of each POST that created a row, by the upsert's step and the row's group.
    pub rows: BTreeMap<(usize, String), BTreeSet<String>>,
    /// The requests that came without the token of their own run's login.
    pub unauthorized: Vec<String>,
}

/// One process.
pub struct Run {
    pub round: usize,
    pub was_killed: bool,
    pub reached_max_failures: bool,
    /// A request that a killed process sent may be read after the next has started. Connections are
    /// accepted in order, so the service knows such a request by its connection, and drops it.
    first_connection: usize,
}

pub struct LoggedWrite {
    pub id: WriteId,
    pub value: Value,
    pub run: usize,
    /// The method, target and body of the request that had the value.
    pub request: String,
    pub idempotency_key: String,
    pub is_in_batch: bool,
    pub result: WriteResult,
}

impl fmt::Debug for LoggedWrite {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (run, result, key) = (self.run, self.result, &self.idempotency_key);
        write!(f, "run {run}, {result:?}, key {key}: {}", self.request)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WriteResult {
    Done,
    /// It was carried out, and the answer does not say so.
    InDoubt,
    NotDone,
}

impl Service {
    pub fn start(world: World, needs_login: bool) -> Self {
        let state = Arc::new(Mutex::new(State {
            world,
            needs_login,
            runs: Vec::new(),
            log: Vec::new(),
            was_busy: BTreeMap::new(),
            rows: BTreeMap::new(),
            unauthorized: Vec::new(),
        }));
        let shared = state.clone();
        let server = Server::start(move |request| {
            let reply = shared.lock().unwrap().answer(request);
            // Answers overtake each other, and a stop finds requests in flight.
            reply.after_ms(request.number as u64 % 3)
        });
        Self { server, state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Tells the service that later connections are those of a new process.
    pub fn start_run(&self, round: usize) {
        let mut socket = TcpStream::connect(("127.0.0.1", self.server.port())).unwrap();
        write!(socket, "GET /round/{round} HTTP/1.1\r\n\r\n").unwrap();
        socket.read_to_end(&mut Vec::new()).unwrap();
    }
}

/// A request, with what the service makes of its path and its connection.
struct Call<'a> {
    request: &'a Request,
    step: usize,
    run: usize,
}

impl State {
    fn answer(&mut self, request: &Request) -> Reply {
        let segments = Vec::from_iter(request.path().split('/'));
        if segments[1] == "round" {
            self.runs.push(Run {
                round: segments[2].parse().unwrap(),
                was_killed: false,
                reached_max_failures: false,
                first_connection: request.connection,
            });
            return Reply::hang_up();
        }
        let run = self.runs.len() - 1;
        if request.connection < self.runs[run].first_connection {
            return Reply::hang_up();
        }
        let token = format!("token-of-run-{run}");
        if segments[1] == "login" {
            return Reply::json(json!({"token": token}));
        }
        if self.needs_login && request.header("authorization") != Some(&format!("Bearer {token}")) {
            self.unauthorized.push(request.target.clone());
            return Reply::status(401);
        }
        let step = segments[2].parse().unwrap();
        let call = Call { request, step, run };
        match (segments[1], request.method.as_str()) {
            ("lookup", _) => self.look_up(&call),
            ("list", _) => self.list(&call),
            ("rows", "GET") if self.rows.contains_key(&(step, request.last_segment())) => {
                Reply::json(json!({"row": 1}))
            }
            ("rows", "GET") => Reply::status(404),
            _ => match request.json() {
                Value::Array(values) => self.write_batch(&call, &values),
                value => self.write(&call, &value),
            },
        }
    }

    fn fault(&self, call: &Call, key: &str) -> Option<Fault> {
        let faults = self.world.faults(call.step, key);
        faults.get(self.runs[call.run].round).copied()
    }

    fn is_busy(&mut self, call: &Call, key: &str) -> bool {
        if !self.world.is_busy_at_first(call.step, key) {
            return false;
        }
        let own = call.request.header("idempotency-key").map(str::to_owned);
        match self.was_busy.entry((call.step, key.into())) {
            Entry::Vacant(entry) => {
                entry.insert(own);
                true
            }
            // A batch with throttled values got a 200, which a service gives again for the same key.
            Entry::Occupied(first) => call.request.body.starts_with(b"[") && *first.get() == own,
        }
    }

    /// The reply to a lookup of this key, if that is no answer.
    fn trouble(&mut self, call: &Call, key: &str) -> Option<Reply> {
        if self.is_busy(call, key) {
            let replies = [Reply::status(503), Reply::status(500), Reply::reset()];
            return Some(replies[call.request.number % replies.len()].clone());
        }
        match self.fault(call, key)? {
            Fault::Rejected(status) => Some(Reply::status(status)),
            Fault::GatewayTimeout | Fault::HangUp => Some(Reply::status(409)),
        }
    }

    fn look_up(&mut self, call: &Call) -> Reply {
        let world = self.world;
        let result = |key: &str| json!({"key": key, "digit": world.digit(call.step, key)});
        let Some(keys) = call.request.query("keys") else {
            let key = call.request.last_segment();
            return match self.trouble(call, &key) {
                Some(reply) => reply,
                None if world.is_unknown(call.step, &key) => Reply::status(404),
                None => Reply::json(result(&key)),
            };
        };
        let mut results = Vec::new();
        for key in keys.split(',') {
            if self.is_busy(call, key) {
                return Reply::status(503);
            }
            // After this status, a batch is taken apart until the value at fault is alone.
            if self.fault(call, key).is_some() {
                return Reply::status(422);
            }
            if !world.is_unknown(call.step, key) {
                results.push(result(key));
            }
        }
        Reply::json(json!(results))
    }

    fn list(&mut self, call: &Call) -> Reply {
        let (request, key) = (call.request, call.request.last_segment());
        let number = |name| Some(request.query(name)?.parse::<usize>().unwrap());
        let (paging, index) = if request.query("all").is_some() {
            (Paging::None, 0)
        } else if let Some(page) = number("page") {
            (Paging::Page, page - 1)
        } else if let Some(offset) = number("offset") {
            (Paging::Offset, offset.div_ceil(PAGE_SIZE))
        } else {
            (Paging::Cursor, number("cursor").unwrap_or(0))
        };
        if let Some(reply) = self.trouble(call, &page_key(&key, index)) {
            return reply;
        }
        let pages = self.world.pages(call.step, &key, paging);
        let next = index + 1;
        if next == pages.len() {
            return Reply::json(json!({"items": pages[index]}));
        }
        let link = format!(r#"<{}?cursor={next}>; rel="next""#, request.path());
        Reply::json(json!({"items": pages[index], "next": next})).header("Link", link)
    }

    fn write(&mut self, call: &Call, value: &Value) -> Reply {
        let key = value["key"].as_str().unwrap();
        if self.is_busy(call, key) {
            self.note(call, value, WriteResult::NotDone);
            return Reply::status([429, 503][call.request.number % 2]);
        }
        let (result, reply) = match self.fault(call, key) {
            Some(Fault::Rejected(status)) => (WriteResult::NotDone, Reply::status(status)),
            Some(Fault::GatewayTimeout) => (WriteResult::InDoubt, Reply::status(504)),
            Some(Fault::HangUp) => (WriteResult::InDoubt, Reply::hang_up()),
            None => {
                let digit = self.world.digit(call.step, key);
                (WriteResult::Done, Reply::json(json!({"digit": digit})))
            }
        };
        self.note(call, value, result);
        let request = call.request;
        if request.method == "POST"
            && request.path().starts_with("/rows/")
            && result != WriteResult::NotDone
        {
            let creations = self.rows.entry((call.step, request.last_segment()));
            creations.or_default().insert(idempotency_key(request));
        }
        reply
    }

    fn write_batch(&mut self, call: &Call, values: &[Value]) -> Reply {
        let key_of = |value: &Value| value["key"].as_str().unwrap().to_owned();
        let loses_answer = |value| matches!(self.fault(call, &key_of(value)), Some(Fault::HangUp));
        let is_lost = values.iter().any(loses_answer);
        let mut results = Vec::new();
        for value in values {
            let key = key_of(value);
            let (result, status) = match self.fault(call, &key) {
                _ if is_lost => (WriteResult::InDoubt, 0),
                _ if self.is_busy(call, &key) => (WriteResult::NotDone, 429),
                Some(_) => (WriteResult::NotDone, 409),
                None => (WriteResult::Done, 201),
            };
            if is_lost {
                // A service that has acted on an idempotency key never throttles its repeat.
                self.was_busy.entry((call.step, key.clone())).or_default();
            }
            self.note(call, value, result);
            results.push(json!({"status": status, "digit": self.world.digit(call.step, &key)}));
        }
        if is_lost {
            return Reply::status(504);
        }
        Reply::json(json!(results))
    }

    fn note(&mut self, call: &Call, value: &Value, result: WriteResult) {
        let request = call.request;
        self.log.push(LoggedWrite {
            id: (call.step, value["key"].as_str().unwrap().to_owned()),
            value: value.clone(),
            run: call.run,
            request: format!("{} {} {}", request.method, request.target, request.text()),
            idempotency_key: idempotency_key(request),
            is_in_batch: request.json().is_array(),
            result,
        });
    }
}

fn idempotency_key(request: &Request) -> String {
    request.header("idempotency-key").unwrap().to_owned()
}

//! The threads that run coroutines, and how a coroutine is suspended and woken.
//!
//! An executor runs its coroutines in cohorts. It takes up to [`COHORT_SIZE`] that are ready, and
//! resumes them in turn until each of them waits for something. A coroutine that calls
//! [`yield_now`] between the stages of a request lets the rest of its cohort finish the same stage
//! first. The code of a stage, in the kernel too, then stays in the processor's caches for the
//! whole cohort, and a server is woken once for many requests.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::sync::Mutex;
use std::thread::Thread;
use std::time::{Duration, Instant};

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, Yielder};
use mio::{Events, Poll, Registry, Token};

use super::address_space;
use crate::threads::{self, lock};

/// The address space of one stack. Only the pages that a coroutine touches take memory. A guard
/// page lies below the stack.
const STACK_SIZE: usize = 1 << 20;
/// A stack is refused if less address space than this is free.
const FREE_FOR_A_STACK: u64 = 128 << 20;
/// This many coroutines are started however little address space is free, since a run with fewer
/// would be very slow.
const LEAST_COROUTINES: usize = 16;
/// The most coroutines in a cohort. The stacks and buffers of more coroutines would not fit in the
/// processor's cache.
const COHORT_SIZE: usize = 32;
/// A coroutine that has yielded this often without waiting goes to the back of the queue, so that a
/// long transfer cannot keep the executor from its other sockets.
const MOST_ROUNDS: usize = 8;
const EVENTS_AT_ONCE: usize = 256;
/// The token of the event that says that the inbox has messages. A socket's token is its descriptor.
const INBOX: Token = Token(usize::MAX);

/// A coroutine's index among those of its executor.
type CoroutineId = usize;

/// Starts coroutines, and starts executors for them as they are needed.
pub struct Executors {
    /// The executor whose turn it is to get a new coroutine comes first.
    started: VecDeque<&'static Executor>,
    most: usize,
    coroutines: usize,
}

/// The part of an executor that other threads can reach.
pub(super) struct Executor {
    pub registry: Registry,
    inbox: Mutex<Vec<Message>>,
    inbox_signal: mio::Waker,
}

enum Message {
    Start(DefaultStack, Box<dyn FnOnce() + Send>),
    Wake(CoroutineId),
}

/// The part of an executor that only its own thread uses.
#[derive(Default)]
pub(super) struct LocalState {
    ready: VecDeque<CoroutineId>,
    /// The members of the running cohort that have yielded at their current stage.
    yielded: Vec<CoroutineId>,
    /// For each coroutine, whether it is parked (suspended until it is woken), and with which
    /// deadline.
    parked: Vec<Option<Parked>>,
    /// No parked coroutine has an earlier deadline than this. It may be out of date, since it is
    /// not updated when the coroutine with this deadline is woken.
    earliest_deadline: Option<Instant>,
    /// For each descriptor, what the kernel has reported.
    sockets: Vec<SocketEvents>,
}

#[derive(Clone, Copy)]
struct Parked {
    deadline: Option<Instant>,
}

/// What the kernel has reported about one socket. It reports each change only once, so the report
/// is kept here until a coroutine takes it.
#[derive(Clone, Copy, Default)]
pub(super) struct SocketEvents {
    pub became_readable: bool,
    pub became_writable: bool,
    /// The peer has closed its side of the socket, or the socket has failed. The kernel may have
    /// reported that together with the last data, and will not report it again.
    pub has_ended: bool,
    pub waiter: Option<CoroutineId>,
}

#[derive(Clone, Copy)]
pub(super) struct Running {
    pub executor: &'static Executor,
    pub id: CoroutineId,
}

thread_local! {
    pub(super) static LOCAL: RefCell<LocalState> = RefCell::default();
    pub(super) static RUNNING: Cell<Option<Running>> = const { Cell::new(None) };
    /// The yielder (the handle by which a coroutine suspends itself) of the coroutine that is
    /// running on this thread, and null while none is.
    static YIELDER: Cell<*const Yielder<(), ()>> = const { Cell::new(std::ptr::null()) };
}

impl Executors {
    pub fn new(most: usize) -> Self {
        Self {
            started: VecDeque::new(),
            most,
            coroutines: 0,
        }
    }

    /// Runs `work` as a new coroutine. It fails if there is no memory for a stack, or if not even
    /// one executor can be started.
    pub fn spawn(&mut self, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
        if self.coroutines >= LEAST_COROUTINES {
            address_space::ensure_free(FREE_FOR_A_STACK)?;
        }
        let stack = DefaultStack::new(STACK_SIZE)?;
        if self.started.len() < self.most {
            match Executor::start() {
                Ok(executor) => self.started.push_front(executor),
                Err(error) if self.started.is_empty() => return Err(error),
                Err(_) => self.most = self.started.len(),
            }
        }
        self.started[0].send(Message::Start(stack, Box::new(work)));
        self.started.rotate_left(1);
        self.coroutines += 1;
        Ok(())
    }
}

impl Executor {
    fn start() -> io::Result<&'static Self> {
        let poll = Poll::new()?;
        let executor: &'static Self = Box::leak(Box::new(Self {
            registry: poll.registry().try_clone()?,
            inbox: Mutex::default(),
            inbox_signal: mio::Waker::new(poll.registry(), INBOX)?,
        }));
        threads::spawn("executor", move || executor.run(poll))?;
        Ok(executor)
    }

    fn send(&self, message: Message) {
        let mut inbox = lock(&self.inbox);
        let was_empty = inbox.is_empty();
        inbox.push(message);
        drop(inbox);
        // The executor takes all of its messages at once, so only the first needs a signal.
        if was_empty {
            self.inbox_signal.wake().expect("the executor is polling");
        }
    }

    fn run(&'static self, mut poll: Poll) {
        // The coroutines are leaked, so that a panic in one of them ends the process at once.
        // Dropping them would unwind the stacks of all the others.
        let coroutines = Box::leak(Box::<Vec<Coroutine<(), (), ()>>>::default());
        let mut events = Events::with_capacity(EVENTS_AT_ONCE);
        let mut cohort = Vec::with_capacity(COHORT_SIZE);
        loop {
            LOCAL.with_borrow_mut(|local| {
                match poll.poll(&mut events, local.time_to_wait()) {
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                    result => result.expect("the poll instance is valid"),
                }
                for event in &events {
                    if event.token() == INBOX {
                        self.read_inbox(local, coroutines);
                    } else {
                        local.note_socket_event(event);
                    }
                }
                local.wake_overdue(Instant::now());
                let size = local.ready.len().min(COHORT_SIZE);
                cohort.extend(local.ready.drain(..size));
            });
            for _ in 0..MOST_ROUNDS {
                for id in cohort.drain(..) {
                    RUNNING.set(Some(Running { executor: self, id }));
                    coroutines[id].resume(());
                    RUNNING.set(None);
                }
                LOCAL.with_borrow_mut(|local| cohort.append(&mut local.yielded));
            }
            LOCAL.with_borrow_mut(|local| local.ready.extend(cohort.drain(..)));
        }
    }

    fn read_inbox(&self, local: &mut LocalState, coroutines: &mut Vec<Coroutine<(), (), ()>>) {
        let messages = std::mem::take(&mut *lock(&self.inbox));
        for message in messages {
            match message {
                Message::Wake(id) => local.wake(id),
                Message::Start(stack, work) => {
                    local.ready.push_back(coroutines.len());
                    local.parked.push(None);
                    coroutines.push(Coroutine::with_stack(stack, |yielder, ()| {
                        YIELDER.set(yielder);
                        work();
                        YIELDER.take();
                    }));
                }
            }
        }
    }
}

impl LocalState {
    pub fn socket(&mut self, descriptor: usize) -> &mut SocketEvents {
        if self.sockets.len() <= descriptor {
            self.sockets.resize(descriptor + 1, SocketEvents::default());
        }
        &mut self.sockets[descriptor]
    }

    /// How long the executor may wait for events. `None` means no limit, since no coroutine is
    /// ready or has a deadline.
    fn time_to_wait(&self) -> Option<Duration> {
        if !self.ready.is_empty() {
            return Some(Duration::ZERO);
        }
        let deadline = self.earliest_deadline?;
        Some(deadline.saturating_duration_since(Instant::now()))
    }

    fn note_socket_event(&mut self, event: &mio::event::Event) {
        let socket = self.socket(event.token().0);
        socket.became_readable |= event.is_readable();
        socket.became_writable |= event.is_writable();
        socket.has_ended |= event.is_read_closed() || event.is_error();
        if let Some(id) = socket.waiter.take() {
            self.wake(id);
        }
    }

    fn wake(&mut self, id: CoroutineId) {
        if self.parked[id].take().is_some() {
            self.ready.push_back(id);
        }
    }

    fn note_deadline(&mut self, deadline: Instant) {
        if self.earliest_deadline.is_none_or(|known| deadline < known) {
            self.earliest_deadline = Some(deadline);
        }
    }

    /// Nearly every wait ends before its deadline. So the deadlines are not kept in order, which
    /// would cost time at every wait, but are searched when the earliest has passed.
    fn wake_overdue(&mut self, now: Instant) {
        if self.earliest_deadline.is_none_or(|deadline| now < deadline) {
            return;
        }
        self.earliest_deadline = None;
        for id in 0..self.parked.len() {
            match self.parked[id].and_then(|parked| parked.deadline) {
                Some(deadline) if deadline <= now => self.wake(id),
                Some(deadline) => self.note_deadline(deadline),
                None => {}
            }
        }
    }
}

/// Ends a [`park`] of one coroutine or plain thread. It may be used from any thread.
pub(super) enum Waker {
    Coroutine(Running),
    Thread(Thread),
}

impl Waker {
    pub fn current() -> Self {
        match RUNNING.get() {
            Some(running) => Self::Coroutine(running),
            None => Self::Thread(std::thread::current()),
        }
    }

    pub fn wake(&self) {
        match self {
            Self::Thread(thread) => thread.unpark(),
            Self::Coroutine(target) if target.executor.is_current() => {
                LOCAL.with_borrow_mut(|local| local.wake(target.id));
            }
            Self::Coroutine(target) => target.executor.send(Message::Wake(target.id)),
        }
    }
}

impl Executor {
    /// Whether the caller is one of this executor's coroutines.
    pub fn is_current(&self) -> bool {
        let running = RUNNING.get();
        running.is_some_and(|running| std::ptr::eq(running.executor, self))
    }
}

/// Whether the caller is a coroutine, and so shares its thread and has a small stack.
pub fn is_running() -> bool {
    RUNNING.get().is_some()
}

/// Waits for a [`Waker`], or until the deadline. It may also return for no reason.
///
/// A coroutine must check what it waits for and call this without being suspended in between. A
/// wake-up cannot then be lost, since its executor reads no message while the coroutine runs.
pub(super) fn park(deadline: Option<Instant>) {
    match (RUNNING.get(), deadline) {
        (Some(running), _) => {
            LOCAL.with_borrow_mut(|local| {
                local.parked[running.id] = Some(Parked { deadline });
                if let Some(deadline) = deadline {
                    local.note_deadline(deadline);
                }
            });
            suspend();
        }
        (None, Some(deadline)) => {
            std::thread::park_timeout(deadline.saturating_duration_since(Instant::now()));
        }
        (None, None) => std::thread::park(),
    }
}

/// Lets the other coroutines of the cohort run before the caller goes on.
pub fn yield_now() {
    if let Some(running) = RUNNING.get() {
        LOCAL.with_borrow_mut(|local| local.yielded.push(running.id));
        suspend();
    }
}

#[allow(unsafe_code)]
fn suspend() {
    debug_assert!(
        !threads::holds_lock(),
        "a coroutine must not be suspended while it holds a thread's lock"
    );
    let pointer = YIELDER.take();
    // SAFETY: A yielder lives on its coroutine's stack until the coroutine's function returns. Only
    // that coroutine stores a pointer to it in YIELDER: when it starts, and below, when it has been
    // resumed. It takes the pointer out again before it is suspended and before it returns, and a
    // panic in it ends the process. So a pointer that is not null is the yielder of the caller.
    let yielder = unsafe { pointer.as_ref() }.expect("the caller is a coroutine");
    yielder.suspend(());
    YIELDER.set(pointer);
}

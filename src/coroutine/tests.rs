//! Every test puts its coroutines on one executor, so a wait that blocked the thread would hang it.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use super::*;
use crate::threads::lock;

const PATIENCE: Duration = Duration::from_secs(60);

struct Outcome<T>(Receiver<T>);

impl<T> Outcome<T> {
    fn get(self) -> T {
        self.0.recv_timeout(PATIENCE).expect("the coroutine ends")
    }
}

fn spawn<T: Send + 'static>(
    executors: &mut Executors,
    work: impl FnOnce() -> T + Send + 'static,
) -> Outcome<T> {
    let (sender, receiver) = channel();
    executors.spawn(move || drop(sender.send(work()))).unwrap();
    Outcome(receiver)
}

/// A flag that can be waited for.
#[derive(Default)]
struct Flag(std::sync::Mutex<bool>, Condvar);

impl Flag {
    fn set(&self) {
        *lock(&self.0) = true;
        self.1.notify_all();
    }

    fn wait(&self, deadline: Option<Instant>) -> bool {
        *self
            .1
            .wait_while(lock(&self.0), deadline, |is_set| !*is_set)
    }
}

fn leaked<T: Default>() -> &'static T {
    Box::leak(Box::default())
}

fn connected_pair() -> (WatchedSocket, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let ours = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    ours.set_nonblocking(true).unwrap();
    (WatchedSocket::new(ours), listener.accept().unwrap().0)
}

fn becomes_readable(socket: &mut WatchedSocket, deadline: Option<Instant>) -> bool {
    let ready = WatchedSocket::wait_for_any(std::slice::from_mut(socket), Interest::Read, deadline);
    ready.unwrap().is_some()
}

fn next_byte(socket: &mut WatchedSocket) -> u8 {
    let mut byte = [0];
    while socket.stream.read(&mut byte).is_err() {
        becomes_readable(socket, None);
    }
    byte[0]
}

#[test]
fn a_cohort_finishes_each_stage_before_any_member_begins_the_next() {
    let mut executors = Executors::new(1);
    let start: &Flag = leaked();
    let stages: &std::sync::Mutex<Vec<u8>> = leaked();
    let run = move || {
        start.wait(None);
        for stage in 0..3 {
            lock(stages).push(stage);
            yield_now();
        }
    };
    let members = [(); 4].map(|()| spawn(&mut executors, run));
    spawn(&mut executors, || start.set()).get();
    members.into_iter().for_each(Outcome::get);
    assert_eq!(*lock(stages), [0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2]);
}

#[test]
fn a_coroutine_that_only_yields_does_not_keep_others_from_their_sockets() {
    let mut executors = Executors::new(1);
    let (mut socket, mut peer) = connected_pair();
    let has_read: &AtomicBool = leaked();
    let busy = spawn(&mut executors, || {
        while !has_read.load(SeqCst) {
            yield_now();
        }
    });
    let reader = spawn(&mut executors, move || next_byte(&mut socket));
    peer.write_all(b"x").unwrap();
    assert_eq!(reader.get(), b'x');
    has_read.store(true, SeqCst);
    busy.get();
}

#[test]
fn each_wait_ends_at_its_own_deadline_and_no_sooner() {
    let mut executors = Executors::new(1);
    let never: &Flag = leaked();
    let waits = [60, 20, 40, 0].map(|milliseconds| {
        let deadline = Instant::now() + Duration::from_millis(milliseconds);
        spawn(&mut executors, move || {
            (never.wait(Some(deadline)), Instant::now() >= deadline)
        })
    });
    assert_eq!(waits.map(Outcome::get), [(false, true); 4]);
}

#[test]
fn a_blocking_call_borrows_from_its_coroutine_and_stalls_no_other() {
    let mut executors = Executors::new(1);
    let (sender, receiver) = channel();
    let stalled = spawn(&mut executors, move || {
        let mut received = Vec::new();
        let borrowed = &mut received;
        let was_coroutine = run_blocking(move || {
            borrowed.push(receiver.recv().unwrap());
            is_running()
        });
        (received, was_coroutine)
    });
    // This call must not queue behind the one that waits for it.
    spawn(&mut executors, move || run_blocking(|| sender.send(7)))
        .get()
        .unwrap();
    assert_eq!(stalled.get(), (vec![7], false));
}

#[test]
fn a_mutex_admits_one_holder_among_coroutines_and_threads_even_while_it_waits() {
    let mut executors = Executors::new(2);
    let count = Arc::new(Mutex::new(0));
    let add_slowly = |count: Arc<Mutex<u32>>| {
        move || {
            for _ in 0..100 {
                let mut count = count.lock();
                let before = *count;
                yield_now();
                *count = run_blocking(|| before + 1);
            }
        }
    };
    let thread = std::thread::spawn(add_slowly(count.clone()));
    let coroutines = [(); 40].map(|()| spawn(&mut executors, add_slowly(count.clone())));
    coroutines.into_iter().for_each(Outcome::get);
    thread.join().unwrap();
    assert_eq!(*count.lock(), 4100);
}

#[test]
fn a_socket_can_pass_between_executors_and_plain_threads() {
    let mut executors = Executors::new(2);
    let (mut socket, mut peer) = connected_pair();
    for turn in 0..30 {
        let read = move || {
            let byte = run_blocking_if(turn % 3 == 0, || {
                assert!(becomes_readable(&mut socket, None));
                next_byte(&mut socket)
            });
            (byte, socket)
        };
        let outcome = spawn(&mut executors, read);
        peer.write_all(&[turn]).unwrap();
        let byte;
        (byte, socket) = outcome.get();
        assert_eq!(byte, turn);
    }
}

#[test]
fn the_end_of_a_socket_is_reported_even_if_it_came_with_the_last_data() {
    let (mut socket, mut peer) = connected_pair();
    peer.write_all(b"x").unwrap();
    drop(peer);
    let read = move || {
        assert!(becomes_readable(&mut socket, None));
        let size = socket.stream.read(&mut [0; 8]).unwrap();
        (size, becomes_readable(&mut socket, None))
    };
    assert_eq!(spawn(&mut Executors::new(1), read).get(), (1, true));
}

#[test]
fn data_that_came_while_the_executor_was_busy_is_not_late() {
    let (mut socket, mut peer) = connected_pair();
    let read = move || {
        let deadline = Some(Instant::now());
        let was_ready = becomes_readable(&mut socket, deadline);
        peer.write_all(b"x").unwrap();
        // This blocks the executor, which therefore has not seen the event when the wait begins.
        crate::poll::wait_for(&socket.stream, rustix::event::PollFlags::IN).unwrap();
        (was_ready, becomes_readable(&mut socket, deadline))
    };
    assert_eq!(spawn(&mut Executors::new(1), read).get(), (false, true));
}

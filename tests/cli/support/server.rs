//! An HTTP/1.1 server on loopback that answers from a closure and remembers what it was asked.

use std::collections::HashMap;
use std::io::{self, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::ops::RangeInclusive;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use socket2::{Domain, SockRef, Socket, Type};

use super::reply::Ending;
use super::{Reply, Request, wait_until};

/// Fails the test when dropped if its script panicked, or if it was never called (see [`Server::may_be_idle`]).
pub struct Server {
    address: SocketAddr,
    shared: Arc<Shared>,
    /// How many requests there must be by the end.
    expected: RangeInclusive<usize>,
}

struct Shared {
    script: Box<dyn Fn(&Request) -> Reply + Send + Sync>,
    tls: Option<Arc<rustls::ServerConfig>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    requests: Vec<Request>,
    repeats: HashMap<(String, String, Vec<u8>), usize>,
    connections: usize,
    in_flight: usize,
    most_in_flight: usize,
    panicked: bool,
    stopped: bool,
}

impl Server {
    pub fn start(script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        ClosedPort::new().open(script)
    }

    /// HTTPS, with a configuration from [`super::Authority`].
    pub fn start_tls(
        tls: Arc<rustls::ServerConfig>,
        script: impl Fn(&Request) -> Reply + Send + Sync + 'static,
    ) -> Self {
        Self::listen(ClosedPort::new(), Some(tls), Box::new(script))
    }

    pub fn always(reply: Reply) -> Self {
        Self::start(move |_| reply.clone())
    }

    /// Gives these replies in turn, and the last one from then on.
    pub fn sequence(replies: impl IntoIterator<Item = Reply>) -> Self {
        let replies: Vec<Reply> = replies.into_iter().collect();
        Self::start(move |request| replies[request.number.min(replies.len() - 1)].clone())
    }

    /// Answers `/any/path/KEY` with `{"key":"KEY"}`.
    pub fn echo() -> Self {
        Self::start(|request| Reply::json(serde_json::json!({"key": request.last_segment()})))
    }

    /// Fails the test if it gets a request.
    pub fn never_called() -> Self {
        // A final status, so that the run ends and the test fails now, not after minutes of retries.
        let mut server = Self::always(Reply::status(400));
        server.expected = 0..=0;
        server
    }

    /// Lets the test pass though no request came.
    pub fn may_be_idle(mut self) -> Self {
        self.expected = 0..=*self.expected.end();
        self
    }

    pub fn port(&self) -> u16 {
        self.address.port()
    }

    /// `http://127.0.0.1:PORT`
    pub fn origin(&self) -> String {
        let scheme = if self.shared.tls.is_some() {
            "https"
        } else {
            "http"
        };
        format!("{scheme}://{}", self.address)
    }

    pub fn url(&self, path: &str) -> String {
        self.origin() + path
    }

    /// Every request so far, in order of arrival.
    pub fn requests(&self) -> Vec<Request> {
        self.shared.state().requests.clone()
    }

    #[track_caller]
    pub fn only_request(&self) -> Request {
        let mut requests = self.requests();
        assert_eq!(
            requests.len(),
            1,
            "expected one request, got {:?}",
            self.targets()
        );
        requests.remove(0)
    }

    /// Each request's path and query, in order of arrival.
    pub fn targets(&self) -> Vec<String> {
        self.shared
            .state()
            .requests
            .iter()
            .map(|request| request.target.clone())
            .collect()
    }

    pub fn sorted_targets(&self) -> Vec<String> {
        let mut targets = self.targets();
        targets.sort();
        targets
    }

    pub fn count(&self) -> usize {
        self.shared.state().requests.len()
    }

    pub fn connections(&self) -> usize {
        self.shared.state().connections
    }

    /// The most requests that had arrived and were not yet being answered, at any one time.
    pub fn most_in_flight(&self) -> usize {
        self.shared.state().most_in_flight
    }

    #[track_caller]
    pub fn wait_for_requests(&self, count: usize) {
        wait_until(&format!("{count} requests"), || self.count() >= count);
    }

    fn listen(
        port: ClosedPort,
        tls: Option<Arc<rustls::ServerConfig>>,
        script: Box<dyn Fn(&Request) -> Reply + Send + Sync>,
    ) -> Self {
        let address = port.address();
        port.0.listen(1024).unwrap();
        let listener = TcpListener::from(port.0);
        let shared = Arc::new(Shared {
            script,
            tls,
            state: Mutex::default(),
        });
        let server = Self {
            address,
            shared: shared.clone(),
            expected: 1..=usize::MAX,
        };
        thread::spawn(move || {
            for (connection, socket) in listener.incoming().flatten().enumerate() {
                if shared.state().stopped {
                    return;
                }
                shared.state().connections += 1;
                let shared = shared.clone();
                thread::spawn(move || {
                    let served =
                        catch_unwind(AssertUnwindSafe(|| shared.serve(&socket, connection)));
                    shared.state().panicked |= served.is_err();
                });
            }
        });
        server
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.shared.state().stopped = true;
        // Wakes the thread that accepts, so that it sees the flag.
        drop(TcpStream::connect(self.address));
        if !thread::panicking() {
            let panicked = self.shared.state().panicked;
            assert!(!panicked, "the server's script panicked");
            let (count, targets) = (self.count(), self.targets());
            assert!(
                count >= *self.expected.start(),
                "the server was never called"
            );
            assert!(
                count <= *self.expected.end(),
                "no request was expected, but got {targets:?}"
            );
        }
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn serve(&self, mut socket: &TcpStream, connection: usize) -> io::Result<()> {
        socket.set_nodelay(true)?;
        let ending = match &self.tls {
            None => self.converse(socket, connection)?,
            Some(config) => {
                let mut session = rustls::ServerConnection::new(config.clone()).unwrap();
                self.converse(rustls::Stream::new(&mut session, &mut socket), connection)?
            }
        };
        match ending {
            Ending::Reset => SockRef::from(socket).set_linger(Some(Duration::ZERO)),
            Ending::Silence => io::copy(&mut socket, &mut io::sink()).map(drop),
            Ending::Close | Ending::KeepAlive => Ok(()),
        }
    }

    fn converse(&self, stream: impl Read + Write, connection: usize) -> io::Result<Ending> {
        let mut stream = BufReader::new(stream);
        loop {
            let mut request = Request::read(&mut stream, connection)?;
            self.state().record(&mut request);
            let reply = (self.script)(&request);
            reply.wait();
            // Before the reply is written, or the client's next request could be counted beside this one.
            self.state().in_flight -= 1;
            reply.write(&request.method, stream.get_mut())?;
            if !matches!(reply.ending, Ending::KeepAlive) {
                return Ok(reply.ending);
            }
        }
    }
}

impl State {
    fn record(&mut self, request: &mut Request) {
        let key = (
            request.method.clone(),
            request.target.clone(),
            request.body.clone(),
        );
        let repeats = self.repeats.entry(key).or_default();
        request.repeat = *repeats;
        *repeats += 1;
        request.number = self.requests.len();
        self.requests.push(request.clone());
        self.in_flight += 1;
        self.most_in_flight = self.most_in_flight.max(self.in_flight);
    }
}

/// A loopback port that refuses connections. It is held, so nothing else can come to listen there.
pub struct ClosedPort(Socket);

impl ClosedPort {
    pub fn new() -> Self {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket
            .bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into())
            .unwrap();
        Self(socket)
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address())
    }

    /// The service comes up.
    pub fn open(self, script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Server {
        Server::listen(self, None, Box::new(script))
    }

    fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap().as_socket().unwrap()
    }
}

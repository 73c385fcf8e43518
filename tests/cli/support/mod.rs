//! What the tests share: a scripted server, a way to run the binary, and the manual's examples.
//!
//! ```ignore
//! let server = Server::start(|request| Reply::json(format!(r#"{{"asked":"{}"}}"#, request.path())));
//! enrich(&[&server.url("/${.ip}"), "--set-key", "geo"])
//!     .lines(&[r#"{"ip":"a"}"#])
//!     .run()
//!     .assert_code(0)
//!     .assert_lines(&[r#"{"ip":"a","geo":{"asked":"/a"}}"#]);
//! assert_eq!(server.targets(), ["/a"]);
//! ```
#![allow(dead_code, unused_imports)]

mod command;
pub mod docs;
mod output;
mod recipe;
mod reply;
mod request;
mod scratch;
mod server;
mod stand_ins;
mod tls;

use std::path::PathBuf;
use std::time::{Duration, Instant};

pub use command::{Command, Running, enrich};
pub use output::Output;
pub use recipe::Recipe;
pub use reply::{Latch, Reply};
pub use request::Request;
pub use scratch::Scratch;
pub use server::{ClosedPort, Server};
pub use tls::{Authority, Identity};

/// How long anything may take before a test fails rather than hangs. Generous, for a loaded machine.
pub const DEADLINE: Duration = Duration::from_secs(60);

/// Polls until `happened` holds; fails the test at the deadline.
#[track_caller]
pub fn wait_until(what: &str, mut happened: impl FnMut() -> bool) {
    let start = Instant::now();
    while !happened() {
        assert!(start.elapsed() < DEADLINE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// A path in the repository.
pub fn project_file(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// A path in the public test data, for tests that are ignored by default.
pub fn public_data(path: &str) -> PathBuf {
    let root =
        std::env::var_os("ENRICH_TEST_DATA").expect("ENRICH_TEST_DATA names the public test data");
    std::path::absolute(root)
        .expect("ENRICH_TEST_DATA is a path")
        .join(path)
}

pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    use std::io::Write;
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

//! The progress line and the summary, on a pseudo-terminal.

use std::fs::File;
use std::io::Read;
use std::sync::{Arc, Mutex};

use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};

use super::{echo, holding_from, key_of, records};
use crate::support::{Command, Reply, Running, Server, wait_until};

struct Terminal {
    path: String,
    shown: Arc<Mutex<Vec<u8>>>,
}

impl Terminal {
    fn open() -> Terminal {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY;
        let mut screen = File::from(openpt(flags).unwrap());
        grantpt(&screen).and_then(|()| unlockpt(&screen)).unwrap();
        let path = ptsname(&screen, []).unwrap().into_string().unwrap();
        let shown = Arc::<Mutex<Vec<u8>>>::default();
        let sink = shown.clone();
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = screen.read(&mut buffer) {
                sink.lock().unwrap().extend(&buffer[..count]);
            }
        });
        Terminal { path, shown }
    }

    /// Twenty records, with stderr on this terminal.
    fn run(&self, columns: u16, server: &Server, rest: &str) -> Running {
        let url = server.url("/${.k}");
        let script = format!(
            "exec 2<> {}; stty cols {columns} rows 24 <&2; exec enrich '{url}' -s r -j 1 in {rest}",
            self.path
        );
        let command = Command::bash(&script).file("in", records(1..=20));
        command.env("TERM", "xterm").env("NO_COLOR", "1").spawn()
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.shown.lock().unwrap()).into_owned()
    }

    fn wait_for(&self, text: &str) {
        wait_until(text, || self.text().contains(text));
    }
}

#[test]
fn progress_fits_the_width_has_no_colour_and_ends_in_the_summary() {
    let control = regex::Regex::new(r"\x1b\[\d*[AK]|[\r\n]").unwrap();
    for (columns, shown) in [(120, "cache hits"), (40, "50%")] {
        let (terminal, (server, latch)) = (Terminal::open(), holding_from(11));
        let running = terminal.run(columns, &server, "");
        terminal.wait_for("50%");
        terminal.wait_for(shown);
        let text = terminal.text();

        for line in control.split(&text) {
            assert!(!line.contains('\x1b'), "{line:?}");
            assert!(line.chars().count() <= columns.into(), "{line:?}");
        }
        latch.release();
        running.finish().assert_code(0);
        terminal.wait_for("20 records: 20 enriched; 20 requests");
    }
}

#[test]
fn progress_gives_the_reason_for_a_wait() {
    let server = Server::start(|request| match key_of(request) {
        3 => Reply::status(429).header("Retry-After", 600),
        _ => echo(request),
    });
    let terminal = Terminal::open();
    let _running = terminal.run(120, &server, "");
    wait_until("the wait beside the counts", || {
        let says_both = |line: &str| line.contains("pause") && line.contains("2 records");
        terminal.text().split(['\r', '\n']).any(says_both)
    });
}

#[test]
fn no_progress_comes_between_records_on_the_same_terminal() {
    let server = Server::start(|request| echo(request).after_ms(30));
    let terminal = Terminal::open();
    terminal.run(120, &server, ">&2").finish().assert_code(0);
    terminal.wait_for("20 enriched");
    assert_eq!(terminal.text().lines().count(), 21);
    assert!(!terminal.text().contains(['%', '\x1b']));
}

//! Runs the binary: to its end, or alongside the test.

use std::ffi::OsStr;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, Child, ChildStdin, ChildStdout, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use super::{DEADLINE, Output, Scratch};

const BINARY: &str = env!("CARGO_BIN_EXE_enrich");

/// The binary with these arguments, in a scratch directory that is also its `HOME`.
/// It inherits no variable but `PATH`, so no proxy setting or credential of the developer's reaches it.
pub fn enrich(args: &[&str]) -> Command {
    Command::new(BINARY).args(args)
}

#[must_use = "a command does nothing until it is run"]
pub struct Command {
    process: process::Command,
    dir: Scratch,
    stdin: Option<Vec<u8>>,
    deadline: Duration,
}

impl Command {
    /// A bash script with the binary on its `PATH`. It stops at the first command that fails.
    pub fn bash(script: &str) -> Self {
        Self::new("bash").args(&["-e", "-o", "pipefail", "-c", script])
    }

    pub fn new(program: impl AsRef<OsStr>) -> Self {
        let inherited = std::env::var_os("PATH").unwrap_or_default();
        let path = [Path::new(BINARY).parent().unwrap().to_owned()]
            .into_iter()
            .chain(std::env::split_paths(&inherited));
        let mut process = process::Command::new(program);
        process
            .env_clear()
            .env("PATH", std::env::join_paths(path).unwrap());
        process
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0);
        let dir = Scratch::new();
        Self {
            process,
            dir: dir.clone(),
            stdin: None,
            deadline: DEADLINE,
        }
        .in_dir(&dir)
    }

    pub fn args(mut self, args: &[&str]) -> Self {
        self.process.args(args);
        self
    }

    pub fn arg(mut self, arg: impl AsRef<OsStr>) -> Self {
        self.process.arg(arg);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.process.env(name, value);
        self
    }

    pub fn stdin(mut self, bytes: impl AsRef<[u8]>) -> Self {
        self.stdin = Some(bytes.as_ref().to_vec());
        self
    }

    /// These lines on stdin, each ended with a newline.
    pub fn lines(self, lines: &[impl AsRef<str>]) -> Self {
        self.stdin(
            lines
                .iter()
                .flat_map(|line| [line.as_ref(), "\n"])
                .collect::<String>(),
        )
    }

    /// Writes a file in the directory that it will run in.
    pub fn file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        self.dir.write(name, content);
        self
    }

    pub fn in_dir(mut self, dir: &Scratch) -> Self {
        self.process.current_dir(dir.root()).env("HOME", dir.root());
        self.dir = dir.clone();
        self
    }

    /// Sends stdout there instead of capturing it.
    pub fn stdout_to(mut self, target: impl Into<Stdio>) -> Self {
        self.process.stdout(target);
        self
    }

    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    #[track_caller]
    pub fn run(self) -> Output {
        self.spawn().finish()
    }

    /// Starts it. If no stdin was given, stdin stays open for [`Running::send`].
    pub fn spawn(self) -> Running {
        let (mut running, stdout) = self.start();
        running.stdout = Capture::of(stdout);
        running
    }

    /// Starts it, and leaves stdout to the test: to read slowly, not at all, or to close.
    pub fn spawn_with_stdout(self) -> (Running, ChildStdout) {
        let (running, stdout) = self.start();
        (running, stdout.expect("stdout is a pipe"))
    }

    fn start(mut self) -> (Running, Option<ChildStdout>) {
        let started = Instant::now();
        let mut child = self.process.spawn().unwrap();
        let mut stdin = child.stdin.take();
        if let Some(bytes) = self.stdin {
            let mut pipe = stdin.take().unwrap();
            // A run that stops early does not read it all.
            thread::spawn(move || drop(pipe.write_all(&bytes)));
        }
        let program = Path::new(self.process.get_program())
            .file_name()
            .unwrap()
            .to_string_lossy()
            .into_owned();
        let stdout = child.stdout.take();
        let running = Running {
            command: self
                .process
                .get_args()
                .fold(program, |line, arg| format!("{line} '{}'", arg.display())),
            stdout: Capture::default(),
            stderr: Capture::of(child.stderr.take()),
            stdout_read: 0,
            stdin,
            child,
            dir: self.dir,
            started,
            deadline: self.deadline,
        };
        (running, stdout)
    }
}

/// A live process. It is killed when dropped, and each wait fails the test at the deadline.
pub struct Running {
    pub dir: Scratch,
    child: Child,
    command: String,
    stdin: Option<ChildStdin>,
    stdout: Capture,
    stderr: Capture,
    stdout_read: usize,
    started: Instant,
    deadline: Duration,
}

impl Running {
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.stdin
            .as_mut()
            .expect("stdin is open")
            .write_all(bytes.as_ref())
            .unwrap();
    }

    pub fn send_line(&mut self, line: &str) {
        self.send(format!("{line}\n"));
    }

    pub fn close_stdin(&mut self) {
        self.stdin = None;
    }

    /// Waits for the next line of stdout. The final [`Output`] still has every line.
    #[track_caller]
    pub fn read_line(&mut self) -> String {
        let start = self.stdout_read;
        let line_length =
            |stdout: &Capture| memchr::memchr(b'\n', &stdout.bytes.lock().unwrap()[start..]);
        self.wait_for("a line on stdout", |running| {
            line_length(&running.stdout).is_some()
        });
        let end = start + line_length(&self.stdout).unwrap();
        self.stdout_read = end + 1;
        String::from_utf8_lossy(&self.stdout.bytes.lock().unwrap()[start..end]).into_owned()
    }

    #[track_caller]
    pub fn wait_for_stderr(&mut self, text: &str) {
        self.wait_for(&format!("{text:?} on stderr"), |running| {
            running.stderr.text().contains(text)
        });
    }

    pub fn stdout_so_far(&self) -> String {
        self.stdout.text()
    }

    pub fn stderr_so_far(&self) -> String {
        self.stderr.text()
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn interrupt(&self) {
        self.signal(Signal::INT);
    }

    pub fn terminate(&self) {
        self.signal(Signal::TERM);
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// `kill -9`
    pub fn kill(mut self) -> Output {
        self.stop();
        self.output()
    }

    /// Closes stdin and waits for the end.
    #[track_caller]
    pub fn finish(mut self) -> Output {
        self.close_stdin();
        self.wait()
    }

    /// Waits for the end, with stdin left as it is.
    #[track_caller]
    pub fn wait(mut self) -> Output {
        self.wait_for("the end of the run", |running| {
            !running.is_running() && running.outputs_ended()
        });
        let output = self.output();
        output.assert_stderr_lacks("panicked at");
        output
    }

    #[track_caller]
    fn wait_for(&mut self, what: &str, happened: impl Fn(&mut Self) -> bool) {
        loop {
            let ended = !self.is_running() && self.outputs_ended();
            if happened(self) {
                return;
            }
            if ended || self.started.elapsed() > self.deadline {
                self.stop();
                panic!("gave up waiting for {what}{}", self.output());
            }
            thread::sleep(Duration::from_millis(2));
        }
    }

    fn outputs_ended(&self) -> bool {
        self.stdout.ended() && self.stderr.ended()
    }

    /// Kills the whole group, since a script has children, and they hold its pipes.
    fn stop(&mut self) {
        if self.is_running() || !self.outputs_ended() {
            kill_process_group(Pid::from_child(&self.child), Signal::KILL).ok();
        }
        self.child.wait().unwrap();
    }

    fn output(&mut self) -> Output {
        Output {
            status: self.child.wait().unwrap(),
            elapsed: self.started.elapsed(),
            stdout: self.stdout.finish(),
            stderr: String::from_utf8_lossy(&self.stderr.finish()).into_owned(),
            dir: self.dir.clone(),
            command: self.command.clone(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop();
    }
}

/// A pipe that a thread drains, so that the process never blocks on it.
#[derive(Default)]
struct Capture {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: Option<JoinHandle<()>>,
}

impl Capture {
    fn of(pipe: Option<impl Read + Send + 'static>) -> Self {
        let bytes = Arc::new(Mutex::new(Vec::new()));
        let sink = bytes.clone();
        let reader = pipe.map(|mut pipe| {
            thread::spawn(move || {
                let mut buffer = vec![0; 1 << 16];
                while let Ok(length @ 1..) = pipe.read(&mut buffer) {
                    sink.lock().unwrap().extend_from_slice(&buffer[..length]);
                }
            })
        });
        Self { bytes, reader }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes.lock().unwrap()).into_owned()
    }

    fn ended(&self) -> bool {
        self.reader.as_ref().is_none_or(JoinHandle::is_finished)
    }

    fn finish(&mut self) -> Vec<u8> {
        if let Some(reader) = self.reader.take() {
            reader.join().unwrap();
        }
        std::mem::take(&mut self.bytes.lock().unwrap())
    }
}

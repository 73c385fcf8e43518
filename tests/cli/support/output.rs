//! What a run left behind, with assertions that show all of it when they fail.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use serde_json::Value;

use super::Scratch;

pub struct Output {
    pub stdout: Vec<u8>,
    pub stderr: String,
    pub status: ExitStatus,
    pub elapsed: Duration,
    /// The directory it ran in.
    pub dir: Scratch,
    pub(super) command: String,
}

impl Output {
    /// The exit code as a shell reports it: 128 plus the signal, if one ended the process.
    pub fn code(&self) -> i32 {
        self.status
            .code()
            .unwrap_or_else(|| 128 + self.status.signal().unwrap())
    }

    #[track_caller]
    pub fn text(&self) -> &str {
        std::str::from_utf8(&self.stdout).expect("stdout is UTF-8")
    }

    #[track_caller]
    pub fn lines(&self) -> Vec<&str> {
        self.text().split_terminator('\n').collect()
    }

    /// Each line of stdout, parsed.
    #[track_caller]
    pub fn records(&self) -> Vec<Value> {
        let parse = |line| {
            serde_json::from_str(line).unwrap_or_else(|error| panic!("{error} in {line:?}{self}"))
        };
        self.lines().into_iter().map(parse).collect()
    }

    #[track_caller]
    pub fn assert_code(&self, code: i32) -> &Self {
        assert!(self.code() == code, "expected exit {code}{self}");
        self
    }

    #[track_caller]
    pub fn assert_stdout(&self, expected: impl AsRef<[u8]>) -> &Self {
        let expected = expected.as_ref();
        if self.stdout != expected {
            let lines = |bytes| <[u8]>::split_inclusive(bytes, |byte| *byte == b'\n');
            let same = lines(expected)
                .zip(lines(&self.stdout))
                .take_while(|(a, b)| a == b)
                .count();
            let show = |bytes| {
                lines(bytes).nth(same).map_or("(the end)".into(), |line| {
                    excerpt(line).replace('\n', "\\n")
                })
            };
            panic!(
                "stdout differs at line {}\nexpected: {}\n     got: {}{self}",
                same + 1,
                show(expected),
                show(&self.stdout)
            );
        }
        self
    }

    /// Stdout is exactly these lines, each ended with a newline.
    #[track_caller]
    pub fn assert_lines(&self, expected: &[impl AsRef<str>]) -> &Self {
        self.assert_stdout(
            expected
                .iter()
                .flat_map(|line| [line.as_ref(), "\n"])
                .collect::<String>(),
        )
    }

    #[track_caller]
    pub fn assert_stderr_has(&self, text: &str) -> &Self {
        assert!(
            self.stderr.contains(text),
            "expected {text:?} on stderr{self}"
        );
        self
    }

    #[track_caller]
    pub fn assert_stderr_lacks(&self, text: &str) -> &Self {
        assert!(
            !self.stderr.contains(text),
            "did not expect {text:?} on stderr{self}"
        );
        self
    }

    #[track_caller]
    pub fn assert_stderr_empty(&self) -> &Self {
        assert!(self.stderr.is_empty(), "expected nothing on stderr{self}");
        self
    }

    /// Exit 2, nothing on stdout, and this text in the message.
    #[track_caller]
    pub fn assert_refused(&self, text: &str) -> &Self {
        self.assert_code(2)
            .assert_stdout("")
            .assert_stderr_has(text)
    }

    /// The text is not on stdout, on stderr, or in any file of the directory.
    #[track_caller]
    pub fn assert_nowhere(&self, text: &str) -> &Self {
        let holds = |bytes: &[u8]| memchr::memmem::find(bytes, text.as_bytes()).is_some();
        assert!(!holds(&self.stdout), "{text:?} is on stdout{self}");
        for file in self.dir.files() {
            assert!(
                !holds(&self.dir.bytes(&file)),
                "{text:?} is in {file}{self}"
            );
        }
        self.assert_stderr_lacks(text)
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "\n$ {}\n--- {}",
            excerpt(self.command.as_bytes()),
            self.status
        )?;
        write!(
            f,
            "\n--- stdout\n{}\n--- stderr\n{}",
            excerpt(&self.stdout),
            excerpt(self.stderr.as_bytes())
        )
    }
}

fn excerpt(bytes: &[u8]) -> String {
    const MOST: usize = 2000;
    match bytes.split_at_checked(MOST) {
        Some((start, rest)) => format!(
            "{}... and {} more bytes",
            String::from_utf8_lossy(start),
            rest.len()
        ),
        None => String::from_utf8_lossy(bytes).into_owned(),
    }
}

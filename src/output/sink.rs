//! One open output.

#![expect(
    clippy::disallowed_methods,
    reason = "only plain threads run this file"
)]

use std::fs::File;
use std::io::{self, ErrorKind, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use rustix::event::PollFlags;

use crate::poll::wait_for;

#[derive(Clone)]
pub struct Sink {
    name: String,
    file: Arc<File>,
    regular: bool,
    /// Bytes written since `begin`.
    written: u64,
}

impl Sink {
    /// Opens or creates the file, and leaves its content alone.
    pub fn open(path: &Path) -> anyhow::Result<Sink> {
        let file = File::options().append(true).create(true).open(path);
        Sink::new(path.display().to_string(), file)
    }

    pub fn stdout() -> anyhow::Result<Sink> {
        let file = io::stdout().as_fd().try_clone_to_owned().map(File::from);
        Sink::new("stdout".to_owned(), file)
    }

    fn new(name: String, file: io::Result<File>) -> anyhow::Result<Sink> {
        let file = file.with_context(|| format!("cannot write {name}"))?;
        Ok(Sink {
            name,
            regular: file.metadata().is_ok_and(|metadata| metadata.is_file()),
            file: Arc::new(file),
            written: 0,
        })
    }

    pub fn is_regular(&self) -> bool {
        self.regular
    }

    pub fn has_content(&self) -> bool {
        self.file.metadata().is_ok_and(|file| file.len() > 0)
    }

    pub fn failure(&self, error: io::Error) -> anyhow::Error {
        anyhow::Error::new(error).context(format!("cannot write {}", self.name))
    }

    pub fn keep_only(&self, length: u64) -> anyhow::Result<()> {
        let cut = || {
            // A file of the right length is left alone, since ext4 flushes any truncated file when it is closed.
            if self.regular && self.file.metadata()?.len() != length {
                self.file.set_len(length)?;
            }
            Ok(())
        };
        cut().map_err(|error| self.failure(error))
    }

    pub fn sync(&self) -> anyhow::Result<()> {
        if !self.regular {
            return Ok(());
        }
        self.file.sync_data().map_err(|error| self.failure(error))
    }

    pub fn begin(&mut self) {
        self.written = 0;
    }

    pub fn write(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            match self.file.write(bytes) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(count) => {
                    self.written += count as u64;
                    bytes = &bytes[count..];
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                // A parent process may have left the pipe non-blocking.
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    wait_for(&self.file, PollFlags::OUT)?;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Removes what was written since `begin`, unless another writer has appended to the file. An error
    /// here is ignored, since the failed write that led here is the error to report.
    pub fn take_back(&mut self) {
        if self.regular
            && self.written > 0
            && let Ok(end) = self.file.stream_position()
            && self.file.metadata().is_ok_and(|file| file.len() == end)
            && let Some(start) = end.checked_sub(self.written)
            && self.file.set_len(start).is_ok()
        {
            // Under `2>&1` stderr shares the file's offset, so without the seek its message would follow a hole.
            let _ = self.file.seek(SeekFrom::Start(start));
        }
    }
}

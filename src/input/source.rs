//! Where the bytes come from: opening, decompressing and decoding to UTF-8.

#![expect(
    clippy::disallowed_methods,
    reason = "only plain threads run this file"
)]

use std::fs::{self, File};
use std::io::{self, Cursor, ErrorKind, Read, Seek};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, ensure};
use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use rustix::event::PollFlags;

use super::compression::{ByteReader, Compression};
use crate::poll::wait_for;

/// An input that has not been opened yet. A file is opened only when its turn comes, so that a command
/// may name more files than a process can have open.
pub struct InputFile {
    pub name: Arc<str>,
    pub size: Option<u64>,
    handle: Handle,
}

enum Handle {
    Path(PathBuf),
    Stdin(File),
    Reader(ByteReader),
}

impl InputFile {
    pub fn check(path: &Path) -> anyhow::Result<InputFile> {
        let is_stdin = path == Path::new("-");
        let name: Arc<str> = if is_stdin {
            "stdin".into()
        } else {
            path.to_string_lossy().into()
        };
        let inspect = || {
            let (metadata, start, handle) = if is_stdin {
                let mut file = File::from(io::stdin().as_fd().try_clone_to_owned()?);
                let start = file.stream_position().unwrap_or(0);
                (file.metadata()?, start, Handle::Stdin(file))
            } else {
                // The file is checked without being opened. Opening a FIFO would wait for its writer, and
                // closing it would cut that writer off.
                rustix::fs::access(path, rustix::fs::Access::READ_OK).map_err(io::Error::from)?;
                (fs::metadata(path)?, 0, Handle::Path(path.to_owned()))
            };
            ensure!(!metadata.is_dir(), "it is a directory");
            let size = metadata.len().saturating_sub(start);
            Ok((metadata.is_file().then_some(size), handle))
        };
        let (size, handle) = inspect().with_context(|| format!("cannot read {name}"))?;
        Ok(InputFile { name, size, handle })
    }

    pub fn reader(name: &str, reader: impl Read + Send + 'static) -> InputFile {
        InputFile {
            name: name.into(),
            size: None,
            handle: Handle::Reader(Box::new(reader)),
        }
    }

    /// The same file again, if it can be read twice.
    pub fn again(&self) -> Option<InputFile> {
        let Handle::Path(path) = &self.handle else {
            return None;
        };
        self.size.map(|_| InputFile {
            name: self.name.clone(),
            size: self.size,
            handle: Handle::Path(path.clone()),
        })
    }

    pub fn open(self, encoding: Option<&'static Encoding>) -> anyhow::Result<InputStream> {
        let consumed = Arc::new(AtomicU64::new(0));
        let counted = |file| {
            Box::new(Counted {
                file,
                consumed: consumed.clone(),
            }) as ByteReader
        };
        let reader = match self.handle {
            Handle::Path(path) => {
                counted(File::open(path).with_context(|| format!("cannot read {}", self.name))?)
            }
            Handle::Stdin(file) => counted(file),
            Handle::Reader(reader) => reader,
        };
        // Text that is UTF-8 already needs no decoder.
        let encoding = encoding.filter(|encoding| *encoding != UTF_8);
        Ok(InputStream {
            reader,
            consumed,
            encoding,
            is_compressed: false,
            started: false,
            needs_bom: encoding.is_some(),
        })
    }
}

/// An open input, read as UTF-8.
pub struct InputStream {
    reader: ByteReader,
    consumed: Arc<AtomicU64>,
    encoding: Option<&'static Encoding>,
    is_compressed: bool,
    started: bool,
    /// The input had a byte order mark or another encoding. The program that wrote it may then misread
    /// UTF-8 that has no byte order mark.
    pub needs_bom: bool,
}

impl InputStream {
    pub fn consumed(&self) -> u64 {
        self.consumed.load(Ordering::Relaxed)
    }

    /// Takes the reader out of `self`, and returns one that gives `first` again before the rest.
    fn put_back(&mut self, first: &[u8]) -> ByteReader {
        let rest = std::mem::replace(&mut self.reader, Box::new(io::empty()));
        Box::new(Cursor::new(first.to_vec()).chain(rest))
    }

    /// The message for a read that has failed.
    pub fn failure_text(&self) -> &'static str {
        if self.is_compressed {
            "cannot decompress from here on (is the file cut off?)"
        } else {
            "cannot read from here on"
        }
    }
}

impl Read for InputStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut count = self.reader.read(buffer)?;
        if self.started || count == 0 {
            return Ok(count);
        }
        // The loop reads on only while the first bytes could start a magic number or a byte order mark.
        // Waiting for a fixed number of bytes would stall a live stream whose first line is just `1`.
        loop {
            let first = &buffer[..count];
            let compression = if self.is_compressed {
                None
            } else {
                Compression::like(first)
            };
            match compression {
                Some(compression) if compression.is_certain(first) => {
                    self.is_compressed = true;
                    self.reader = (compression.decoder)(self.put_back(first))?;
                    return self.read(buffer);
                }
                None if !matches!(first, [0xEF | 0xFE | 0xFF] | [0xEF, 0xBB]) => break,
                _ => match self.reader.read(&mut buffer[count..])? {
                    0 => break,
                    more => count += more,
                },
            }
        }
        self.started = true;
        if Encoding::for_bom(&buffer[..count]).is_some() {
            // A byte order mark overrides `--encoding`. Under `--encoding`, the file that `--failed` writes is UTF-8
            // with such a mark, and so can be given as input to the same command.
            self.encoding = None;
            self.needs_bom = true;
        }
        if !self.needs_bom {
            return Ok(count);
        }
        let mut builder = DecodeReaderBytesBuilder::new();
        builder
            .encoding(self.encoding)
            .utf8_passthru(true)
            .strip_bom(true);
        self.reader = Box::new(builder.build(self.put_back(&buffer[..count])));
        self.reader.read(buffer)
    }
}

/// A file that counts the bytes read from it, before they are decompressed, for the progress line.
struct Counted {
    file: File,
    consumed: Arc<AtomicU64>,
}

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.file.read(buffer) {
                Ok(count) => {
                    self.consumed.fetch_add(count as u64, Ordering::Relaxed);
                    return Ok(count);
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                // A parent process may have left the pipe non-blocking.
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    wait_for(&self.file, PollFlags::IN)?;
                }
                Err(error) => return Err(error),
            }
        }
    }
}

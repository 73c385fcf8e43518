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

/// An input that waits its turn. Files are opened late, so there may be thousands.
pub struct InputFile {
    pub name: Arc<str>,
    pub size: Option<u64>,
    place: Handle,
}

enum Handle {
    Path(PathBuf),
    Stdin(File),
    #[cfg(any(test, feature = "fuzzing"))]
    Reader(ByteReader),
}

impl InputFile {
    pub fn check(path: &Path) -> anyhow::Result<InputFile> {
        let is_stdin = path == Path::new("-");
        let name: Arc<str> = match is_stdin {
            true => "stdin".into(),
            false => path.to_string_lossy().into(),
        };
        let inspect = || {
            let (metadata, start, place) = if is_stdin {
                let mut file = File::from(io::stdin().as_fd().try_clone_to_owned()?);
                let start = file.stream_position().unwrap_or(0);
                (file.metadata()?, start, Handle::Stdin(file))
            } else {
                // Opening a FIFO would wait for its writer, and closing it would cut that writer off.
                rustix::fs::access(path, rustix::fs::Access::READ_OK).map_err(io::Error::from)?;
                (fs::metadata(path)?, 0, Handle::Path(path.to_owned()))
            };
            ensure!(!metadata.is_dir(), "it is a directory");
            let size = metadata.len().saturating_sub(start);
            Ok((metadata.is_file().then_some(size), place))
        };
        let (size, place) = inspect().with_context(|| format!("cannot read {name}"))?;
        Ok(InputFile { name, size, place })
    }

    #[cfg(any(test, feature = "fuzzing"))]
    pub fn reader(name: &str, reader: impl Read + Send + 'static) -> InputFile {
        InputFile {
            name: name.into(),
            size: None,
            place: Handle::Reader(Box::new(reader)),
        }
    }

    /// The same file again, if it can be read twice.
    pub fn again(&self) -> Option<InputFile> {
        let Handle::Path(path) = &self.place else {
            return None;
        };
        self.size.map(|_| InputFile {
            name: self.name.clone(),
            size: self.size,
            place: Handle::Path(path.clone()),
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
        let reader = match self.place {
            Handle::Path(path) => {
                counted(File::open(path).with_context(|| format!("cannot read {}", self.name))?)
            }
            Handle::Stdin(file) => counted(file),
            #[cfg(any(test, feature = "fuzzing"))]
            Handle::Reader(reader) => reader,
        };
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
    /// It had a byte order mark or another encoding, so what wrote it may not expect bare UTF-8.
    pub needs_bom: bool,
}

impl InputStream {
    pub fn consumed(&self) -> u64 {
        self.consumed.load(Ordering::Relaxed)
    }

    /// Takes the reader, with what was read from it in front again.
    fn put_back(&mut self, first: &[u8]) -> ByteReader {
        let rest = std::mem::replace(&mut self.reader, Box::new(io::empty()));
        Box::new(Cursor::new(first.to_vec()).chain(rest))
    }

    /// What a failed read means here.
    pub fn failure_text(&self) -> &'static str {
        match self.is_compressed {
            true => "cannot decompress from here on (is the file cut off?)",
            false => "cannot read from here on",
        }
    }
}

impl Read for InputStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut count = self.reader.read(buffer)?;
        if self.started || count == 0 {
            return Ok(count);
        }
        // It waits for more only while the bytes could be a magic number or a byte order mark.
        // Otherwise it would stall a coprocess whose first line is `1`.
        loop {
            let first = &buffer[..count];
            match Compression::like(first).filter(|_| !self.is_compressed) {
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
        let marked = Encoding::for_bom(&buffer[..count]).is_some();
        self.needs_bom |= marked;
        if !self.needs_bom {
            return Ok(count);
        }
        let mut builder = DecodeReaderBytesBuilder::new();
        builder
            .encoding(self.encoding.filter(|_| !marked))
            .utf8_passthru(true)
            .strip_bom(true);
        self.reader = Box::new(builder.build(self.put_back(&buffer[..count])));
        self.reader.read(buffer)
    }
}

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

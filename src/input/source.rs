//! Where the bytes come from: opening, decompressing and decoding to UTF-8.

use std::fs::{self, File};
use std::io::{self, Cursor, ErrorKind, Read, Seek};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use rustix::event::PollFlags;

use crate::poll::wait_for;

const GZIP_MAGIC: [u8; 2] = [0x1F, 0x8B];

type ByteReader = Box<dyn Read + Send>;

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

    pub fn open(self) -> anyhow::Result<InputStream> {
        let consumed = Arc::new(AtomicU64::new(0));
        let from_file = |file: File| {
            let file = Arc::new(file);
            let counted = Counted {
                file: file.clone(),
                consumed: consumed.clone(),
            };
            (Box::new(counted) as ByteReader, Some(file))
        };
        let (mut reader, file) = match self.place {
            Handle::Path(path) => {
                from_file(File::open(path).with_context(|| format!("cannot read {}", self.name))?)
            }
            Handle::Stdin(file) => from_file(file),
            #[cfg(any(test, feature = "fuzzing"))]
            Handle::Reader(reader) => (reader, None),
        };
        let gzip = self.name.to_ascii_lowercase().ends_with(".gz");
        if gzip {
            reader = Box::new(MultiGzDecoder::new(reader));
        }
        Ok(InputStream {
            reader,
            file,
            consumed,
            gzip,
            started: false,
        })
    }
}

/// An open input, read as UTF-8.
pub struct InputStream {
    reader: ByteReader,
    file: Option<Arc<File>>,
    consumed: Arc<AtomicU64>,
    gzip: bool,
    started: bool,
}

impl InputStream {
    pub fn consumed(&self) -> u64 {
        self.consumed.load(Ordering::Relaxed)
    }

    /// Whether this is a live stream that has nothing to say for so long.
    pub fn stays_silent(&self, wait: Duration) -> bool {
        self.file.as_ref().is_some_and(|file| {
            wait_for(file, PollFlags::IN, Some(wait)).is_ok_and(|ready| ready.is_empty())
        })
    }

    /// Takes the reader, with what was read from it in front again.
    fn put_back(&mut self, first: &[u8]) -> ByteReader {
        let rest = std::mem::replace(&mut self.reader, Box::new(io::empty()));
        Box::new(Cursor::new(first.to_vec()).chain(rest))
    }

    /// What a failed read means here.
    pub fn failure_text(&self) -> &'static str {
        match self.gzip {
            true => "cannot decompress from here on (is the file cut off, or not gzip?)",
            false => "cannot read from here on",
        }
    }
}

impl Read for InputStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut count = self.reader.read(buffer)?;
        if self.started {
            return Ok(count);
        }
        if buffer[..count] == GZIP_MAGIC[..1] {
            count += self.reader.read(&mut buffer[1..])?;
        }
        let first = &buffer[..count];
        if !self.gzip && first.starts_with(&GZIP_MAGIC) {
            self.gzip = true;
            self.reader = Box::new(MultiGzDecoder::new(self.put_back(first)));
            return self.read(buffer);
        }
        self.started = true;
        // The decoder waits for three bytes, which would stall a coprocess whose first line is `1`.
        // So it only gets input that may start with a byte order mark.
        if !matches!(first, [0xEF | 0xFE | 0xFF, ..]) {
            return Ok(count);
        }
        let decoder = DecodeReaderBytesBuilder::new()
            .utf8_passthru(true)
            .strip_bom(true)
            .build(self.put_back(first));
        self.reader = Box::new(decoder);
        self.reader.read(buffer)
    }
}

struct Counted {
    file: Arc<File>,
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
                    wait_for(&self.file, PollFlags::IN, None)?;
                }
                Err(error) => return Err(error),
            }
        }
    }
}

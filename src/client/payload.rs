//! The body of a request. Its files are read from disk each time that it is sent.

use std::fs::{File, Metadata};
use std::io::{self, Cursor, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::error::{Cause, TransportError, cause};
use crate::coroutine::run_blocking;

/// How much of a file is read at once. This is a multiple of three, so that each block can be turned
/// into base64 by itself.
const BLOCK: u64 = 3 << 16;

#[derive(Clone)]
pub enum Payload {
    Bytes(Bytes),
    Pieces(Arc<[Piece]>),
}

pub enum Piece {
    Bytes(Vec<u8>),
    File { file: DiskFile, is_base64: bool },
}

/// A regular file, as it was when it was checked.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct DiskFile {
    pub path: PathBuf,
    pub length: u64,
    inode: u64,
    /// Seconds and nanoseconds.
    pub modified: (i64, i64),
}

impl DiskFile {
    pub fn new(path: PathBuf, metadata: &Metadata) -> Self {
        Self {
            path,
            length: metadata.len(),
            inode: metadata.ino(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
        }
    }

    /// Reads the file, and fails if it is no longer the one that was checked.
    pub fn reader(&self, is_base64: bool) -> impl Read + Send + '_ {
        FileReader {
            file: self,
            is_base64,
            open: None,
            offset: 0,
            block: Cursor::default(),
        }
    }
}

struct FileReader<'a> {
    file: &'a DiskFile,
    is_base64: bool,
    open: Option<File>,
    offset: u64,
    block: Cursor<Vec<u8>>,
}

impl FileReader<'_> {
    #[expect(
        clippy::disallowed_methods,
        reason = "a coroutine calls it inside `run_blocking`"
    )]
    fn read_block(&mut self) -> io::Result<()> {
        let open = match &self.open {
            Some(open) => open,
            None => self.open.insert(File::open(&self.file.path)?),
        };
        let mut block = std::mem::take(&mut self.block).into_inner();
        block.resize(BLOCK.min(self.file.length - self.offset) as usize, 0);
        let read = open.read_exact_at(&mut block, self.offset);
        // The check follows each read, so that a server never gets the whole of a file that is half
        // old and half new.
        if DiskFile::new(self.file.path.clone(), &open.metadata()?) != *self.file {
            return Err(io::Error::other("it has changed since its record was read"));
        }
        read?;
        self.offset += block.len() as u64;
        if self.is_base64 {
            block = STANDARD.encode(block).into();
        }
        self.block = Cursor::new(block);
        Ok(())
    }
}

impl Read for FileReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let is_used_up = self.block.position() == self.block.get_ref().len() as u64;
        if is_used_up && self.offset < self.file.length {
            run_blocking(|| self.read_block()).map_err(|error| {
                let message = format!(
                    "cannot upload {}: {}",
                    self.file.path.display(),
                    cause(&error)
                );
                TransportError::unsent(Cause::Unsendable, message)
            })?;
        }
        self.block.read(buffer)
    }
}

impl Payload {
    /// The whole body, unless it is made of pieces.
    pub fn in_memory(&self) -> Option<&[u8]> {
        match self {
            Self::Bytes(bytes) => Some(bytes),
            Self::Pieces(_) => None,
        }
    }

    pub(super) fn length(&self) -> u64 {
        let length = |piece: &Piece| match piece {
            Piece::Bytes(bytes) => bytes.len() as u64,
            Piece::File {
                file,
                is_base64: true,
            } => file.length.div_ceil(3) * 4,
            Piece::File { file, .. } => file.length,
        };
        match self {
            Self::Bytes(bytes) => bytes.len() as u64,
            Self::Pieces(pieces) => pieces.iter().map(length).sum(),
        }
    }

    pub(super) fn reader(&self) -> Box<dyn Read + Send + '_> {
        let pieces = match self {
            Self::Bytes(bytes) => return Box::new(&bytes[..]),
            Self::Pieces(pieces) => pieces,
        };
        let mut reader: Box<dyn Read + Send> = Box::new(io::empty());
        for piece in pieces.iter() {
            reader = match piece {
                Piece::Bytes(bytes) => Box::new(reader.chain(&bytes[..])),
                Piece::File { file, is_base64 } => Box::new(reader.chain(file.reader(*is_base64))),
            };
        }
        reader
    }

    /// Gives the whole body to `take`, a part at a time, as for a signature.
    pub(super) fn feed(&self, mut take: impl FnMut(&[u8]) + Send) -> Result<(), TransportError> {
        if let Some(bytes) = self.in_memory() {
            take(bytes);
            return Ok(());
        }
        let mut reader = self.reader();
        let mut buffer = vec![0; BLOCK as usize];
        run_blocking(|| {
            loop {
                match reader.read(&mut buffer) {
                    Ok(0) => return Ok(()),
                    Ok(count) => take(&buffer[..count]),
                    Err(error) => {
                        return Err(TransportError::unsent(Cause::Unsendable, error.to_string()));
                    }
                }
            }
        })
    }

    /// The body for `--dry-run`, with each file's name and size in its place.
    pub fn preview(&self) -> String {
        let shown = |piece: &Piece| match piece {
            Piece::Bytes(bytes) => String::from_utf8_lossy(bytes).into_owned(),
            Piece::File { file, .. } => format!("<{}: {} bytes>", file.path.display(), file.length),
        };
        match self {
            Self::Bytes(bytes) => String::from_utf8_lossy(bytes).into_owned(),
            Self::Pieces(pieces) => pieces.iter().map(shown).collect(),
        }
    }
}

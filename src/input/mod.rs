//! Turns files into chunks of records. Each file is framed (searched for where its records are) by
//! itself, and no record is validated.
//!
//! The frames depend on the bytes alone, not on how the reads were split, so a resumed run sees the
//! records that the first one saw.

mod buffer;
mod cell;
mod columns;
mod compression;
mod decoder;
mod frame;
mod header;
mod json;
mod lines;
mod logfmt;
mod open;
mod pattern;
mod records;
mod row;
mod source;
mod syntax;
mod table;
#[cfg(test)]
mod tests;
mod zeek;

use std::collections::VecDeque;
use std::path::PathBuf;

use anyhow::{Context, Result};

pub use self::cell::{CellReader, Dialect, Quoting};
pub use self::columns::{Columns, RowDecoder};
pub use self::compression::{decompressed, is_compressed};
pub use self::decoder::Decoder;
pub use self::frame::{BYTE_ORDER_MARK, Chunk, Frame, FrameKind};
pub use self::header::{Header, SEPARATORS, TableOptions, is_separator};
pub use self::json::OtherArrays;
pub use self::open::{Framing, InputSettings};
pub use self::pattern::LineMatcher;

use self::open::OpenInput;
use self::source::InputFile;

pub struct Input {
    waiting: VecDeque<InputFile>,
    current: Option<OpenInput>,
    settings: InputSettings,
    /// For a table, the header of the first file that is not empty. Later files must agree with it.
    header: Option<Header>,
    size: Option<u64>,
    /// The bytes on disk of the files that have been read to their end.
    finished: u64,
}

impl Input {
    /// Checks that each file can be read. No file, or `-`, is stdin.
    pub fn open(files: &[PathBuf], settings: InputSettings) -> Result<Input> {
        let stdin = files.is_empty().then(|| PathBuf::from("-"));
        let files = files
            .iter()
            .chain(&stdin)
            .map(|path| InputFile::check(path));
        Ok(Input::new(files.collect::<Result<_>>()?, settings))
    }

    /// Opens the files anew. A table must have the header that it had before.
    pub fn start_over(&mut self, files: &[PathBuf]) -> Result<()> {
        *self = Input {
            header: self.header.take(),
            ..Input::open(files, self.settings)?
        };
        Ok(())
    }

    /// Frames what `reader` gives as a file called `name`.
    pub fn from_reader(
        name: &str,
        reader: impl std::io::Read + Send + 'static,
        settings: InputSettings,
    ) -> Input {
        Input::new(vec![InputFile::reader(name, reader)], settings)
    }

    fn new(files: Vec<InputFile>, settings: InputSettings) -> Input {
        Input {
            size: files.iter().map(|file| file.size).sum(),
            waiting: files.into(),
            current: None,
            settings,
            header: None,
            finished: 0,
        }
    }

    /// The total bytes on disk, unless an input is a pipe or a terminal.
    pub fn size(&self) -> Option<u64> {
        self.size
    }

    /// Reads a table's header. The headers of later files are checked now too, unless a file is a pipe,
    /// so that a mismatch stops the run before any request. `None` if the input is no table, or is empty.
    pub fn header(&mut self) -> Result<Option<&Header>> {
        if matches!(self.settings.framing, Framing::Table(_)) {
            while self.header.is_none() && self.open_next()? {
                if self.current.as_ref().is_some_and(|file| file.is_zeek_log) {
                    return Ok(None);
                }
            }
            for file in self.waiting.iter().filter_map(InputFile::again) {
                OpenInput::start(file, &self.settings, &mut self.header)?;
            }
        }
        Ok(self.header.as_ref())
    }

    fn open_next(&mut self) -> Result<bool> {
        self.finished += self.current.take().map_or(0, |file| file.source.consumed());
        let next = self
            .waiting
            .pop_front()
            .map(|file| OpenInput::start(file, &self.settings, &mut self.header));
        self.current = next.transpose()?;
        Ok(self.current.is_some())
    }

    /// Returns the whole records that have been read, and waits for input only if there are none.
    ///
    /// An error comes after every record that was read whole, and names the line of the next record.
    pub fn next_chunk(&mut self) -> Result<Option<Chunk>> {
        loop {
            if let Some(file) = &mut self.current
                && let Some(mut chunk) = file.next().with_context(|| file.location())?
            {
                if let Some(list) = self.settings.records {
                    chunk = records::unpack(list, chunk);
                }
                if !chunk.frames.is_empty() {
                    chunk.file = file.name.clone();
                    chunk.consumed = self.finished + file.source.consumed();
                    return Ok(Some(chunk));
                }
            } else if !self.open_next()? {
                return Ok(None);
            }
        }
    }
}

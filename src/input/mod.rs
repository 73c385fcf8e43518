//! Turns files into chunks of records. Each file is framed by itself, and no record is validated.
//!
//! The frames depend on the bytes alone, not on how the reads were split, so a resumed run sees the
//! records that the first one saw.

mod buffer;
mod frame;
mod layout;
mod lines;
mod pattern;
mod recovery;
mod source;
mod syntax;
#[cfg(test)]
mod tests;
mod values;

use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};

pub use self::frame::{Chunk, Frame, FrameKind};
pub use self::pattern::LineMatcher;

use self::buffer::ReadBuffer;
use self::frame::{Framed, Framer};
use self::layout::Layout;
use self::lines::LineFramer;
use self::source::{InputFile, InputStream};
use self::values::ValueFramer;

/// How far to read ahead, and how long to wait on a silent pipe, to tell one array from lines of arrays.
const LOOK_AHEAD: usize = 1 << 20;
const LOOK_AHEAD_WAIT: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Framing {
    /// A line is a line.
    Lines,
    /// Also a stream of pretty-printed values, or one array of objects, each value compacted to a line.
    Json,
}

pub struct Input {
    waiting: VecDeque<InputFile>,
    current: Option<OpenInput>,
    framing: Framing,
    max_record: usize,
    size: Option<u64>,
    /// Bytes on disk of the files already finished.
    finished: u64,
}

impl Input {
    /// Checks that each file can be read. No file, or `-`, is stdin.
    pub fn open(files: &[PathBuf], framing: Framing, max_record: usize) -> anyhow::Result<Input> {
        let mut origins = Vec::new();
        for path in files {
            origins.push(InputFile::check(path)?);
        }
        if files.is_empty() {
            origins.push(InputFile::check("-".as_ref())?);
        }
        Ok(Input::new(origins, framing, max_record))
    }

    /// Frames what `reader` gives as a file called `name`.
    #[cfg(any(test, feature = "fuzzing"))]
    pub fn from_reader(
        name: &str,
        reader: impl io::Read + Send + 'static,
        framing: Framing,
        max_record: usize,
    ) -> Input {
        Input::new(vec![InputFile::reader(name, reader)], framing, max_record)
    }

    fn new(origins: Vec<InputFile>, framing: Framing, max_record: usize) -> Input {
        Input {
            size: origins.iter().map(|origin| origin.size).sum(),
            waiting: origins.into(),
            current: None,
            framing,
            max_record,
            finished: 0,
        }
    }

    /// The total bytes on disk, unless an input is a pipe or a terminal.
    pub fn size(&self) -> Option<u64> {
        self.size
    }

    /// The whole records at hand; waits for input only when there is none.
    ///
    /// An error comes after every record that was read whole, and names the first that was not.
    pub fn next_chunk(&mut self) -> anyhow::Result<Option<Chunk>> {
        loop {
            let reading = match &mut self.current {
                Some(reading) => reading,
                None => match self.waiting.pop_front() {
                    Some(origin) => {
                        let reading = OpenInput::start(origin, self.framing, self.max_record)?;
                        self.current.insert(reading)
                    }
                    None => return Ok(None),
                },
            };
            let framed = reading
                .next()
                .with_context(|| format!("{}:{}", reading.name, reading.framer.line()))?;
            let consumed = self.finished + reading.source.consumed();
            if let Some((bytes, frames)) = framed {
                return Ok(Some(Chunk {
                    file: reading.name.clone(),
                    bytes,
                    frames,
                    consumed,
                }));
            }
            self.finished = consumed;
            self.current = None;
        }
    }
}

/// One file being read.
struct OpenInput {
    name: Arc<str>,
    source: InputStream,
    buffer: ReadBuffer,
    framer: Box<dyn Framer>,
    /// A failed read, held back until the records before it are out.
    failure: Option<io::Error>,
}

impl OpenInput {
    fn start(origin: InputFile, framing: Framing, max_record: usize) -> anyhow::Result<OpenInput> {
        let mut reading = OpenInput {
            name: origin.name.clone(),
            source: origin.open()?,
            buffer: ReadBuffer::default(),
            framer: Box::new(LineFramer::new(max_record)),
            failure: None,
        };
        if framing == Framing::Json {
            match reading.find_layout() {
                Layout::Lines => {}
                Layout::OtherArray => bail!(
                    "{}: the elements of this array are not objects; `jq -r '.[]'` puts each on a line",
                    reading.name
                ),
                layout => reading.framer = Box::new(ValueFramer::new(layout, max_record)),
            }
        }
        Ok(reading)
    }

    fn find_layout(&mut self) -> Layout {
        loop {
            let text = self.buffer.text();
            let guess = layout::guess(&text[..text.len().min(LOOK_AHEAD)]);
            let no_more = self.buffer.ended || self.failure.is_some() || text.len() >= LOOK_AHEAD;
            match guess {
                layout::Guess::Sure(layout) => return layout,
                layout::Guess::Likely(layout)
                    if no_more || self.source.stays_silent(LOOK_AHEAD_WAIT) =>
                {
                    return layout;
                }
                layout::Guess::TooEarly if no_more => return Layout::Lines,
                _ => self.read(),
            }
        }
    }

    fn read(&mut self) {
        self.failure = self.buffer.fill(&mut self.source).err();
    }

    fn next(&mut self) -> anyhow::Result<Option<Framed>> {
        loop {
            if let Some(framed) = self.framer.frame(&mut self.buffer) {
                return Ok(Some(framed));
            }
            if let Some(failure) = self.failure.take() {
                return Err(failure).context(self.source.failure_text());
            }
            if self.buffer.ended {
                return self.framer.check_end().map(|()| None);
            }
            self.read();
        }
    }
}

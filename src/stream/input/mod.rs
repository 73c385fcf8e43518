//! Turns files into chunks of records. Each file is framed by itself, and no record is validated.
//!
//! The frames depend on the bytes alone, not on how the reads were split, so a resumed run sees the
//! records that the first one saw.

mod layout;
mod lines;
mod recovery;
mod source;
mod syntax;
#[cfg(test)]
mod tests;
mod values;
mod window;

use std::collections::VecDeque;
use std::io::{self, Read};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use bytes::Bytes;

use layout::Layout;
use lines::Lines;
use source::{Origin, Source};
use values::Values;
use window::Window;

/// The size of a read, of a chunk, and of the pieces of an oversized record.
const CHUNK: usize = 128 << 10;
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

#[derive(Debug)]
pub struct Chunk {
    /// As typed, or `stdin`.
    pub file: Arc<str>,
    pub bytes: Bytes,
    /// Never empty.
    pub frames: Vec<Frame>,
    /// How much of [`Input::size`] has been read.
    pub consumed: u64,
}

#[derive(Clone, Debug)]
pub struct Frame {
    /// The place in [`Chunk::bytes`], without a line ending.
    pub range: Range<usize>,
    /// The line on which the record starts, from 1.
    pub line: u64,
    pub kind: FrameKind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FrameKind {
    Whole,
    /// Text that the framing cannot take, folded onto one line, with the cause.
    Broken(&'static str),
    /// A piece of a record that is over the limit.
    Oversized {
        first: bool,
        last: bool,
    },
}

pub struct Input {
    waiting: VecDeque<Origin>,
    current: Option<Reading>,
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
            origins.push(Origin::check(path)?);
        }
        if files.is_empty() {
            origins.push(Origin::check("-".as_ref())?);
        }
        Ok(Input::new(origins, framing, max_record))
    }

    /// Frames what `reader` gives as a file called `name`.
    pub fn from_reader(
        name: &str,
        reader: impl Read + Send + 'static,
        framing: Framing,
        max_record: usize,
    ) -> Input {
        Input::new(vec![Origin::reader(name, reader)], framing, max_record)
    }

    fn new(origins: Vec<Origin>, framing: Framing, max_record: usize) -> Input {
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
                        let reading = Reading::start(origin, self.framing, self.max_record)?;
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

type Framed = (Bytes, Vec<Frame>);

trait Framer: Send {
    /// Takes whole records off the front of the window; `None` when it needs more input.
    fn frame(&mut self, window: &mut Window) -> Option<Framed>;
    /// The line of the first record not yet framed.
    fn line(&self) -> u64;
    /// Says whether the input may end here.
    fn check_end(&self) -> anyhow::Result<()> {
        Ok(())
    }
}

/// One file being read.
struct Reading {
    name: Arc<str>,
    source: Source,
    window: Window,
    framer: Box<dyn Framer>,
    /// A failed read, held back until the records before it are out.
    failure: Option<io::Error>,
}

impl Reading {
    fn start(origin: Origin, framing: Framing, max_record: usize) -> anyhow::Result<Reading> {
        let mut reading = Reading {
            name: origin.name.clone(),
            source: origin.open()?,
            window: Window::default(),
            framer: Box::new(Lines::new(max_record)),
            failure: None,
        };
        if framing == Framing::Json {
            match reading.find_layout() {
                Layout::Lines => {}
                Layout::OtherArray => bail!(
                    "{}: the elements of this array are not objects; `jq -r '.[]'` puts each on a line",
                    reading.name
                ),
                layout => reading.framer = Box::new(Values::new(layout, max_record)),
            }
        }
        Ok(reading)
    }

    fn find_layout(&mut self) -> Layout {
        loop {
            let text = self.window.text();
            let guess = layout::guess(&text[..text.len().min(LOOK_AHEAD)]);
            let no_more = self.window.ended || self.failure.is_some() || text.len() >= LOOK_AHEAD;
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
        self.failure = self.window.fill(&mut self.source).err();
    }

    fn next(&mut self) -> anyhow::Result<Option<Framed>> {
        loop {
            if let Some(framed) = self.framer.frame(&mut self.window) {
                return Ok(Some(framed));
            }
            if let Some(failure) = self.failure.take() {
                return Err(failure).context(self.source.trouble());
            }
            if self.window.ended {
                return self.framer.check_end().map(|()| None);
            }
            self.read();
        }
    }
}

fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r' | b'\n')
}

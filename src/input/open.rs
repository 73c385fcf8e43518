//! One file while it is being read.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use encoding_rs::Encoding;

use super::buffer::{CHUNK, ReadBuffer};
use super::frame::{Chunk, Framer, Frames};
use super::header::{Header, TableOptions};
use super::json::{JsonFramer, OtherArrays};
use super::lines::LineFramer;
use super::source::{InputFile, InputStream};
use super::table::TableFramer;
use super::zeek::{self, ZeekFramer};
use crate::expr::Expr;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Framing {
    Lines,
    Json(OtherArrays),
    Table(TableOptions),
}

#[derive(Clone, Copy)]
pub struct InputSettings {
    pub framing: Framing,
    pub max_record: usize,
    pub encoding: Option<&'static Encoding>,
    pub skip_lines: u64,
    pub records: Option<&'static Expr>,
}

impl InputSettings {
    pub fn new(framing: Framing, max_record: usize) -> Self {
        Self {
            framing,
            max_record,
            encoding: None,
            skip_lines: 0,
            records: None,
        }
    }
}

pub struct OpenInput {
    pub name: Arc<str>,
    pub source: InputStream,
    buffer: ReadBuffer,
    framer: Box<dyn Framer>,
    frames: Frames,
    /// Why the file cannot be read further. The error is held back until the records before it are out.
    failure: Option<anyhow::Error>,
    /// The framer, which finds where each record is, has failed and must not be called again.
    is_misshapen: bool,
    lines_to_skip: u64,
    pub is_zeek_log: bool,
}

impl OpenInput {
    /// `first` is the header that a table must agree with. If it is `None`, it gets this file's header.
    pub fn start(
        file: InputFile,
        settings: &InputSettings,
        first: &mut Option<Header>,
    ) -> Result<Self> {
        let max_record = settings.max_record;
        let mut input = Self {
            name: file.name.clone(),
            source: file.open(settings.encoding)?,
            buffer: ReadBuffer::new(),
            framer: match settings.framing {
                Framing::Json(other_arrays) => Box::new(JsonFramer::new(max_record, other_arrays)),
                Framing::Lines | Framing::Table(_) => Box::new(LineFramer::new(max_record, b'\n')),
            },
            frames: Frames::default(),
            failure: None,
            is_misshapen: false,
            lines_to_skip: settings.skip_lines,
            is_zeek_log: false,
        };
        input.frames.line = 1;
        if settings.framing != Framing::Lines && settings.skip_lines == 0 {
            input.is_zeek_log = input.starts_with(zeek::SIGNATURE);
        }
        if input.is_zeek_log {
            ensure!(
                first.is_none(),
                "{} is a log of Zeek's, and an earlier file is a table",
                input.name
            );
            input.framer = Box::new(ZeekFramer::new(max_record));
        } else if let Framing::Table(options) = settings.framing {
            let name = input.name.clone();
            if let Some(header) = input.read_header(options).context(name.clone())? {
                let first = first.get_or_insert_with(|| header.clone());
                input.framer =
                    Box::new(TableFramer::new(&header, first, max_record, options).context(name)?);
            }
        }
        Ok(input)
    }

    /// Reads only as much as it takes to tell, so that a live stream is not held up.
    fn starts_with(&mut self, start: &[u8]) -> bool {
        while start.starts_with(self.buffer.text()) && !self.buffer.ended && self.failure.is_none()
        {
            self.failure = self.read().err();
        }
        self.buffer.text().starts_with(start)
    }

    fn read_header(&mut self, options: TableOptions) -> Result<Option<Header>> {
        let skip_lines = std::mem::take(&mut self.lines_to_skip);
        self.failure.take().map_or(Ok(()), Err)?;
        loop {
            if let Some(header) =
                Header::parse(self.buffer.text(), self.buffer.ended, options, skip_lines)?
            {
                self.buffer.skip(header.length);
                self.frames.line += header.lines;
                return Ok(Some(Header {
                    file: self.name.to_string(),
                    has_bom: self.source.needs_bom,
                    ..header
                }));
            }
            if self.buffer.ended {
                break;
            }
            self.read()?;
        }
        self.buffer.skip(self.buffer.text().len());
        Ok(None)
    }

    /// The file's name and the line that reading has come to, for a message.
    pub fn location(&self) -> String {
        format!("{}:{}", self.name, self.frames.line)
    }

    fn read(&mut self) -> Result<()> {
        let read = self.buffer.fill(&mut self.source);
        read.context(self.source.failure_text())
    }

    pub fn next(&mut self) -> Result<Option<Chunk>> {
        loop {
            self.frame();
            let passed = std::mem::take(&mut self.frames.passed);
            if !self.frames.is_empty() {
                return Ok(Some(self.frames.finish(self.buffer.take(passed))));
            }
            self.buffer.skip(passed);
            if let Some(failure) = self.failure.take() {
                return Err(failure);
            }
            if self.buffer.ended {
                return self.framer.check_end().map(|()| None);
            }
            self.failure = self.read().err();
        }
    }

    fn frame(&mut self) {
        let text = self.buffer.text();
        let frames = &mut self.frames;
        while self.lines_to_skip > 0 && frames.passed < text.len() {
            let newline = memchr::memchr(b'\n', &text[frames.passed..]);
            frames.passed = newline.map_or(text.len(), |at| frames.passed + at + 1);
            if newline.is_some() {
                frames.line += 1;
                self.lines_to_skip -= 1;
            }
        }
        while !self.is_misshapen
            && frames.passed < text.len()
            && (frames.passed < CHUNK || frames.is_empty())
        {
            let rest = &text[frames.passed..];
            match self.framer.advance(rest, self.buffer.ended, frames) {
                Ok(Some(count)) => frames.passed += count,
                Ok(None) => break,
                Err(error) => {
                    self.failure = Some(error);
                    self.is_misshapen = true;
                }
            }
        }
    }
}

//! Compresses an output whose name asks for that.

use std::io::{self, Write};
use std::path::Path;

use crossbeam_channel::{Receiver, Sender};

use crate::input::is_compressed;

#[derive(Clone, Copy, Debug)]
pub enum Compression {
    Gzip,
    Zstd,
    Xz,
    Bzip2,
}

impl Compression {
    pub fn named_by(path: &Path) -> Option<Self> {
        match path.extension()?.to_ascii_lowercase().to_str()? {
            "gz" => Some(Self::Gzip),
            "zst" | "zstd" => Some(Self::Zstd),
            "xz" => Some(Self::Xz),
            "bz2" => Some(Self::Bzip2),
            _ => None,
        }
    }

    /// Starts a frame (a compressed stream that is complete by itself), which ends when the encoder
    /// is dropped.
    fn encoder(self, out: Collector) -> io::Result<Box<dyn Write + Send>> {
        Ok(match self {
            Self::Gzip => Box::new(flate2::write::GzEncoder::new(out, Default::default())),
            Self::Zstd => Box::new(zstd::Encoder::new(out, 0)?.auto_finish()),
            Self::Xz => Box::new(liblzma::write::XzEncoder::new(out, 1)),
            Self::Bzip2 => Box::new(bzip2::write::BzEncoder::new(out, Default::default())),
        })
    }
}

/// Passes on what an encoder writes. The encoders have no common way to give back their writer.
struct Collector(Sender<Vec<u8>>);

impl Write for Collector {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.send(bytes.to_vec()).ok();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct Compressor {
    /// This is `None` if the output has turned out to be a download that is compressed already.
    compression: Option<Compression>,
    /// The encoder of the frame that is open.
    encoder: Option<Box<dyn Write + Send>>,
    sender: Sender<Vec<u8>>,
    compressed: Receiver<Vec<u8>>,
    has_begun: bool,
}

impl Compressor {
    pub fn new(compression: Compression) -> Self {
        let (sender, compressed) = crossbeam_channel::unbounded();
        Self {
            compression: Some(compression),
            encoder: None,
            sender,
            compressed,
            has_begun: false,
        }
    }

    /// Returns bytes from which a reader can get all the text so far. With `ends_frame`, the file is
    /// also complete after them.
    pub fn compress(&mut self, text: &[u8], ends_frame: bool) -> io::Result<Vec<u8>> {
        if !self.has_begun && is_compressed(text) {
            self.compression = None;
        }
        if self.compression.is_none() {
            return Ok(text.to_vec());
        }
        if !text.is_empty() {
            self.has_begun = true;
            self.open_frame()?;
        }
        if let Some(encoder) = self.encoder.as_mut() {
            encoder.write_all(text)?;
            if ends_frame {
                self.encoder = None;
            } else if !text.is_empty() {
                encoder.flush()?;
            }
        }
        Ok(Vec::from_iter(self.compressed.try_iter()).concat())
    }

    /// Starts a frame unless one is open. An output with no records needs one too, since an empty
    /// file is not valid gzip.
    pub fn open_frame(&mut self) -> io::Result<()> {
        if let (Some(compression), None) = (self.compression, &self.encoder) {
            self.encoder = Some(compression.encoder(Collector(self.sender.clone()))?);
        }
        Ok(())
    }
}

//! Recognises a compressed stream by its first bytes.

use std::io::{self, BufRead, Read};

pub type ByteReader = Box<dyn Read + Send>;

pub struct Compression {
    /// The bytes that such a stream starts with. A `?` stands for any byte but a line feed.
    magic: &'static [u8],
    /// Makes a decoder that goes on after the first stream, since `cat` may have joined several.
    pub decoder: fn(ByteReader) -> io::Result<ByteReader>,
}

const ZSTD: fn(ByteReader) -> io::Result<ByteReader> = |reader| {
    let mut decoder = zstd::Decoder::new(reader)?;
    // Large dumps are made with `zstd --long=31`, whose window the decoder refuses by default.
    decoder.window_log_max(31)?;
    Ok(Box::new(decoder))
};
const BZIP2: fn(ByteReader) -> io::Result<ByteReader> =
    |reader| Ok(Box::new(bzip2::read::MultiBzDecoder::new(reader)));

const KNOWN: [Compression; 6] = [
    Compression {
        magic: b"\x1F\x8B",
        decoder: |reader| Ok(Box::new(flate2::read::MultiGzDecoder::new(reader))),
    },
    Compression {
        magic: b"\x28\xB5\x2F\xFD",
        decoder: ZSTD,
    },
    // A file from pzstd starts with a skippable zstd frame, which has a magic number of its own.
    Compression {
        magic: b"P*M\x18",
        decoder: ZSTD,
    },
    Compression {
        magic: b"\xFD7zXZ\0",
        decoder: |reader| {
            Ok(Box::new(liblzma::read::XzDecoder::new_multi_decoder(
                reader,
            )))
        },
    },
    Compression {
        magic: b"BZh?1AY&SY",
        decoder: BZIP2,
    },
    // An empty bzip2 stream has its end marker where the first block would start.
    Compression {
        magic: b"BZh?\x17rE8P\x90",
        decoder: BZIP2,
    },
];

impl Compression {
    /// The compression whose magic number agrees with `start`. If `start` is shorter than the magic
    /// number, the match is not yet certain.
    pub fn like(start: &[u8]) -> Option<&'static Self> {
        KNOWN.iter().find(|known| {
            known
                .magic
                .iter()
                .zip(start)
                .all(|(magic, byte)| magic == byte || *magic == b'?' && *byte != b'\n')
        })
    }

    pub fn is_certain(&self, start: &[u8]) -> bool {
        start.len() >= self.magic.len()
    }
}

pub fn is_compressed(text: &[u8]) -> bool {
    Compression::like(text).is_some_and(|compression| compression.is_certain(text))
}

/// The text of a file, which may be compressed. The reader must have the whole magic number at hand.
pub fn decompressed(mut file: impl BufRead + Send + 'static) -> io::Result<ByteReader> {
    let start = file.fill_buf()?;
    match Compression::like(start).filter(|compression| compression.is_certain(start)) {
        Some(compression) => (compression.decoder)(Box::new(file)),
        None => Ok(Box::new(file)),
    }
}

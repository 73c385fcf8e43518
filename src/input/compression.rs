//! Tells a compressed stream by its first bytes.

use std::io::{self, Read};

pub type ByteReader = Box<dyn Read + Send>;

pub struct Compression {
    /// A `?` stands for any byte.
    magic: &'static [u8],
    /// It reads every stream of a file that was made with `cat`.
    pub decoder: fn(ByteReader) -> io::Result<ByteReader>,
}

const ZSTD: fn(ByteReader) -> io::Result<ByteReader> = |reader| {
    let mut decoder = zstd::Decoder::new(reader)?;
    // Large dumps are made with `zstd --long=31`.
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
    // pzstd starts with a frame that is to be skipped.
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
    // A stream with nothing in it.
    Compression {
        magic: b"BZh?\x17rE8P\x90",
        decoder: BZIP2,
    },
];

impl Compression {
    /// One whose magic number agrees with `start` as far as both go.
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

//! What `--resume` stores of an output: its length, and enough of its content to tell that the file
//! is unchanged.
//!
//! Summing every byte would slow the fastest runs by a tenth. So the sum takes the start whole, which
//! tells one file from another, and then each sector's last byte, since a power cut loses sectors
//! or their ends.

#![expect(
    clippy::disallowed_methods,
    reason = "only plain threads run this file"
)]

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::path::Path;

use flate2::Crc;
use serde::{Deserialize, Serialize};

const SUMMED_WHOLE: u64 = 1 << 20;
const SECTOR: usize = 512;

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Extent {
    pub length: u64,
    crc32: u32,
    /// The output's last byte. The sum has nothing yet of a sector that is not full.
    last_byte: u8,
}

#[derive(Default)]
pub struct Checksum {
    length: u64,
    crc: Crc,
    last_byte: u8,
}

impl Checksum {
    pub fn add(&mut self, bytes: &[u8]) {
        let whole = SUMMED_WHOLE.saturating_sub(self.length) as usize;
        let (whole, rest) = bytes.split_at(whole.min(bytes.len()));
        self.crc.update(whole);
        let into_sector = (self.length + whole.len() as u64) % SECTOR as u64;
        let from_sector_end = rest.iter().skip(SECTOR - 1 - into_sector as usize);
        let samples: Vec<u8> = from_sector_end.step_by(SECTOR).copied().collect();
        self.crc.update(&samples);
        self.length += bytes.len() as u64;
        self.last_byte = bytes.last().copied().unwrap_or(self.last_byte);
    }

    pub fn extent(&self) -> Extent {
        Extent {
            length: self.length,
            crc32: self.crc.sum(),
            last_byte: self.last_byte,
        }
    }

    /// The checksum of the file's first `length` bytes, or of all if it is shorter. A missing file counts as empty.
    pub fn of_file(path: &Path, length: u64) -> io::Result<Checksum> {
        let mut checksum = Checksum::default();
        let file = match File::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(checksum),
            file => file?,
        };
        let mut reader = BufReader::with_capacity(128 << 10, file.take(length));
        while let bytes @ [_, ..] = reader.fill_buf()? {
            let count = bytes.len();
            checksum.add(bytes);
            reader.consume(count);
        }
        Ok(checksum)
    }
}

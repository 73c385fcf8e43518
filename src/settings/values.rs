//! How durations, sizes, counts and file names are written.

use std::path::PathBuf;
use std::time::Duration;

use crate::duration::FOREVER;

/// The limit for `--max-record` and `--max-response`. Offsets into a record or a response are 32
/// bits wide, so a larger document could not be addressed.
const LARGEST_DOCUMENT: u64 = 2 << 30;

/// Parses a duration such as `500ms`. A bare number means seconds, as in curl.
pub fn duration(text: &str) -> Result<Duration, String> {
    let seconds = text
        .parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let span = seconds.or_else(|| crate::duration::parse(text));
    span.map(|span| span.min(FOREVER))
        .ok_or_else(|| "expected a duration such as 500ms, 30s, 2m or 7d".into())
}

pub fn positive_duration(text: &str) -> Result<Duration, String> {
    let span = duration(text)?;
    if span.is_zero() {
        return Err("must be more than zero".into());
    }
    Ok(span)
}

pub fn size(text: &str) -> Result<u64, String> {
    let size: bytesize::ByteSize = text
        .parse()
        .map_err(|_| "expected a size such as 512KiB or 64MiB")?;
    Ok(size.as_u64())
}

pub fn document_size(text: &str) -> Result<u64, String> {
    let size = size(text)?;
    if !(1..=LARGEST_DOCUMENT).contains(&size) {
        return Err("must be between 1 byte and 2GiB".into());
    }
    Ok(size)
}

/// Refuses `-` as the name of a file that cannot share stdout with the records.
pub fn own_file(path: PathBuf) -> Result<PathBuf, &'static str> {
    if path.as_os_str() == "-" {
        Err("this needs a file of its own, such as /dev/stderr")
    } else {
        Ok(path)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Jobs {
    Exactly(usize),
    Auto,
}

pub fn jobs(text: &str) -> Result<Jobs, &'static str> {
    match text.parse() {
        Ok(count @ 1..=4096) => Ok(Jobs::Exactly(count)),
        _ if text == "auto" => Ok(Jobs::Auto),
        _ => Err("expected a number from 1 to 4096, or auto"),
    }
}

pub fn amount(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|amount: &f64| amount.is_finite() && *amount >= 0.0)
        .ok_or("expected a number such as 100000 or 2.50")
}

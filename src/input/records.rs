//! `--records`: takes the records from an array inside each value.

use bytes::Bytes;

use super::frame::{Chunk, FrameKind, Frames};
use crate::capsule::json;
use crate::expr::{Expr, Variables};

/// Puts in place of each value the elements of the array that `list` reads from it. A value that has no
/// such array stays, as a broken record.
pub fn unpack(list: &Expr, chunk: Chunk) -> Chunk {
    let mut records = Frames::default();
    for frame in chunk.frames {
        let value = &chunk.bytes[frame.range];
        let found = match frame.kind {
            FrameKind::Whole => list.read_in(value, Variables::default()),
            _ => Ok(None),
        };
        if let Ok(Some(found)) = &found
            && let Some(elements) = json::elements(found)
        {
            for element in elements {
                records.push_copy(element, frame.line, FrameKind::Whole);
            }
            continue;
        }
        let kind = match frame.kind {
            FrameKind::Whole if found.is_err() => {
                FrameKind::Broken("the expression of --records fails on it")
            }
            FrameKind::Whole if json::validate(value).is_err() => {
                FrameKind::Broken("--records needs JSON, and this is not valid")
            }
            FrameKind::Whole => FrameKind::Broken("--records finds no array in it"),
            kind => kind,
        };
        records.push_copy(value, frame.line, kind);
    }
    records.finish(Bytes::new())
}

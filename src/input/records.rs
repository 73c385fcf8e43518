//! `--records`: takes the records from an array inside each value.

use bytes::Bytes;

use super::frame::{Frame, FrameKind, Frames};
use crate::capsule::json;
use crate::expr::{Expr, Variables};

pub fn unpack(list: &Expr, bytes: &Bytes, frames: Vec<Frame>) -> (Bytes, Vec<Frame>) {
    let mut records = Frames::default();
    for frame in frames {
        let value = &bytes[frame.range];
        let found = match frame.kind {
            FrameKind::Whole => list.read_in(value, Variables::default()),
            _ => Ok(None),
        };
        if let Ok(Some(found)) = &found
            && let Some(elements) = json::elements(found)
        {
            elements.for_each(|element| records.push_copy(element, frame.line, FrameKind::Whole));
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

//! The one place where a record, or a request under `--dry-run`, becomes bytes of output.

use crate::capsule::Capsule;

#[derive(Clone, Copy)]
pub enum RecordForm {
    /// As the steps have left it.
    Edited,
    AsRead,
    /// A piece of an oversized record, with more to follow.
    Unfinished,
}

pub fn encode_record(capsule: &Capsule, form: RecordForm, out: &mut Vec<u8>) {
    let (bytes, ends_line) = match form {
        RecordForm::Edited => {
            let text = capsule.data.text();
            (text, !capsule.is_binary && !text.ends_with(b"\n"))
        }
        RecordForm::AsRead => (capsule.data.original(), true),
        RecordForm::Unfinished => (capsule.data.original(), false),
    };
    out.extend_from_slice(bytes);
    out.extend(ends_line.then_some(b'\n'));
}

pub fn encode_preview(request: &serde_json::Value, out: &mut Vec<u8>) {
    out.extend_from_slice(format!("{request}\n").as_bytes());
}

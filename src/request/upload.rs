//! Bodies with files in them: `-F`, `-T` and `${...|file|base64}`.

use anyhow::{Context, Result, ensure};

use super::options::RequestOptions;
use super::upload_path::{CheckedFile, UploadPath};
use crate::client::{DiskFile, Piece};
use crate::expr::{
    Draft, FillError, Position, Rendering, Scope, Secrecy, Section, Template, push_bytes,
    split_outside_placeholders,
};
use crate::failure::Failure;
use crate::secret::Vault;

/// The types that curl gives to files by their names.
const TYPES: [(&str, &str); 10] = [
    ("gif", "image/gif"),
    ("jpg", "image/jpeg"),
    ("jpeg", "image/jpeg"),
    ("png", "image/png"),
    ("svg", "image/svg+xml"),
    ("txt", "text/plain"),
    ("htm", "text/html"),
    ("html", "text/html"),
    ("pdf", "application/pdf"),
    ("xml", "application/xml"),
];

pub struct Upload {
    layout: Layout,
    parts: Vec<UploadPart>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Layout {
    /// `-F`: each part is a field of a form.
    Multipart,
    /// `-T`: the only part is the body.
    Raw,
    /// The parts follow each other, with the files in base64.
    Base64,
}

/// The fields are in the order in which their values are filled and read back.
struct UploadPart {
    name: Option<Template>,
    media_type: Option<Template>,
    filename: Option<Template>,
    content: PartContent,
}

enum PartContent {
    Text(Template),
    File(UploadPath),
}

/// The body of one request.
#[derive(Default)]
pub struct BuiltUpload {
    pub pieces: Vec<Piece>,
    /// The `;type=` that followed the path of `-T`.
    pub media_type: Option<String>,
    pub boundary: Option<String>,
    /// The name of the file of `-T`.
    pub filename: Option<String>,
    /// The files that a record has named.
    pub named_by_record: Vec<DiskFile>,
}

impl Upload {
    /// Compiles `-F` or `-T`, if either is given.
    pub fn of_flags(options: &RequestOptions, vault: &mut Vault) -> Result<Option<Self>> {
        let mut parts = Vec::new();
        for text in &options.multipart {
            let (name, value) = split_outside_placeholders(text, '=')
                .filter(|(name, _)| !name.is_empty())
                .context("-F: expected NAME=TEMPLATE or NAME=@TEMPLATE")?;
            let part = UploadPart::parse(Some(name), value, options, vault);
            parts.push(part.with_context(|| format!("-F {name}"))?);
        }
        let mut layout = Layout::Multipart;
        if let Some(text) = &options.upload_file {
            parts.push(UploadPart::parse(None, text, options, vault).context("-T")?);
            layout = Layout::Raw;
        }
        Ok((!parts.is_empty()).then_some(Self { layout, parts }))
    }

    /// Compiles a body whose placeholders have the filter `file`.
    pub fn of_template(
        template: Template,
        options: &RequestOptions,
        vault: &Vault,
    ) -> Result<Self> {
        let mut parts = Vec::new();
        for section in template.split_at_files()? {
            parts.push(UploadPart {
                name: None,
                media_type: None,
                filename: None,
                content: match section {
                    Section::Text(text) => PartContent::Text(text),
                    Section::File(path) => {
                        PartContent::File(UploadPath::new(path, options, vault)?)
                    }
                },
            });
        }
        Ok(Self {
            layout: Layout::Base64,
            parts,
        })
    }

    pub fn templates(&self) -> impl Iterator<Item = &Template> {
        self.parts
            .iter()
            .flat_map(|part| part.labels().chain([part.content.template()]))
    }

    pub fn describe(&self) -> String {
        let mut text = format!("{:?}", self.layout);
        for part in &self.parts {
            let labels = [&part.name, &part.media_type, &part.filename];
            let labels =
                labels.map(|label| label.as_ref().map_or(String::new(), Template::describe));
            let sign = if matches!(part.content, PartContent::File(_)) {
                '@'
            } else {
                '='
            };
            text += &format!(
                "\n{}{sign}{}",
                labels.join(";"),
                part.content.template().describe()
            );
        }
        text
    }

    pub fn fill(&self, scope: &Scope, filled: &mut Vec<u8>) -> Result<(), FillError<'_>> {
        for part in &self.parts {
            part.labels()
                .try_for_each(|label| label.fill(scope, filled))?;
            match &part.content {
                PartContent::Text(template) => template.fill(scope, filled)?,
                PartContent::File(path) => path.fill(scope, filled)?,
            }
        }
        Ok(())
    }

    /// Writes text that is equal for equal bodies. A file's own name is left out, unless
    /// `name_counts`, so that files with equal contents can share an answer.
    pub fn identity(
        &self,
        name_counts: bool,
        with: &mut Rendering,
        out: &mut Vec<u8>,
    ) -> Result<(), Failure> {
        out.push(self.layout as u8);
        for part in &self.parts {
            for label in [&part.name, &part.media_type, &part.filename] {
                push_bytes(out, text_of(label, with)?.unwrap_or_default().as_bytes());
            }
            if let PartContent::Text(template) = &part.content {
                push_bytes(out, &template.text(with)?);
            } else if let Some(checked) = take_file(with) {
                out.push(b'@');
                push_bytes(out, checked.identity.as_bytes());
                if name_counts {
                    push_bytes(out, checked.name.as_bytes());
                }
            }
        }
        Ok(())
    }

    pub fn build(&self, with: &mut Rendering) -> Result<BuiltUpload, Failure> {
        let mut built = BuiltUpload::default();
        if self.layout == Layout::Multipart {
            // The boundary is random, so that no file can hold it. A dry run shows a fixed one.
            built.boundary = Some(match with.secrecy {
                Secrecy::Revealed => format!("{:032x}", fastrand::u128(..)),
                _ => "BOUNDARY".into(),
            });
        }
        for part in &self.parts {
            let name = text_of(&part.name, with)?.unwrap_or_default();
            let media_type = text_of(&part.media_type, with)?;
            let mut filename = text_of(&part.filename, with)?;
            // As in curl, a field's type follows from `;filename=`, or else from the file's own name.
            let mut usual_type = filename.as_deref().and_then(type_of);
            let content = match &part.content {
                PartContent::Text(template) => Piece::Bytes(template.text(with)?),
                PartContent::File(_) => {
                    let checked = take_file(with).expect("the record has been filled in");
                    usual_type = usual_type
                        .or(type_of(&checked.name))
                        .or(Some("application/octet-stream"));
                    filename.get_or_insert(checked.name);
                    if checked.is_named_by_record {
                        built.named_by_record.push(checked.file.clone());
                    }
                    Piece::File {
                        file: checked.file,
                        is_base64: self.layout == Layout::Base64,
                    }
                }
            };
            if let Some(boundary) = &built.boundary {
                let head = field_head(
                    &name,
                    filename.as_deref(),
                    media_type.as_deref().or(usual_type),
                );
                let head = Piece::Bytes(format!("--{boundary}\r\n{head}\r\n\r\n").into());
                built
                    .pieces
                    .extend([head, content, Piece::Bytes("\r\n".into())]);
            } else {
                built.pieces.push(content);
                built.media_type = media_type;
                built.filename = filename;
            }
        }
        if let Some(boundary) = &built.boundary {
            built
                .pieces
                .push(Piece::Bytes(format!("--{boundary}--\r\n").into()));
        }
        Ok(built)
    }
}

impl UploadPart {
    /// Compiles a field of `-F`, or with no `name`, the value of `-T`.
    fn parse(
        name: Option<&str>,
        value: &str,
        options: &RequestOptions,
        vault: &mut Vault,
    ) -> Result<Self> {
        let mut compile =
            |text, position| Draft::parse(unquoted(text), vault)?.finish(position, vault);
        let mut media_type = None;
        let mut filename = None;
        let mut sections = sections(value).into_iter();
        let content = sections.next().unwrap_or_default();
        for section in sections {
            match section.trim_start().split_once('=') {
                Some(("type", text)) => {
                    // A line break would end the field's header early.
                    ensure!(!text.contains(['\r', '\n']), ";type= holds a line break");
                    media_type = Some(compile(text, Position::Header)?);
                }
                other => filename = Some(compile(other.unwrap_or_default().1, Position::Text)?),
            }
        }
        let compiled_name = name.map(|name| compile(name, Position::Text)).transpose()?;
        let content = match (name, content.strip_prefix('@')) {
            (Some(name), None) => {
                let draft = Draft::of_parameter(name, unquoted(content), vault)?;
                PartContent::Text(draft.finish(Position::Text, vault)?)
            }
            (Some(_), Some(path)) => PartContent::File(UploadPath::new(
                compile(path, Position::Text)?,
                options,
                vault,
            )?),
            (None, _) => {
                ensure!(content != "-", "stdin holds the records; name a file");
                PartContent::File(UploadPath::new(
                    compile(content, Position::Text)?,
                    options,
                    vault,
                )?)
            }
        };
        Ok(Self {
            name: compiled_name,
            media_type,
            filename,
            content,
        })
    }

    fn labels(&self) -> impl Iterator<Item = &Template> {
        [&self.name, &self.media_type, &self.filename]
            .into_iter()
            .flatten()
    }
}

impl PartContent {
    fn template(&self) -> &Template {
        match self {
            Self::Text(template) | Self::File(UploadPath { template, .. }) => template,
        }
    }
}

/// Splits a value before each `;type=` and `;filename=` that the user wrote. Any other `;` is text.
fn sections(value: &str) -> Vec<&str> {
    let mut sections = Vec::new();
    let mut start = 0;
    let mut rest = value;
    while let Some((_, after)) = split_outside_placeholders(rest, ';') {
        rest = after;
        if ["type=", "filename="]
            .iter()
            .any(|name| after.trim_start().starts_with(name))
        {
            let next = value.len() - after.len();
            sections.push(&value[start..next - 1]);
            start = next;
        }
    }
    sections.push(&value[start..]);
    sections
}

/// The text without the quotes that curl allows around it.
fn unquoted(text: &str) -> &str {
    let inside = text
        .strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'));
    inside.unwrap_or(text)
}

fn text_of(label: &Option<Template>, with: &mut Rendering) -> Result<Option<String>, Failure> {
    let text = label.as_ref().map(|label| label.text(with)).transpose()?;
    Ok(text.map(|text| String::from_utf8_lossy(&text).into()))
}

/// The next of the record's values, which [`UploadPath::fill`] wrote. `None` during the checks at start,
/// which have no record.
fn take_file(with: &mut Rendering) -> Option<CheckedFile> {
    serde_json::from_slice(with.values.take()?).ok()
}

fn type_of(filename: &str) -> Option<&'static str> {
    let (_, extension) = filename.rsplit_once('.')?;
    let known = TYPES
        .iter()
        .find(|(known, _)| known.eq_ignore_ascii_case(extension));
    known.map(|(_, media_type)| *media_type)
}

/// The headers of one field of a form.
fn field_head(name: &str, filename: Option<&str>, media_type: Option<&str>) -> String {
    // These are the escapes that browsers and curl use.
    let escaped = |text: &str| {
        text.replace('"', "%22")
            .replace('\r', "%0D")
            .replace('\n', "%0A")
    };
    let mut head = format!("Content-Disposition: form-data; name=\"{}\"", escaped(name));
    if let Some(filename) = filename {
        head += &format!("; filename=\"{}\"", escaped(filename));
    }
    if let Some(media_type) = media_type {
        head += &format!("\r\nContent-Type: {media_type}");
    }
    head
}

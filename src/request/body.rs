//! The kinds of body, and how each is escaped.

use anyhow::{Context, Result, bail, ensure};

use super::data::starts_like_json;
use super::options::RequestOptions;
use super::pairs::Pairs;
use super::upload::Upload;
use crate::capsule::json;
use crate::expr::{
    Draft, Expr, FillError, Position, Rendering, Scope, Side, Template, json_positions, push_bytes,
    split_outside_placeholders, xml_positions,
};
use crate::failure::Failure;
use crate::secret::Vault;

const JSON: &str = "application/json";
const NDJSON: &str = "application/x-ndjson";
const XML: &str = "application/xml";
const FORM: &str = "application/x-www-form-urlencoded";
const MULTIPART: &str = "multipart/form-data";
const TEXT: &str = "text/plain; charset=utf-8";

pub enum BodyTemplate {
    None,
    Key(Expr),
    Template(Template),
    Form(Pairs),
    Upload(Upload),
}

impl BodyTemplate {
    /// Compiles the body, and returns it with its default Content-Type, which is `None` if there is
    /// no body or the type depends on the record. `declared` is the Content-Type that the user
    /// gave.
    pub fn new(
        options: &RequestOptions,
        declared: Option<&str>,
        vault: &mut Vault,
    ) -> Result<(Self, Option<&'static str>)> {
        if let Some(upload) = Upload::of_flags(options, vault)? {
            let content_type = options.upload_file.is_none().then_some(MULTIPART);
            return Ok((Self::Upload(upload), content_type));
        }
        if let Some(path) = &options.body_key {
            return Ok((
                Self::Key(Expr::parse(path, Side::Record, vault).context("--body-key")?),
                None,
            ));
        }
        let written = match (&options.body, &options.json) {
            (Some(text), _) => Some(("--body", read(text, vault), None)),
            (_, Some(text)) => Some(("--json", read(text, vault), Some(JSON))),
            _ if options.data.is_empty() => None,
            _ => {
                let text = options.data.text(vault);
                // `--data` that starts like JSON is taken as JSON. If its values were escaped for a
                // form, they would arrive mangled.
                let is_json = text.as_deref().is_ok_and(starts_like_json);
                Some(("--data", text, (!is_json).then_some(FORM)))
            }
        };
        if let Some((flag, text, usual)) = written {
            let compiled = text
                .and_then(|text| template(&text, declared.or(usual), usual == Some(FORM), vault));
            let (template, guessed) = compiled.context(flag)?;
            let body = if template.placeholders().any(|used| used.reads_file()) {
                Self::Upload(Upload::of_template(template, options, vault).context(flag)?)
            } else {
                Self::Template(template)
            };
            return Ok((body, Some(usual.unwrap_or(guessed))));
        }
        for (name, value) in options
            .form
            .iter()
            .filter_map(|text| split_outside_placeholders(text, '='))
        {
            ensure!(
                !value.starts_with('@'),
                "--form {name}: this form is URL-encoded, and holds no files; curl's --form is -F here. For a leading @, write ${{(\"@\")}}"
            );
        }
        let form = Pairs::new("--form", &options.form, Position::Form, vault)?;
        Ok(if form.is_empty() {
            (Self::None, None)
        } else {
            (Self::Form(form), Some(FORM))
        })
    }

    pub fn templates(&self) -> Vec<&Template> {
        match self {
            Self::Template(template) => vec![template],
            Self::Form(pairs) => pairs.templates().collect(),
            Self::Upload(upload) => upload.templates().collect(),
            Self::None | Self::Key(_) => Vec::new(),
        }
    }

    pub fn describe(&self) -> String {
        match self {
            Self::None => String::new(),
            Self::Key(path) => format!("key {path}"),
            Self::Template(template) => format!("template {}", template.describe()),
            Self::Form(pairs) => format!("form {}", pairs.describe()),
            Self::Upload(upload) => format!("upload {}", upload.describe()),
        }
    }

    /// Adds the record's values for the body to `filled`. `--body-key` adds two values, which
    /// [`Self::write`] reads back: a byte that says whether the body is JSON, and then the body.
    #[inline]
    pub fn fill(&self, scope: &Scope, filled: &mut Vec<u8>) -> Result<(), FillError<'_>> {
        let path = match self {
            Self::None => return Ok(()),
            Self::Key(path) => path,
            Self::Template(template) => return template.fill(scope, filled),
            Self::Form(pairs) => return pairs.fill(scope, filled),
            Self::Upload(upload) => return upload.fill(scope, filled),
        };
        let data = &scope.capsule.data;
        if path.is_record() {
            push_bytes(filled, &[data.is_json().into()]);
            push_bytes(filled, data.text());
            return Ok(());
        }
        let found = path
            .get(scope.capsule)?
            .filter(|found| scope.sends_null || **found != *json::NULL);
        let found = found.ok_or(FillError::Missing(path.as_str()))?;
        let is_json = !found.starts_with(b"\"");
        push_bytes(filled, &[is_json.into()]);
        push_bytes(filled, json::text_in_record(&found)?.as_bytes());
        Ok(())
    }

    /// Writes the body to `out`, unless it is an upload. Returns the Content-Type only if it depends on the record.
    pub fn write(
        &self,
        with: &mut Rendering,
        out: &mut Vec<u8>,
    ) -> Result<Option<&'static str>, Failure> {
        match self {
            Self::None | Self::Upload(_) => {}
            Self::Template(template) => template.write(with, out)?,
            Self::Form(pairs) => pairs.write(b"", with, out)?,
            Self::Key(_) => {
                let is_json = with.values.take() == Some(&[1]);
                out.extend_from_slice(with.values.take().unwrap_or_default());
                return Ok(Some(if is_json { JSON } else { TEXT }));
            }
        }
        Ok(None)
    }
}

/// Returns the text of the file if `text` has the form `@FILE`, and otherwise `text` itself.
fn read(text: &str, vault: &mut Vault) -> Result<String> {
    text.strip_prefix('@')
        .map_or_else(|| Ok(text.into()), |path| vault.read_file(path))
}

/// Compiles a body so that its values are escaped for the `declared` Content-Type. Without a
/// declared type, the type is guessed from the body's first character. Also returns that guess.
fn template(
    text: &str,
    declared: Option<&str>,
    is_data: bool,
    vault: &mut Vault,
) -> Result<(Template, &'static str)> {
    let mut draft = Draft::parse(text, vault)?;
    if draft.is_ndjson() {
        return Ok((draft.finish(Position::Text, vault)?, NDJSON));
    }
    let skeleton = draft.skeleton().trim();
    let guessed = match skeleton.as_bytes() {
        // The skeleton is the template's text with a NUL for each placeholder, so a lone NUL means
        // that the whole body is one placeholder.
        [b'{' | b'[', ..] | [0] => JSON,
        [b'<', ..] => XML,
        _ => TEXT,
    };
    let declared = declared.unwrap_or(guessed).to_ascii_lowercase();
    let essence = declared.split(';').next().unwrap_or_default().trim();
    if essence.contains("json") {
        draft.find_credential_members();
    } else if is_data && essence == FORM {
        draft.conceal_query(0, vault);
    }
    let template = if essence.ends_with("/json") || essence.ends_with("+json") {
        json_template(draft, vault)?
    } else if essence.contains("json") {
        // A type such as JSON Lines is escaped as JSON, but cannot be validated as one document.
        let positions = json_positions(&draft)?;
        draft.finish_at(&positions, vault)?
    } else if essence.ends_with("xml") {
        let positions = xml_positions(&draft);
        draft.finish_at(&positions, vault)?
    } else {
        draft.finish(
            if essence == FORM {
                Position::Form
            } else {
                Position::Text
            },
            vault,
        )?
    };
    Ok((template, guessed))
}

/// Compiles a template for JSON, and checks with sample values that it gives valid JSON. Real
/// values are escaped for their positions, so they cannot make the JSON invalid.
pub fn json_template(draft: Draft, vault: &Vault) -> Result<Template> {
    let positions = json_positions(&draft)?;
    let template = draft.finish_at(&positions, vault)?;
    let sample = template.sample()?;
    if let Err(error) = json::validate(&sample) {
        bail!(
            "invalid JSON, with a sample for each placeholder, at {}",
            error.describe(&sample)
        );
    }
    Ok(template)
}

//! A step's request: its templates, and how a record's values become what is sent.

mod aws;
mod body;
mod credentials;
mod data;
mod headers;
mod options;
mod pairs;
mod upload;
mod upload_path;
mod url;

use std::time::Instant;

use ::url::Url;
use anyhow::{Context, Result, anyhow, bail};
use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue, Method};

pub use self::body::json_template;
pub use self::options::{AuthOptions, RequestOptions};
pub use self::upload::Upload;
pub use self::url::{origin_of, take_login};

use self::body::BodyTemplate;
use self::credentials::Logins;
use self::headers::Headers;
use self::upload_path::CheckedFile;
use self::url::UrlTemplate;
use crate::client::{Credentials, Payload};
use crate::expr::{
    Expr, FillError, LateValues, Placeholder, Rendering, Scope, Secrecy, Template, Values,
};
use crate::failure::{Failure, Kind};
use crate::header;
use crate::secret::{MASK, Renewables, Role, Secret, Secrets, Vault};

/// The most bytes of a URL that a message shows.
const LONGEST_SHOWN: usize = 300;

/// The templates of a request. [`Self::fill`] stores a record's values in one list, and the other
/// methods read them back in sequence, so all must visit the templates in the order of these
/// fields.
pub struct RequestTemplate {
    pub method: Method,
    url: UrlTemplate,
    headers: Headers,
    body: BodyTemplate,
    pub logins: Logins,
    /// The secrets to read again when the service refuses a request.
    pub renewables: Renewables,
    /// The URL ends in a slash, so the name of `-T`'s file is added to it, as in curl.
    appends_filename: bool,
    all_secrets: &'static Secrets,
}

/// One hop (a single HTTP request), ready to be sent.
#[derive(Clone)]
pub struct Request {
    pub method: Method,
    pub url: Url,
    /// The URL with its secrets masked.
    pub shown: String,
    pub headers: HeaderMap,
    pub body: Option<Payload>,
    pub credentials: Option<Credentials>,
    /// When the request's secrets were read, which tells whether they have been renewed since. It
    /// is `None` if the request holds no secret that can be renewed.
    pub secrets_read_at: Option<Instant>,
}

impl Request {
    pub fn describe(&self) -> Box<str> {
        describe_request(&self.method, &self.shown)
    }

    /// The masked value of the Authorization header that the client will add, if it adds one.
    pub fn shown_authorization(&self) -> Option<String> {
        let credentials = self.credentials.as_ref()?;
        Some(format!("{} {MASK}", credentials::scheme_of(credentials)))
    }
}

/// Names a request in a message, by its method and URL. The caller must have masked the secrets in
/// `url`.
pub fn describe_request(method: &Method, url: &str) -> Box<str> {
    let (kept, rest) = url.split_at(url.floor_char_boundary(LONGEST_SHOWN));
    format!(
        "{method} {kept}{}",
        if rest.is_empty() { "" } else { "..." }
    )
    .into()
}

impl RequestTemplate {
    pub fn new(
        url: &str,
        options: &RequestOptions,
        auth: &AuthOptions,
        vault: &mut Vault,
    ) -> Result<Self> {
        let token_url = auth.oauth2_token_url.as_deref();
        let token_url = token_url.map(|token_url| self::url::token_url(token_url, url, options));
        let appends_filename =
            options.upload_file.is_some() && url.ends_with('/') && !url.contains('?');
        let url = UrlTemplate::new(url, options, vault)?;
        let mut headers = Headers::new(options, vault)?;
        let (body, content_type) =
            BodyTemplate::new(options, headers.content_type().as_deref(), vault)?;
        if let Some(content_type) = content_type {
            headers.add_default(CONTENT_TYPE, content_type);
        }
        if options.json.is_some() {
            headers.add_default(ACCEPT, "application/json");
        }
        let method = match &options.method {
            Some(name) => Method::from_bytes(name.to_ascii_uppercase().as_bytes())
                .map_err(|_| anyhow!("--method: `{name}` is not a method"))?,
            None if matches!(body, BodyTemplate::None) => Method::GET,
            None if options.upload_file.is_some() => Method::PUT,
            None => Method::POST,
        };
        let mut template = Self {
            method,
            url,
            headers,
            body,
            logins: Logins::new(auth, token_url.transpose()?.as_deref(), vault)?,
            renewables: Renewables::default(),
            appends_filename,
            all_secrets: vault.secrets,
        };
        if let Some(used) = template.placeholders().find(|used| used.reads_file()) {
            bail!("{used} works only in --body or --json");
        }
        let sent = template.templates().flat_map(Template::secrets);
        template.renewables = sent
            .chain(template.logins.signing_keys())
            .filter_map(Secret::renewable)
            .collect();
        // Building the URL once with no values reports an invalid URL before any input is read.
        template.url_for(&Values::default()).context("URL")?;
        Ok(template)
    }

    /// The headers that the user gave with no value, which are not sent.
    pub fn removed_headers(&self) -> impl Iterator<Item = &HeaderName> {
        self.headers.removed()
    }

    pub fn record_chooses_host(&self) -> bool {
        self.url.record_chooses_host
    }

    fn templates(&self) -> impl Iterator<Item = &Template> {
        self.url
            .templates()
            .chain(self.headers.templates())
            .chain(self.body.templates())
            .chain(self.logins.templates())
    }

    pub fn placeholders(&self) -> impl Iterator<Item = &Placeholder> {
        self.templates().flat_map(Template::placeholders)
    }

    /// Whether every record makes the same request.
    pub fn is_constant(&self) -> bool {
        self.placeholders().next().is_none() && self.body_key().is_none()
    }

    pub fn url_placeholders(&self) -> impl Iterator<Item = &Placeholder> {
        self.url.templates().flat_map(Template::placeholders)
    }

    pub fn uploads(&self) -> bool {
        matches!(self.body, BodyTemplate::Upload(_))
    }

    /// How many bytes a record's values put into the request, with the files that they name.
    pub fn size_of(&self, values: &Values) -> u64 {
        let mut reader = values.reader();
        let mut size = 0_u64;
        while let Some(value) = reader.take() {
            size = size.saturating_add(value.len() as u64);
            if self.uploads()
                && let Ok(checked) = serde_json::from_slice::<CheckedFile>(value)
            {
                size = size.saturating_add(checked.file.length);
            }
        }
        size
    }

    pub fn body_key(&self) -> Option<&Expr> {
        match &self.body {
            BodyTemplate::Key(path) => Some(path),
            _ => None,
        }
    }

    pub fn secrets(&self) -> impl Iterator<Item = &Secret> {
        self.templates()
            .flat_map(Template::secrets)
            .chain(&self.logins.unwritten)
    }

    /// The values of the secrets that have this role.
    pub fn secrets_of(&self, role: Role) -> impl Iterator<Item = &str> {
        self.secrets()
            .filter(move |secret| secret.role == role)
            .map(Secret::expose)
    }

    pub fn body_holds_secret(&self) -> bool {
        self.body
            .templates()
            .iter()
            .any(|template| template.secrets().next().is_some())
    }

    /// Describes the parts that are the same in all the step's requests, with the secrets masked.
    pub fn constant_part(&self) -> String {
        format!(
            "{}\n{}\n{}",
            self.method,
            self.headers.constant_part(),
            self.logins.scheme_name()
        )
    }

    /// Describes all the templates as they were written, with the secrets masked.
    pub fn describe(&self) -> String {
        let parts = [
            self.constant_part(),
            self.url.describe(),
            self.headers.describe(),
            self.body.describe(),
        ];
        parts.join("\n")
    }

    /// Adds the record's values to `filled`.
    #[inline]
    pub fn fill(&self, scope: &Scope, filled: &mut Vec<u8>) -> Result<(), FillError<'_>> {
        self.url.fill(scope, filled)?;
        for template in self.headers.varying() {
            template.fill(scope, filled)?;
        }
        self.body.fill(scope, filled)?;
        self.logins
            .templates()
            .try_for_each(|template| template.fill(scope, filled))
    }

    /// Writes the text that is hashed into the request's key, by which an answer is found again.
    /// Two requests are equal if they agree in this text, in [`Self::constant_part`] and in their
    /// secrets.
    pub fn identity(
        &self,
        values: &Values,
        batch: &[Bytes],
        secrecy: Secrecy,
        out: &mut Vec<u8>,
    ) -> Result<(), Failure> {
        let late = LateValues {
            batch,
            is_key: true,
            ..LateValues::default()
        };
        let with = &mut Rendering::new(values, late, secrecy);
        self.url.write(with, out)?;
        self.headers.identity(with, out)?;
        out.push(b'\n');
        let start = out.len();
        let content_type = self.body.write(with, out)?;
        if let BodyTemplate::Upload(upload) = &self.body {
            upload.identity(self.appends_filename, with, out)?;
        }
        if !matches!(self.body, BodyTemplate::None) {
            let length = out.len() - start;
            out.extend_from_slice(content_type.unwrap_or_default().as_bytes());
            // A body can hold any bytes. Its length keeps it apart from the text around it, so that
            // two different requests cannot give the same text.
            out.extend_from_slice(&(length as u64).to_le_bytes());
        }
        for template in self.logins.templates() {
            out.push(b'\n');
            template.write(with, out)?;
        }
        Ok(())
    }

    pub fn url_for(&self, values: &Values) -> Result<Url, Failure> {
        let with = &mut Rendering::new(values, LateValues::default(), Secrecy::Revealed);
        Ok(self.url.build(with)?.0)
    }

    /// The JSON that `--dry-run` prints for `request`, which must have been built with its secrets
    /// masked.
    pub fn preview(&self, request: &Request) -> serde_json::Value {
        let mut headers = serde_json::Map::new();
        for name in request.headers.keys() {
            let value = header::joined(&request.headers, name);
            headers.insert(self.headers.spelling(name).to_owned(), value.into());
        }
        if let Some(shown) = request.shown_authorization() {
            headers.insert("Authorization".into(), shown.into());
        }
        serde_json::json!({
            "method": request.method.as_str(),
            "url": request.shown,
            "headers": headers,
            "body": request.body.as_ref().map(Payload::preview),
        })
    }

    pub fn build(&self, with: &mut Rendering) -> Result<Request, Failure> {
        let secrets_read_at = (!self.renewables.is_empty()).then(Instant::now);
        let (mut url, mut shown) = self.url.build(with)?;
        let mut headers = self.headers.build(with)?;
        let mut body = Vec::new();
        if let Some(content_type) = self.body.write(with, &mut body)?
            && !self.removed_headers().any(|name| name == CONTENT_TYPE)
        {
            headers
                .entry(CONTENT_TYPE)
                .or_insert(HeaderValue::from_static(content_type));
        }
        let body = match &self.body {
            BodyTemplate::None => None,
            BodyTemplate::Upload(upload) => {
                let (payload, filename) = self.build_upload(upload, with, &mut headers)?;
                if self.appends_filename
                    && let Ok(mut segments) = url.path_segments_mut()
                {
                    segments.pop_if_empty().push(&filename);
                    shown.insert_str(shown.find('?').unwrap_or(shown.len()), &filename);
                }
                Some(payload)
            }
            _ => Some(Payload::Bytes(body.into())),
        };
        let in_url = take_login(&mut url);
        let mut credentials = self.logins.build(with, in_url, &url)?;
        // An Authorization header that the user wrote overrules the options for credentials.
        if headers.contains_key(AUTHORIZATION) {
            credentials = None;
        }
        Ok(Request {
            method: self.method.clone(),
            credentials,
            url,
            shown,
            secrets_read_at,
            headers,
            body,
        })
    }

    /// Returns the body and the name of `-T`'s file, and completes the Content-Type in `headers`.
    fn build_upload(
        &self,
        upload: &Upload,
        with: &mut Rendering,
        headers: &mut HeaderMap,
    ) -> Result<(Payload, String), Failure> {
        /// A file that a record names is refused if it holds a secret. A secret shorter than this
        /// that is no credential is not sought, since a large file could hold it by chance.
        const SHORTEST_SOUGHT: usize = 12;
        let built = upload.build(with)?;
        let referenced = self.secrets_of(Role::Referenced);
        let referenced =
            Vec::from_iter(referenced.filter(|secret| secret.len() >= SHORTEST_SOUGHT));
        for file in &built.named_by_record {
            upload_path::refuse_secrets(file, self.all_secrets, &referenced)?;
        }
        let content_type = match (headers.get(CONTENT_TYPE), built.boundary) {
            (Some(given), Some(boundary)) => {
                Some([given.as_bytes(), b"; boundary=", boundary.as_bytes()].concat())
            }
            (Some(_), None) => None,
            (None, _) => built.media_type.map(Vec::from),
        };
        if let Some(text) = content_type {
            let invalid = |_| Failure::new(Kind::Template, ";type= holds a control character");
            headers.insert(CONTENT_TYPE, text.try_into().map_err(invalid)?);
        }
        Ok((
            Payload::Pieces(built.pieces.into()),
            built.filename.unwrap_or_default(),
        ))
    }
}

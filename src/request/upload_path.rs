//! The path of a file to upload: which files a record may name, and what is noted of one.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::options::RequestOptions;
use crate::client::DiskFile;
use crate::coroutine::run_blocking;
use crate::expr::{FillError, Scope, Source, Template, push_bytes};
use crate::failure::{Failure, Kind};
use crate::secret::{Secrets, Vault};

pub struct UploadPath {
    pub template: Template,
    /// The folder that the file must be in. `None` if the user wrote the whole path.
    folder: Option<PathBuf>,
    /// The request is a lookup, whose answer may be reused, so the file's content decides whether it
    /// equals another.
    is_hashed: bool,
    secrets: &'static Secrets,
}

/// A file that has passed the checks. It is stored as JSON among the values that a record fills
/// into the request's templates.
#[derive(Serialize, Deserialize)]
pub struct CheckedFile {
    pub file: DiskFile,
    /// The last part of the path as it was given, before links were resolved.
    pub name: String,
    /// Text that is equal for files which make equal requests.
    pub identity: String,
    pub is_named_by_record: bool,
}

impl UploadPath {
    pub fn new(template: Template, options: &RequestOptions, vault: &Vault) -> Result<Self> {
        ensure!(!template.is_empty(), "the file's path is empty");
        ensure!(
            template.secrets().next().is_none(),
            "a secret cannot be part of a file's path"
        );
        let mut is_named_by_record = false;
        for used in template.placeholders() {
            ensure!(
                !used.source.is_late() && !used.source.counts_pages(),
                "{used} cannot be part of a file's path"
            );
            is_named_by_record |=
                !matches!(&used.source, Source::Expr(expr) if expr.places().is_empty());
        }
        let folder = is_named_by_record.then(|| folder(&template, options));
        Ok(Self {
            folder: folder.transpose()?,
            template,
            is_hashed: options.lookup
                || options
                    .method
                    .as_ref()
                    .is_some_and(|name| name.eq_ignore_ascii_case("GET")),
            secrets: vault.secrets,
        })
    }

    /// Checks the record's file, and appends it to `filled` as one value.
    pub fn fill(&self, scope: &Scope, filled: &mut Vec<u8>) -> Result<(), FillError<'_>> {
        let path = self.template.render(scope)?;
        let path = String::from_utf8_lossy(&path);
        if path.is_empty() {
            let first = self.template.placeholders().next();
            return Err(FillError::Missing(
                first.map_or(Source::DATA, |used| used.name()),
            ));
        }
        let checked = self.check(Path::new(&*path));
        let json = checked.and_then(|checked| Ok(serde_json::to_vec(&checked)?));
        push_bytes(filled, &json.map_err(|error| refusal(&path, &error))?);
        Ok(())
    }

    #[expect(
        clippy::disallowed_methods,
        reason = "only plain threads run operations"
    )]
    fn check(&self, path: &Path) -> Result<CheckedFile> {
        let real = path.canonicalize()?;
        if let Some(folder) = &self.folder {
            let Ok(inside) = real.strip_prefix(folder.canonicalize()?) else {
                bail!("it is outside {} (--upload-dir)", folder.display());
            };
            let is_hidden = inside
                .iter()
                .any(|name| name.as_encoded_bytes().starts_with(b"."));
            ensure!(!is_hidden, "it is hidden, or in a hidden folder");
            let is_setting = self
                .secrets
                .files
                .get()
                .is_some_and(|files| files.contains(&real));
            ensure!(!is_setting, "it holds secrets or settings of this run");
        }
        let metadata = real.metadata()?;
        ensure!(metadata.is_file(), "it is not a regular file");
        rustix::fs::access(&real, rustix::fs::Access::READ_OK)?;
        let file = DiskFile::new(real, &metadata);
        let identity = if self.is_hashed {
            let mut hasher = blake3::Hasher::new();
            hasher
                .update_reader(file.reader(false))?
                .finalize()
                .to_string()
        } else {
            let (seconds, nanoseconds) = file.modified;
            format!("{} {seconds} {nanoseconds} {}", file.length, path.display())
        };
        Ok(CheckedFile {
            file,
            name: path
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .into(),
            identity,
            is_named_by_record: self.folder.is_some(),
        })
    }
}

/// `--upload-dir`, or else the folder that the template starts with, or else the working directory.
fn folder(template: &Template, options: &RequestOptions) -> Result<PathBuf> {
    if let Some(given) = &options.upload_dir {
        ensure!(
            given.is_dir(),
            "--upload-dir: {} is not a folder",
            given.display()
        );
        return Ok(given.clone());
    }
    let start = template.fixed_start();
    let written = start.rfind('/').map(|slash| &start[..=slash]);
    let is_root = |folder: &Path| {
        folder
            .canonicalize()
            .is_ok_and(|real| real.parent().is_none())
    };
    let mut folders = written.into_iter().chain(["./"]).map(PathBuf::from);
    let folder = folders.find(|folder| !is_root(folder));
    folder.context(
        "the working directory is /, where a record could name any file; give --upload-dir",
    )
}

/// Fails if the file has a credential in it, or one of the `other` secrets. This reads the whole file,
/// so it is left until the request is about to be sent.
pub fn refuse_secrets(file: &DiskFile, secrets: &Secrets, other: &[&str]) -> Result<(), Failure> {
    if other.is_empty() && !secrets.has_any_credential() {
        return Ok(());
    }
    let search = || {
        if secrets.has_credential_in(file.reader(false), other)? {
            return Err(io::Error::other("it holds a secret of this run"));
        }
        Ok(())
    };
    run_blocking(search).map_err(|error| refusal(&file.path.to_string_lossy(), &error.into()))
}

fn refusal(path: &str, error: &anyhow::Error) -> Failure {
    Failure::new(Kind::Template, format!("cannot upload {path:?}: {error}"))
}

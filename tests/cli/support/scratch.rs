//! A temporary directory in which the binary runs.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Command, enrich};

/// Removed when its last clone is dropped.
#[derive(Clone)]
pub struct Scratch(Arc<tempfile::TempDir>);

impl Scratch {
    pub fn new() -> Self {
        Self(Arc::new(tempfile::tempdir().unwrap()))
    }

    /// The binary, to be run in this directory.
    pub fn enrich(&self, args: &[&str]) -> Command {
        enrich(args).in_dir(self)
    }

    pub fn root(&self) -> &Path {
        self.0.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    #[track_caller]
    pub fn bytes(&self, name: &str) -> Vec<u8> {
        match fs::read(self.path(name)) {
            Ok(bytes) => bytes,
            Err(error) => panic!("{name}: {error}; the files are {:?}", self.files()),
        }
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        String::from_utf8(self.bytes(name)).expect("the file is UTF-8")
    }

    /// The records of a file of failed records, without the `_enrich` member that ends some of them.
    pub fn read_without_enrich(&self, name: &str) -> String {
        let without = |line: &str| match line.split_once(",\"_enrich\":") {
            Some((members, _)) => format!("{members}}}\n"),
            None => format!("{line}\n"),
        };
        self.read(name).lines().map(without).collect()
    }

    pub fn exists(&self, name: &str) -> bool {
        self.path(name).exists()
    }

    /// Every file at any depth, by its relative path, sorted.
    pub fn files(&self) -> Vec<String> {
        let mut files = Vec::new();
        let mut directories = vec![self.root().to_owned()];
        while let Some(directory) = directories.pop() {
            for entry in fs::read_dir(directory).unwrap() {
                let path = entry.unwrap().path();
                if path.is_dir() {
                    directories.push(path);
                } else {
                    files.push(
                        path.strip_prefix(self.root())
                            .unwrap()
                            .to_string_lossy()
                            .into_owned(),
                    );
                }
            }
        }
        files.sort();
        files
    }
}

//! The outputs of a finished job that `--resume` does again. Each is written beside the old output,
//! and takes its place once the job has finished again.

#![expect(
    clippy::disallowed_methods,
    reason = "only plain threads run this file"
)]

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::checkpoint::sync_directory_of;
use super::run_files::{RunFiles, is_special};

/// Where the new output is written. A device or a pipe has nothing to keep, and is written directly.
pub fn path_beside(output: &Path) -> PathBuf {
    if is_special(output) {
        return output.to_owned();
    }
    real_path(output).with_added_extension("enrich-new")
}

/// Creates the new output if it is missing, with the old one's permissions. Returns its path.
pub fn create(output: &Path) -> Result<PathBuf> {
    let new = path_beside(output);
    if let Ok(old) = fs::metadata(output)
        && !new.exists()
    {
        fs::File::create(&new)
            .and_then(|file| file.set_permissions(old.permissions()))
            .with_context(|| format!("cannot write {}", new.display()))?;
    }
    Ok(new)
}

/// Puts the new outputs in the places of the old ones. With `keeps_main`, the new main output is
/// removed instead.
pub fn install_all(files: &RunFiles, keeps_main: bool) -> Result<()> {
    for output in files.side.iter().chain(&files.main) {
        if is_special(output) {
            continue;
        }
        let (old, new) = (real_path(output), path_beside(output));
        let done = if keeps_main && files.main.as_ref() == Some(output) {
            fs::remove_file(new)
        } else {
            fs::rename(new, &old)
        };
        done.with_context(|| format!("cannot replace {}", output.display()))?;
        sync_directory_of(&old);
    }
    Ok(())
}

/// If the output is a symbolic link, the file that it names is replaced, and the link stays.
fn real_path(output: &Path) -> PathBuf {
    if output.is_symlink() {
        return fs::canonicalize(output).unwrap_or(output.to_owned());
    }
    output.to_owned()
}

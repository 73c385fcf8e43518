//! Advice for users who paste a curl command from an API's docs, with options that enrich lacks.

use anyhow::{Result, bail};
use clap::error::{ContextKind, ErrorKind};

/// Refuses curl's switches `-s` and `-k`. In enrich both options take a path, so they would
/// silently take the rest of `-sSL`, or the URL after them, as that path.
pub fn refuse_switches(
    set_key: Option<&str>,
    key: Option<&str>,
    arguments: &[String],
) -> Result<()> {
    for (flag, value) in [("-s", set_key), ("-k", key)] {
        let Some(value) = value else { continue };
        let joined = format!("{flag}{value}");
        let is_cluster = !value.is_empty()
            && value.chars().all(|letter| "sSLfk".contains(letter))
            && arguments.contains(&joined);
        if is_cluster || value.starts_with("http://") || value.starts_with("https://") {
            let written = if is_cluster { &joined } else { flag };
            bail!(
                "{written} is curl's; leave it out, since {}. Here {flag} takes a path, as in {flag} .name",
                if flag == "-s" {
                    NOT_NEEDED
                } else {
                    "--insecure is the same"
                }
            );
        }
    }
    Ok(())
}

const NOT_NEEDED: &str = "enrich is silent when all goes well, follows redirects, decompresses, and fails on an error status";

/// Returns advice if `error` is about an unknown option that curl has.
pub fn hint(error: &clap::Error) -> Option<String> {
    if error.kind() != ErrorKind::UnknownArgument {
        return None;
    }
    let option = error.get(ContextKind::InvalidArg)?.to_string();
    let advice = match option.as_str() {
        "-S" | "-L" | "-f" | "-g" | "--silent" | "--show-error" | "--location" | "--fail"
        | "--fail-with-body" | "--compressed" | "--globoff" => {
            format!("leave it out, since {NOT_NEEDED}")
        }
        "-G" | "--get" => "give each parameter as --query NAME=VALUE".into(),
        "-i" | "--include" => {
            "@status and @header.NAME can be set, as in --set code=@status".into()
        }
        _ => return None,
    };
    Some(format!("{option} is curl's; {advice}"))
}

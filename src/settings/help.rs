//! Which options the help shows first. `-h` is one screen with those that most jobs need, and
//! `--help` puts the rare ones last.

use clap::Command;

pub const EXAMPLES: &str = r#"Examples:
  enrich 'https://ipinfo.io/${.ip}/json' --match '^(?<ip>\S+)' --set-key geo access.log.gz
  enrich 'https://ipinfo.io/${.ip}/json' --merge '{country, city}' visits.csv -o located.csv
  enrich -n 'https://api.example.com/orders' --query 'page=${@page}' --split .data -o orders.jsonl

Put templates in single quotes. ${.a.b} is a field, a column or any jq; ${data} is the whole line;
${SECRETS_ENV:NAME} is a secret from the environment."#;

/// The sections of the short help. Each has a heading, and the long names of its options with a
/// short text for each.
const COMMON: [(&str, &[(&str, &str)]); 4] = [
    (
        "The answer",
        &[
            ("set-key", "Set the whole answer here"),
            ("set", "Set a part of it, as in country=.country"),
            ("merge", "Set each member of an object"),
            ("split", "Make each element of an array a record"),
            (
                "next",
                "Follow pages by @link, a URL, or a cursor for ${@cursor}",
            ),
            ("miss", "Take these as \"nothing known\", such as 404"),
        ],
    ),
    (
        "The records",
        &[
            ("match", "Name the fields of text lines"),
            ("when", "Ask only if this holds, as in '.status >= 400'"),
            ("null-input", "Read nothing, and ask once"),
            ("output", "Write here instead of stdout"),
            ("failed", "Write failed records here instead"),
        ],
    ),
    (
        "The request",
        &[
            (
                "header",
                "Send this, as in 'X-Key: ${SECRETS_ENV:KEY}'; or --bearer",
            ),
            ("query", "Add a parameter to the URL"),
            (
                "json",
                "POST this JSON, or -X PUT it; add --lookup if it only reads",
            ),
            ("rate", "The most requests: 10/s, 45/m, 5000/d"),
            ("jobs", "Requests in flight, or auto [default: 16]"),
        ],
    ),
    (
        "A long job",
        &[
            ("config", "Run the job in this YAML file"),
            (
                "dry-run",
                "Print the requests and send nothing; --estimate counts them",
            ),
            ("limit", "Take only the first N records"),
            ("cache", "Keep answers between runs, with --cache-ttl 7d"),
            ("resume", "Go on where the same command stopped; needs -o"),
            (
                "since",
                "Add only items past the last run's ${@since} in this field",
            ),
            (
                "changed-only",
                "Write only what has changed, in place of the last output",
            ),
            (
                "once",
                "Send only for the first record with each value, as in .ip",
            ),
        ],
    ),
];

/// The ids of the options that few jobs need: other spellings, limits that seldom bind, and cures
/// for unusual services. Related options stand together.
const RARE: [&[&str]; 8] = [
    &["url", "argjson", "max_record"],
    &["quoting", "names", "skip_lines"],
    &["response", "max_response", "error_key"],
    &[
        "user_agent",
        "body_key",
        "data",
        "data-raw",
        "data-binary",
        "upload_dir",
        "base_url",
    ],
    &["retry_on", "connect_timeout", "read_timeout", "batch_wait"],
    &["auth", "netrc", "oauth2_param"],
    &[
        "cert_key",
        "allow_host",
        "max_redirects",
        "redirect_cookies",
    ],
    &["cache_scope", "cache_memory", "cache_size", "unordered"],
];

pub fn with_rare_options_last(mut command: Command) -> Command {
    // Clap moves an option that it changes to the end, and orders headings by their first options.
    for (order, id) in RARE.concat().into_iter().enumerate() {
        command = command.mut_arg(id, |arg| {
            arg.help_heading("Rarely needed").display_order(order)
        });
    }
    command
}

pub fn short_help(command: &Command) -> String {
    let about = command
        .get_about()
        .map(ToString::to_string)
        .unwrap_or_default();
    let mut text = format!("{about}\n\nUsage: enrich [OPTIONS] URL [FILE]...\n\n{EXAMPLES}\n");
    for (heading, options) in COMMON {
        text += &format!("\n{heading}:\n");
        for (name, help) in options {
            let option = command
                .get_arguments()
                .find(|option| option.get_long() == Some(name))
                .expect("the option is declared");
            let short = option
                .get_short()
                .map(|short| format!("-{short},"))
                .unwrap_or_default();
            let value = match option.get_value_names() {
                Some(names) if option.get_action().takes_values() => names[0].as_str(),
                _ => "",
            };
            text += &format!("  {short:3} {:26} {help}\n", format!("--{name} {value}"));
        }
    }
    text + "\n`enrich --help` lists every option.\n"
}

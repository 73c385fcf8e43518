//! The options that say what a request is made of. Each serves as a flag and as a member of a job
//! file.

use std::path::PathBuf;

use clap::{Args, ValueEnum};

use super::data::DataOptions;

#[derive(Args, Default)]
#[command(next_help_heading = "The request")]
pub struct RequestOptions {
    /// The method [default: GET, or POST with a body, or PUT with -T]
    #[arg(short = 'X', long, visible_alias = "request")]
    pub method: Option<String>,
    /// Send this header (repeatable)
    #[arg(short = 'H', long, value_name = "NAME: TEMPLATE")]
    pub header: Vec<String>,
    /// The User-Agent header [default: enrich/VERSION]
    #[arg(short = 'A', long, value_name = "TEMPLATE")]
    pub user_agent: Option<String>,
    /// Append a parameter to the URL's query (repeatable)
    #[arg(long, value_name = "NAME=TEMPLATE")]
    pub query: Vec<String>,
    /// Send this body; @FILE reads the template from a file
    #[arg(long, value_name = "TEMPLATE", conflicts_with_all = ["body_key", "form"])]
    pub body: Option<String>,
    /// Send the value at this path as the body; @this is the record
    #[arg(long, value_name = "PATH", conflicts_with = "form")]
    pub body_key: Option<String>,
    /// Send a URL-encoded form with this field (repeatable)
    #[arg(long, value_name = "NAME=TEMPLATE", alias = "data-urlencode")]
    pub form: Vec<String>,

    #[command(flatten)]
    pub data: DataOptions,

    /// Send this JSON, and accept JSON, as in curl
    #[arg(long, value_name = "TEMPLATE", conflicts_with_all = ["body", "body_key", "form"])]
    pub json: Option<String>,
    /// Send a multipart form with this field; NAME=@TEMPLATE names a file, as in curl (repeatable)
    ///
    /// ;type=TYPE and ;filename=NAME may follow the value.
    #[arg(short = 'F', long, value_name = "NAME=TEMPLATE", conflicts_with_all = ["body", "body_key", "form", "json"])]
    pub multipart: Vec<String>,
    /// PUT the file at this path, as in curl
    #[arg(short = 'T', long, value_name = "TEMPLATE", conflicts_with_all = ["body", "body_key", "form", "json", "multipart"])]
    pub upload_file: Option<String>,
    /// Let records name only the files under this folder [default: the one that the template starts with, or else .]
    #[arg(long, value_name = "DIR")]
    pub upload_dir: Option<PathBuf>,
    /// Replace the URL's scheme, host and port, and prefix its path
    #[arg(long, value_name = "URL")]
    pub base_url: Option<String>,
    /// The request only reads, so it may be retried, reused and sent in parallel like a GET
    #[arg(long)]
    pub lookup: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Credentials")]
pub struct AuthOptions {
    /// Log in with this; DOMAIN\user for NTLM
    #[arg(short, long, value_name = "USER:PASSWORD", conflicts_with_all = ["bearer", "oauth2_token_url"])]
    pub user: Option<String>,
    /// How to log in [default: basic]
    #[arg(long, value_enum, value_name = "SCHEME")]
    pub auth: Option<AuthScheme>,
    /// Take the login from ~/.netrc, or the file that $NETRC names
    #[arg(long)]
    pub netrc: bool,
    /// Send this bearer token
    #[arg(long, value_name = "TOKEN", conflicts_with = "oauth2_token_url")]
    pub bearer: Option<String>,
    /// Get an OAuth2 token here, with client credentials or the grant in --oauth2-param
    #[arg(long, value_name = "URL")]
    pub oauth2_token_url: Option<String>,
    /// The OAuth2 client
    #[arg(long, value_name = "ID:SECRET")]
    pub oauth2_client: Option<String>,
    /// The OAuth2 scope to ask for
    #[arg(long, value_name = "SCOPE")]
    pub oauth2_scope: Option<String>,

    /// Send this to the token endpoint too, such as audience=URL (repeatable)
    #[arg(long, value_name = "NAME=VALUE")]
    pub oauth2_param: Vec<String>,

    /// Sign requests for AWS, as in curl: aws:amz:REGION:SERVICE
    #[arg(long, value_name = "PROVIDER", conflicts_with_all = ["bearer", "oauth2_token_url", "auth", "netrc"])]
    pub aws_sigv4: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum AuthScheme {
    Basic,
    Digest,
    Ntlm,
}

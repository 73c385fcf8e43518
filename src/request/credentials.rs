//! Compiles the options that give credentials, and treats their values as secrets.

use anyhow::{Context, Result, ensure};
use url::Url;

use super::aws::AwsScope;
use super::options::{AuthOptions, AuthScheme};
use crate::client::{AWS_ALGORITHM, Credentials, Login, Netrc, OAuth2};
use crate::expr::{Draft, Position, Rendering, Secrecy, Template, split_outside_placeholders};
use crate::failure::{Failure, Kind};
use crate::secret::{AwsKeys, CredentialName, Role, Secret, Vault, speaks_of_secret};

/// A user name of at least this many bytes is taken for an API key and masked, unless it is an
/// email address or has the form `DOMAIN\user`.
const KEY_AS_USER: usize = 16;

pub struct Logins {
    scheme: AuthScheme,
    given: Given,
    netrc: Option<Netrc>,
    aws: Option<AwsScope>,
    /// The secrets that are in no template, such as the passwords in `.netrc`. They must still be
    /// hashed into a request's cache key, or one user could get an answer that was cached for
    /// another.
    pub unwritten: Vec<Secret>,
}

enum Given {
    Nothing,
    User([Template; 2]),
    Bearer([Template; 1]),
    OAuth2(Box<OAuth2>),
    AwsKeys(AwsKeys),
}

impl Logins {
    pub fn new(options: &AuthOptions, token_url: Option<&str>, vault: &mut Vault) -> Result<Self> {
        let mut unwritten = Vec::new();
        let aws = options
            .aws_sigv4
            .as_deref()
            .map(AwsScope::parse)
            .transpose()
            .context("--aws-sigv4")?;
        let given = if let Some(text) = &options.user {
            Given::User(login(text, vault).context("--user")?)
        } else if let Some(text) = &options.bearer {
            ensure!(!text.trim().is_empty(), "--bearer: the token is empty");
            Given::Bearer([concealed(text, |_| true, vault).context("--bearer")?])
        } else if let Some(url) = token_url {
            Given::OAuth2(oauth2(url, options, &mut unwritten, vault)?.into())
        } else if aws.is_some() {
            let keys = vault.aws_keys();
            unwritten.extend(keys.clone());
            Given::AwsKeys(keys)
        } else {
            Given::Nothing
        };
        let netrc_path = options.netrc.then(Netrc::path).transpose()?;
        let netrc = netrc_path.as_deref().map(Netrc::load).transpose()?;
        vault.files.extend(netrc_path);
        for password in netrc.iter().flat_map(Netrc::passwords) {
            vault.secrets.add_credential(password);
            unwritten.push(Secret::new(password, Role::Credential));
        }
        Ok(Self {
            scheme: options.auth.unwrap_or(AuthScheme::Basic),
            given,
            netrc,
            aws,
            unwritten,
        })
    }

    pub fn oauth2(&self) -> Option<OAuth2> {
        match &self.given {
            Given::OAuth2(oauth2) => Some(OAuth2::clone(oauth2)),
            _ => None,
        }
    }

    pub(super) fn templates(&self) -> std::slice::Iter<'_, Template> {
        match &self.given {
            Given::User(templates) => templates.iter(),
            Given::Bearer(templates) => templates.iter(),
            Given::Nothing | Given::OAuth2(_) | Given::AwsKeys(_) => [].iter(),
        }
    }

    pub(super) fn signing_keys(&self) -> &[Secret] {
        match &self.given {
            Given::AwsKeys(keys) => keys,
            _ => &[],
        }
    }

    /// Whether `--user` or `--netrc` gives a login. A login in the URL does not count, nor does a
    /// `--user` that holds the keys for AWS.
    pub fn has_login(&self) -> bool {
        matches!(self.given, Given::User(_)) && self.aws.is_none() || self.netrc.is_some()
    }

    pub(super) fn scheme_name(&self) -> String {
        match (&self.aws, &self.given) {
            (Some(aws), _) => aws.describe(),
            (None, Given::Bearer(_) | Given::OAuth2(_)) => "bearer".to_owned(),
            (None, _) => "login".to_owned(),
        }
    }

    pub(super) fn build(
        &self,
        with: &mut Rendering,
        in_url: Option<Login>,
        url: &Url,
    ) -> Result<Option<Credentials>, Failure> {
        with.secrecy = Secrecy::Revealed;
        let lossy = |text: Vec<u8>| String::from_utf8_lossy(&text).into_owned();
        let mut text = |template: &Template| template.text(with).map(lossy);
        let mut session_token = String::new();
        let login = match &self.given {
            Given::OAuth2(_) => return Ok(Some(Credentials::OAuth2)),
            Given::Bearer([token]) => return Ok(Some(Credentials::Bearer(text(token)?))),
            Given::User([user, password]) => Some(Login {
                user: text(user)?,
                password: text(password)?,
            }),
            Given::AwsKeys(keys) => {
                let [user, password, token] = keys.each_ref().map(|key| key.current().into_owned());
                session_token = token;
                Some(Login { user, password })
            }
            Given::Nothing => in_url.or_else(|| self.netrc.as_ref()?.login(url.host_str()?)),
        };
        if let Some(aws) = &self.aws {
            return Ok(login.map(|key| aws.credentials(key, session_token)));
        }
        if self.scheme == AuthScheme::Basic
            && login.as_ref().is_some_and(|login| login.user.contains(':'))
        {
            return Err(Failure::new(
                Kind::Template,
                "a user name cannot hold a colon",
            ));
        }
        Ok(login.map(match self.scheme {
            AuthScheme::Basic => Credentials::Basic,
            AuthScheme::Digest => Credentials::Digest,
            AuthScheme::Ntlm => Credentials::Ntlm,
        }))
    }
}

pub(super) fn scheme_of(credentials: &Credentials) -> &'static str {
    match credentials {
        Credentials::Basic(_) => "Basic",
        Credentials::Digest(_) => "Digest",
        Credentials::Ntlm(_) => "NTLM",
        Credentials::Bearer(_) | Credentials::OAuth2 => "Bearer",
        Credentials::Aws(_) => AWS_ALGORITHM,
    }
}

fn oauth2(
    url: &str,
    options: &AuthOptions,
    unwritten: &mut Vec<Secret>,
    vault: &mut Vault,
) -> Result<OAuth2> {
    let mut client = None;
    if let Some(text) = &options.oauth2_client {
        let [id, secret] = login(text, vault)
            .context("--oauth2-client")?
            .map(|part| part.constant().context("--oauth2-client"));
        client = Some([id?, secret?]);
    }
    let url = Draft::constant(url, vault).context("--oauth2-token-url")?;
    let token_url = Url::parse(url.expose())
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .context("--oauth2-token-url: not an HTTP URL")?;
    let scope = options.oauth2_scope.clone();
    unwritten.extend(client.iter().flatten().cloned());
    unwritten.extend([
        url,
        Secret::new(scope.clone().unwrap_or_default(), Role::Identity),
    ]);
    let mut parameters = Vec::new();
    let mut refresh_token = None;
    for text in &options.oauth2_param {
        let (name, value) = split_outside_placeholders(text, '=')
            .filter(|(name, _)| !name.is_empty())
            .context("--oauth2-param: expected NAME=VALUE")?;
        let value =
            Draft::constant(value, vault).with_context(|| format!("--oauth2-param {name}"))?;
        if speaks_of_secret(name) || name.ends_with("assertion") {
            value.mask(vault.secrets);
        }
        unwritten.extend([Secret::new(name, Role::Identity), value.clone()]);
        if name == "refresh_token" {
            refresh_token = Some(vault.refresh_token(value));
        } else {
            parameters.push((name.to_owned(), value));
        }
    }
    Ok(OAuth2 {
        token_url,
        client,
        refresh_token,
        scope,
        parameters,
    })
}

/// Compiles `USER:PASSWORD` into a template for each half. The colon may also be inside a single
/// secret that holds both halves.
fn login(text: &str, vault: &mut Vault) -> Result<[Template; 2]> {
    if let Some((user, password)) = split_outside_placeholders(text, ':') {
        return user_and_password(user, password, vault);
    }
    let whole = Draft::constant(text, vault)?;
    let [user, password] = halves(whole.expose())?.map(|half| half.replace("${", "$${"));
    let mut templates = user_and_password(&user, &password, vault)?;
    // The templates above hold the halves as fixed text. They are replaced by secrets derived from
    // the whole, so that both halves change when the whole secret is renewed.
    for (index, template) in templates.iter_mut().enumerate() {
        let Some(role) = template.secrets().next().map(|half| half.role) else {
            continue;
        };
        let half = whole.map(role, move |text| Ok(halves(text)?[index].to_owned()))?;
        if role == Role::Credential {
            half.mask(vault.secrets);
        }
        *template = Template::of_secret(half);
    }
    Ok(templates)
}

fn halves(login: &str) -> Result<[&str; 2]> {
    let halves = login.split_once(':').map(<[_; 2]>::from);
    halves.context("expected a name, a colon and a password")
}

fn user_and_password(user: &str, password: &str, vault: &mut Vault) -> Result<[Template; 2]> {
    // The user name is masked only if it looks like an API key. An ordinary name often occurs in
    // answers, and an answer that holds a credential is never stored.
    let user_is_key = |user: &str| {
        password.is_empty() || user.len() >= KEY_AS_USER && !user.contains(['@', '\\'])
    };
    Ok([
        concealed(user, user_is_key, vault)?,
        concealed(password, |_| true, vault)?,
    ])
}

fn concealed(text: &str, is_secret: impl Fn(&str) -> bool, vault: &mut Vault) -> Result<Template> {
    let mut draft = Draft::parse(text, vault)?;
    ensure!(
        !text.chars().any(char::is_control),
        "it holds a control character"
    );
    let whole = 0..draft.skeleton().len();
    // The values of placeholders are not known yet, so only the literal text is judged. A user name
    // that is all placeholders is therefore taken for a key only if it has no password.
    let role = if is_secret(&draft.skeleton().replace('\0', "")) {
        Role::Credential
    } else {
        Role::Identity
    };
    if role == Role::Credential {
        draft.expect_credential(whole.clone(), CredentialName::Surely);
    }
    draft.conceal(whole, role);
    draft.finish(Position::Header, vault)
}

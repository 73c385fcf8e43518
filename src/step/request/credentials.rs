//! The credential options, which are all secrets.

use anyhow::{Context, Result, ensure};
use url::Url;

use crate::client::{Credentials, Login, Netrc, OAuth2};
use crate::expr::{Draft, Position, Rendering, Secrecy, Template, split_outside_placeholders};
use crate::failure::{Failure, Kind};
use crate::secret::CredentialName;
use crate::secret::{Role, Secret, Vault};
use crate::settings::{AuthOptions, AuthScheme};

/// A user name this long, and no address, is taken for an API key.
const KEY_AS_USER: usize = 16;

pub struct Logins {
    scheme: AuthScheme,
    given: Given,
    netrc: Option<Netrc>,
    /// Secrets that stand in no template, but still make requests differ.
    pub unwritten: Vec<Secret>,
}

enum Given {
    Nothing,
    User([Template; 2]),
    Bearer([Template; 1]),
    OAuth2 {
        token_url: Url,
        id: Secret,
        secret: Secret,
        scope: Option<String>,
    },
}

impl Logins {
    pub fn new(options: &AuthOptions, vault: &mut Vault) -> Result<Self> {
        let mut unwritten = Vec::new();
        let given = if let Some(text) = &options.user {
            Given::User(login(text, vault).context("--user")?)
        } else if let Some(text) = &options.bearer {
            ensure!(!text.trim().is_empty(), "--bearer: the token is empty");
            Given::Bearer([concealed(text, |_| true, vault).context("--bearer")?])
        } else if let (Some(url), Some(client)) =
            (&options.oauth2_token_url, &options.oauth2_client)
        {
            let [id, secret] = login(client, vault)
                .context("--oauth2-client")?
                .map(|part| part.constant());
            let (id, secret) = (
                id.context("--oauth2-client")?,
                secret.context("--oauth2-client")?,
            );
            let url = Draft::constant(url, vault).context("--oauth2-token-url")?;
            let token_url = Url::parse(url.expose())
                .ok()
                .filter(|url| matches!(url.scheme(), "http" | "https"));
            let scope = options.oauth2_scope.clone();
            unwritten.extend([
                id.clone(),
                secret.clone(),
                url,
                Secret::new(scope.clone().unwrap_or_default(), Role::Identity),
            ]);
            Given::OAuth2 {
                token_url: token_url.context("--oauth2-token-url: not an HTTP URL")?,
                id,
                secret,
                scope,
            }
        } else {
            Given::Nothing
        };
        let netrc = options.netrc.then(Netrc::load).transpose()?;
        for password in netrc.iter().flat_map(Netrc::passwords) {
            vault.secrets.add_credential(password);
            unwritten.push(Secret::new(password, Role::Credential));
        }
        Ok(Self {
            scheme: options.auth.unwrap_or(AuthScheme::Basic),
            given,
            netrc,
            unwritten,
        })
    }

    pub fn oauth2(&self) -> Option<OAuth2> {
        let Given::OAuth2 {
            token_url,
            id,
            secret,
            scope,
        } = &self.given
        else {
            return None;
        };
        Some(OAuth2 {
            token_url: token_url.clone(),
            client_id: id.expose().to_owned(),
            client_secret: secret.expose().to_owned(),
            scope: scope.clone(),
        })
    }

    pub(super) fn templates(&self) -> std::slice::Iter<'_, Template> {
        match &self.given {
            Given::User(templates) => templates.iter(),
            Given::Bearer(templates) => templates.iter(),
            Given::Nothing | Given::OAuth2 { .. } => [].iter(),
        }
    }

    /// Whether there is anything to log in with, the URL aside.
    pub fn has_login(&self) -> bool {
        matches!(self.given, Given::User(_)) || self.netrc.is_some()
    }

    pub(super) fn scheme_name(&self) -> &'static str {
        match self.given {
            Given::Bearer(_) | Given::OAuth2 { .. } => "bearer",
            Given::Nothing | Given::User(_) => "login",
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
        let login = match &self.given {
            Given::OAuth2 { .. } => return Ok(Some(Credentials::OAuth2)),
            Given::Bearer([token]) => return Ok(Some(Credentials::Bearer(text(token)?))),
            Given::User([user, password]) => Some(Login {
                user: text(user)?,
                password: text(password)?,
            }),
            Given::Nothing => in_url.or_else(|| self.netrc.as_ref()?.login(url.host_str()?)),
        };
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
    }
}

/// `USER:PASSWORD`, where the colon may also come from a secret that holds both.
fn login(text: &str, vault: &mut Vault) -> Result<[Template; 2]> {
    let (whole, user, password);
    (user, password) = match split_outside_placeholders(text, ':') {
        Some(parts) => parts,
        None => {
            whole = Draft::constant(text, vault)?.expose().replace("${", "$${");
            whole
                .split_once(':')
                .context("expected a name, a colon and a password")?
        }
    };
    // An ordinary user name turns up in answers, which could then not be stored.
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
    // What a placeholder gives is not known here, so only a user with no password is taken for a key.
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

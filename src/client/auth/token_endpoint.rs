//! Asks an OAuth2 endpoint for a token, and explains why it gave none.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method};
use percent_encoding::utf8_percent_encode;
use serde_json::Value;
use url::form_urlencoded;

use crate::client::body;
use crate::client::context::ClientContext;
use crate::client::credentials::{RESERVED, authorization, basic_token};
use crate::client::error::{Cause, TransportError};
use crate::client::hop::{Body, BodySink, Hop};
use crate::client::link::Link;
use crate::client::payload::Payload;
use crate::client::settings::OAuth2;
use crate::secret::{Renewables, Secret, Secrets};

/// The error codes of RFC 6749 and RFC 8707 that do not blame the client's id or secret. After
/// these errors, sending the id and secret in another way would not help.
const NOT_THE_CLIENT: [&str; 4] = [
    "invalid_grant",
    "invalid_scope",
    "invalid_target",
    "unsupported_grant_type",
];

/// Remembers where the endpoint wants the client's id and secret: in a Basic header, which is tried
/// first, or in the body.
#[derive(Default)]
pub struct TokenEndpoint {
    client_in_body: bool,
    has_given_token: bool,
}

struct Reply {
    status: u16,
    /// How long the endpoint wants the client to wait before asking again.
    pause: Option<Duration>,
    body: Bytes,
    json: Value,
}

impl TokenEndpoint {
    /// The token, and its `expires_in`.
    pub fn token(
        &mut self,
        context: &Arc<ClientContext>,
        oauth2: &OAuth2,
    ) -> Result<(String, Value), TransportError> {
        let sent_at = Instant::now();
        let mut reply = self.ask(context, oauth2)?;
        let mut renewal_error = None;
        if reply.is_refusal() {
            let renewables = Renewables::from_iter(oauth2.secrets().filter_map(Secret::renewable));
            renewal_error = renewables.renew(sent_at, false);
            if renewables.changed_since(sent_at) {
                reply = self.ask(context, oauth2)?;
            }
        }
        let Some(token) = reply.granted("access_token") else {
            let mut error = reply.error(context.settings.secrets);
            if let Some(cause) = renewal_error {
                error.message += &format!("; {cause}");
            }
            return Err(error);
        };
        self.has_given_token = true;
        Ok((token.to_owned(), reply.json["expires_in"].clone()))
    }

    fn ask(
        &mut self,
        context: &Arc<ClientContext>,
        oauth2: &OAuth2,
    ) -> Result<Reply, TransportError> {
        let post = |client_in_body| {
            let post = |token: Option<&str>| post(context, oauth2, client_in_body, token);
            let reply = match &oauth2.refresh_token {
                Some(refresh_token) => refresh_token.redeem(|token| {
                    let reply = post(Some(token))?;
                    let new = reply.granted("refresh_token").map(str::to_owned);
                    Ok((reply, new))
                }),
                None => post(None),
            };
            reply.map_err(unreached)
        };
        let mut reply = post(self.client_in_body)?;
        if self.has_given_token || oauth2.client.is_none() {
            return Ok(reply);
        }
        if !self.client_in_body && reply.may_refuse_client() {
            self.client_in_body = true;
            reply = post(true)?;
        }
        // If the body was refused too, the next request starts with the header again.
        if reply.may_refuse_client() {
            self.client_in_body = false;
        }
        Ok(reply)
    }
}

/// Turns a failure to reach the token endpoint into an error that counts as "not sent". The request
/// to the service itself was not sent, so even a write may be tried again.
fn unreached(error: TransportError) -> TransportError {
    let kind = match error.kind {
        Cause::Timeout | Cause::Connection => Cause::Connect,
        kind => kind,
    };
    TransportError::unsent(kind, format!("--oauth2-token-url: {error}"))
}

fn post(
    context: &Arc<ClientContext>,
    oauth2: &OAuth2,
    client_in_body: bool,
    refresh_token: Option<&str>,
) -> Result<Reply, TransportError> {
    let mut form = form_urlencoded::Serializer::new(String::new());
    if oauth2
        .parameters
        .iter()
        .all(|(name, _)| name != "grant_type")
    {
        form.append_pair("grant_type", "client_credentials");
    }
    if let Some(scope) = &oauth2.scope {
        form.append_pair("scope", scope);
    }
    form.extend_pairs(
        oauth2
            .parameters
            .iter()
            .map(|(name, value)| (name, value.current())),
    );
    if let Some(token) = refresh_token {
        form.append_pair("refresh_token", token);
    }
    let mut login = None;
    if let Some(client) = &oauth2.client {
        let [id, secret] = client.each_ref().map(Secret::current);
        if client_in_body {
            form.append_pair("client_id", &id);
            if !secret.is_empty() {
                form.append_pair("client_secret", &secret);
            }
        } else {
            let encode = |text| utf8_percent_encode(text, RESERVED).to_string();
            let token = basic_token(&encode(&id), &encode(&secret));
            context.settings.secrets.learn(&token);
            login = Some(authorization("Basic", &token)?);
        }
    }
    let form = form.finish();
    let headers = HeaderMap::from_iter([
        (ACCEPT, HeaderValue::from_static("application/json")),
        (
            CONTENT_TYPE,
            HeaderValue::from_static("application/x-www-form-urlencoded"),
        ),
    ]);
    let form = Payload::Bytes(Bytes::copy_from_slice(form.as_bytes()));
    let hop = Hop {
        method: &Method::POST,
        url: &oauth2.token_url,
        headers: &headers,
        body: Some(&form),
        credentials: None,
        make_room: &|_| {},
        may_send: &|| true,
        sink: &|_, _| BodySink::Memory { limit: 1 << 20 },
    };
    let mut link = Link::new(context, hop.url);
    let response = link.exchange(&hop, login.as_ref())?;
    let response = body::receive(&link, &hop, response)?;
    let body = match response.body {
        Body::Bytes(bytes) => bytes,
        Body::File(_) => Bytes::new(),
    };
    Ok(Reply {
        status: response.status,
        pause: (context.settings.requested_pause)(response.status, &response.headers),
        json: serde_json::from_slice(&body).unwrap_or_default(),
        body,
    })
}

impl Reply {
    /// The token in the member of this name, if the endpoint has granted one.
    fn granted(&self, name: &str) -> Option<&str> {
        let token = self.json[name].as_str();
        token.filter(|token| !token.is_empty() && (200..300).contains(&self.status))
    }

    fn cause(&self) -> Cause {
        match (self.status, self.pause.filter(|pause| !pause.is_zero())) {
            (403 | 408 | 429 | 500.., Some(pause)) => Cause::TokenDelayed(pause),
            (408 | 429 | 500.., None) => Cause::Connect,
            (407, _) => Cause::ProxyRefused,
            _ => Cause::TokenRefused,
        }
    }

    fn is_refusal(&self) -> bool {
        matches!(self.status, 400 | 401 | 403) && self.cause() == Cause::TokenRefused
    }

    fn may_refuse_client(&self) -> bool {
        let error = self.json["error"].as_str().unwrap_or_default();
        self.is_refusal() && !NOT_THE_CLIENT.contains(&error)
    }

    fn error(&self, secrets: &Secrets) -> TransportError {
        let status = self.status;
        let cause = self.cause();
        let hint = match cause {
            _ if self.is_refusal() => "; check --oauth2-client, --oauth2-scope and --oauth2-param",
            Cause::ProxyRefused => "; check the login in --proxy",
            Cause::TokenRefused => "; is that the token endpoint?",
            _ => "",
        };
        let mut reason = self.reason(secrets);
        if !reason.is_empty() {
            reason.insert_str(0, ": ");
        }
        TransportError::unsent(
            cause,
            format!("--oauth2-token-url answered {status} with no access_token{reason}{hint}"),
        )
    }

    /// The endpoint's reason, for a message. It is taken from the standard members `error` and
    /// `error_description`, or else from the start of the body if the status is an error. The body
    /// of a success is never quoted, since it may hold a token.
    fn reason(&self, secrets: &Secrets) -> String {
        let members = ["error", "error_description"].map(|name| self.json[name].as_str());
        let members = Vec::from_iter(members.into_iter().flatten()).join(": ");
        let body = self.body.trim_ascii();
        if members.is_empty() && self.status >= 400 && !body.starts_with(b"<") {
            return secrets.excerpt(body);
        }
        // Only the first line is kept. Some endpoints put the request's id on further lines, which
        // would make equal failures look different.
        let members = secrets.scrub(members);
        secrets.excerpt(members.lines().next().unwrap_or_default().as_bytes())
    }
}

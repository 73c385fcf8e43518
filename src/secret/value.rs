//! A secret's text, and the part that it plays in a request.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use anyhow::Result;

use super::mask::{MASK, Secrets};
use super::name::names_credential;
use super::renewal::{Form, Renewable};
use crate::threads::lock;

/// A secret's text. It has no `Display`, and its `Debug` prints a mask, so it cannot be printed by
/// accident.
#[derive(Clone)]
pub struct Secret {
    text: String,
    pub role: Role,
    renewal: Option<(Arc<Renewable>, Arc<Form>)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// The secret part of an option for credentials, such as a password, or the value of a header
    /// or parameter whose name clearly means a credential.
    Credential,
    /// The other parts of an option for credentials, such as a user's name. Like the credential,
    /// they say who asks, and have no part in what the answer is.
    Identity,
    /// A value that is written out under a name such as `projectKey`. It is masked, but it may
    /// change the answer, so another value makes a different request.
    Literal,
    /// Any other secret from a `${SECRETS_...}` placeholder. It too may change the answer.
    Referenced,
}

impl Role {
    /// The role of a value that is written out in a header or parameter, whose `name` suggests a
    /// secret.
    pub fn under(name: &str) -> Self {
        if names_credential(name) {
            Self::Credential
        } else {
            Self::Literal
        }
    }
}

impl Secret {
    pub fn new(text: impl Into<String>, role: Role) -> Self {
        Self {
            text: text.into(),
            role,
            renewal: None,
        }
    }

    pub(super) fn renewed_by(renewable: Arc<Renewable>, text: String) -> Self {
        let form = renewable.add_form(Arc::new(|value| Ok(value.to_owned())), &text);
        Self {
            renewal: Some((renewable, form)),
            ..Self::new(text, Role::Referenced)
        }
    }

    /// The text as it was at start. The keys by which equal requests are found, as in the cache
    /// file, are made from this text, so that a renewal does not change them.
    pub fn expose(&self) -> &str {
        &self.text
    }

    /// The text to send.
    pub fn current(&self) -> Cow<'_, str> {
        match &self.renewal {
            Some((_, form)) => lock(&form.current).clone().into(),
            None => self.expose().into(),
        }
    }

    pub fn renewable(&self) -> Option<&Arc<Renewable>> {
        self.renewal.as_ref().map(|(renewable, _)| renewable)
    }

    /// Makes a secret whose text is derived from this secret's text, now and again at each renewal.
    pub fn map(
        &self,
        role: Role,
        derive: impl Fn(&str) -> Result<String> + Send + Sync + 'static,
    ) -> Result<Self> {
        let text = derive(&self.text)?;
        let renewal = self.renewal.as_ref().map(|(renewable, form)| {
            let first = form.derive.clone();
            let both = Arc::new(move |value: &str| derive(&first(value)?));
            (renewable.clone(), renewable.add_form(both, &text))
        });
        Ok(Self {
            text,
            role,
            renewal,
        })
    }

    pub fn with_role(&self, role: Role) -> Self {
        Self {
            role,
            ..self.clone()
        }
    }

    /// Adds the text to `secrets` for masking, and arranges the same for each text that a renewal
    /// gives.
    pub fn mask(&self, secrets: &Secrets) {
        let is_credential = self.role == Role::Credential;
        if is_credential {
            secrets.add_credential(&self.text);
        } else {
            secrets.add(&self.text);
        }
        if let Some((renewable, form)) = &self.renewal {
            renewable.mask_renewed(form, is_credential);
        }
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(MASK)
    }
}

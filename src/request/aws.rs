//! The settings of `--aws-sigv4`.

use anyhow::{Result, bail};

use crate::client::{AwsLogin, Credentials, Login};

pub struct AwsScope {
    region: String,
    service: String,
}

impl AwsScope {
    pub fn parse(text: &str) -> Result<Self> {
        let is_in_name = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        let is_name = |name: &str| !name.is_empty() && name.bytes().all(is_in_name);
        match Vec::from_iter(text.split(':'))[..] {
            ["aws", "amz", region, service] if is_name(region) && is_name(service) => Ok(Self {
                region: region.to_owned(),
                service: service.to_owned(),
            }),
            _ => bail!("expected aws:amz:REGION:SERVICE, such as aws:amz:us-east-1:execute-api"),
        }
    }

    /// The scope as text. It is hashed into the key under which an answer is cached, so changing it
    /// invalidates cache files.
    pub fn describe(&self) -> String {
        format!("aws:amz:{}:{}", self.region, self.service)
    }

    pub fn credentials(&self, key: Login, session_token: String) -> Credentials {
        Credentials::Aws(Box::new(AwsLogin {
            key,
            session_token,
            region: self.region.clone(),
            service: self.service.clone(),
        }))
    }
}

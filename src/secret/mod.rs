//! Reads and renews secrets, and finds them again in text that a server sends back.

mod command;
mod mask;
mod name;
mod pattern;
mod refresh_token;
mod renewal;
mod source;
mod value;
mod vault;

pub use self::mask::{MASK, Secrets};
pub use self::name::{CredentialName, names_credential, speaks_of_secret};
pub use self::refresh_token::RefreshToken;
pub use self::renewal::Renewables;
pub use self::value::{Role, Secret};
pub use self::vault::{AwsKeys, SECRET_PREFIXES, Vault};

//! Reads secrets, and finds them again in text that a server sends back.

mod mask;
mod name;
mod source;

pub use self::mask::{MASK, Secrets};
pub use self::name::{CredentialName, names_credential, speaks_of_secret};
pub use self::source::{Role, Secret, Vault};

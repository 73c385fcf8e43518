//! What all of a step's connections share.

use super::proxy::Proxies;
use super::settings::ClientSettings;
use super::tls::Tls;

pub struct ClientContext {
    pub settings: ClientSettings,
    pub tls: Tls,
    pub proxies: Proxies,
}

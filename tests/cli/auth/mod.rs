//! Credentials, TLS and proxies.

//! Tests that drive the binary against scripted loopback servers.

mod auth;
mod bill;
mod combined;
mod filter;
mod flows;
mod formats;
mod jq;
mod long_jobs;
mod manual;
mod metered;
mod model;
mod recipes;
mod since;
mod split;
mod stalls;
mod support;
mod trouble;

//! Records, templates, requests and outcomes.

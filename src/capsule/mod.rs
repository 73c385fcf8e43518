//! A record's bytes and metadata, and the paths that name places in them.

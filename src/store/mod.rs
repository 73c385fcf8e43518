//! The cache file.

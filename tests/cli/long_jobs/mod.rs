//! The cache file, resuming, signals and reports.

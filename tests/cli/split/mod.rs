//! One record becomes many: `--split`, and pages that stream.

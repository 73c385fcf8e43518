//! Pace, outages, batches, pages and conditions.

//! When each request may go: rates, quotas, retries and outages.

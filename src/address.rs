//! Which IP addresses are public.

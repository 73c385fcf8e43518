//! Substation's conditions.

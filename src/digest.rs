//! The hashes that are stored in cache files and in the checkpoints from which `--resume`
//! continues. Changing one changes their format.

/// Hashes a list of parts. Each part's length is hashed before it, so that `["ab", "c"]` and `["a",
/// "bc"]` get different hashes.
pub fn of(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> blake3::Hasher {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher
            .update(&(part.as_ref().len() as u64).to_le_bytes())
            .update(part.as_ref());
    }
    hasher
}

pub fn short(hasher: &blake3::Hasher) -> [u8; 16] {
    *hasher
        .finalize()
        .as_bytes()
        .first_chunk()
        .expect("a hash has 32 bytes")
}

/// Combines the hash of a record with the hash of all the records before it. A checkpoint stores
/// the result, to tell whether the input has changed.
pub fn chain(before: u64, record: u64) -> u64 {
    (before.rotate_left(23) ^ record).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

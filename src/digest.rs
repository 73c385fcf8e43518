//! The hashes that are stored in cache files and checkpoints. Changing one changes their format.

/// Each part goes in with its length, so that no two lists give the same bytes.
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

/// The checkpoint's hash of the input: one record's hash joined to that of all before it.
pub fn chain(before: u64, record: u64) -> u64 {
    (before.rotate_left(23) ^ record).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

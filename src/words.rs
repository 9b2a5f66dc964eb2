//! Stored records are runs of little-endian 64-bit words.

pub fn encode(words: &[i64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// Reads exactly `N` words.
pub fn decode<const N: usize>(bytes: &[u8]) -> Option<[i64; N]> {
    let (words, []) = bytes.as_chunks::<8>() else { return None };
    Some(<[[u8; 8]; N]>::try_from(words).ok()?.map(i64::from_le_bytes))
}

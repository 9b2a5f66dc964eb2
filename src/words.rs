//! Stored records are runs of little-endian 64-bit words.

/// Every record fits without an allocation.
pub type Record = smallvec::SmallVec<[u8; 64]>;

pub fn encode(words: &[i64]) -> Record {
    let mut record = Record::from_elem(0, size_of_val(words));
    for (bytes, word) in record.as_chunks_mut().0.iter_mut().zip(words) {
        *bytes = word.to_le_bytes();
    }
    record
}

/// Reads exactly `N` words.
pub fn decode<const N: usize>(bytes: &[u8]) -> Option<[i64; N]> {
    let (words, []) = bytes.as_chunks::<8>() else { return None };
    Some(<[[u8; 8]; N]>::try_from(words).ok()?.map(i64::from_le_bytes))
}

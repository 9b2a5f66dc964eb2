//! A fixed table that says something about each name, and may say too much.
//!
//! A name's hash picks two cells. Both are written, and other names may write them too, so a reader
//! believes the milder of the two, as in a Bloom filter.

/// It takes no memory until it is first written.
pub struct Cells<T, const N: usize>(Vec<T>);

impl<T, const N: usize> Default for Cells<T, N> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Copy + Default, const N: usize> Cells<T, N> {
    fn places(hash: u64) -> [usize; 2] {
        [hash as usize % N, (hash >> 32) as usize % N]
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, hash: u64) -> [T; 2] {
        Self::places(hash).map(|place| self.0.get(place).copied().unwrap_or_default())
    }

    pub fn update(&mut self, hash: u64, new: impl Fn(T) -> T) {
        self.0.resize(N, T::default());
        for place in Self::places(hash) {
            self.0[place] = new(self.0[place]);
        }
    }
}

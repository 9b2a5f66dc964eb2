//! A layer's blocks, held in pieces whose sizes are powers of two.
//!
//! One allocation would be rounded up by as much as a quarter, the step between jemalloc's size
//! classes. A power of two is never rounded, so the block count is split along its binary digits:
//!
//! ```text
//! 11 blocks = 0b1011     pieces: [8 blocks] [] [] [2 blocks] [1 block]
//! ```
//!
//! The highest bit in which an index differs from the count then names its piece, with no search.
//! Pieces stop doubling at 4 MiB and repeat instead, so a loader allocates as data arrives. No
//! stored format depends on any of this.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use bytemuck::allocation::try_zeroed_slice_box;

use super::budget::Refusal;

pub const BLOCK_BYTES: usize = 64;
const LARGEST_ORDER: u32 = 16;

pub type Block = [u8; BLOCK_BYTES];

#[derive(Debug)]
pub struct Bits {
    /// Empty until allocated, and for good where the count has a zero digit.
    pieces: Box<[Box<[u8]>]>,
    blocks: u32,
    /// The largest piece has `2^top` blocks.
    top: u32,
}

impl Bits {
    /// Lays out at least one block, and allocates none.
    pub fn unallocated(blocks: u32) -> Self {
        let mut bits =
            Self { pieces: Box::default(), blocks, top: blocks.ilog2().min(LARGEST_ORDER) };
        bits.pieces = vec![Box::default(); bits.locate(blocks - 1).0 + 1].into();
        bits
    }

    pub fn len(&self) -> usize {
        self.blocks as usize * BLOCK_BYTES
    }

    /// The bytes taken once everything is allocated.
    pub fn memory(&self) -> usize {
        self.len() + size_of_val(&*self.pieces)
    }

    /// Returns a block's piece, its index in that piece, and the piece's length in blocks.
    #[inline]
    fn locate(&self, block: u32) -> (usize, usize, usize) {
        let order = ((block ^ self.blocks) | 1).ilog2().min(self.top);
        let piece = (block >> self.top) + self.top - order;
        let length = 1_usize << order;
        (piece as usize, block as usize & (length - 1), length)
    }

    #[inline]
    pub fn block(&self, block: u32) -> &Block {
        let (piece, index, _) = self.locate(block);
        let piece = &self.pieces[piece];
        piece[padding(piece) + index * BLOCK_BYTES..].first_chunk().expect("an allocated block")
    }

    #[inline]
    pub fn block_mut(&mut self, block: u32) -> &mut Block {
        let (piece, index, _) = self.locate(block);
        let piece = &mut self.pieces[piece];
        let start = padding(piece) + index * BLOCK_BYTES;
        piece[start..].first_chunk_mut().expect("an allocated block")
    }

    /// Cuts the front off `range` at the end of its first piece. Returns that piece, the cut part's
    /// place in it, and the piece's length, all in bytes.
    fn cut(&self, range: &mut Range<usize>) -> (usize, Range<usize>, usize) {
        let (piece, index, blocks) = self.locate((range.start / BLOCK_BYTES) as u32);
        let start = index * BLOCK_BYTES + range.start % BLOCK_BYTES;
        let span = start..(start + range.len()).min(blocks * BLOCK_BYTES);
        range.start += span.len();
        (piece, span, blocks * BLOCK_BYTES)
    }

    /// Visits the bytes of `range` in order, allocating the pieces that it reaches.
    fn write(
        &mut self,
        mut range: Range<usize>,
        mut visit: impl FnMut(&mut [u8]),
    ) -> Result<(), Refusal> {
        while !range.is_empty() {
            let (piece, span, length) = self.cut(&mut range);
            let piece = &mut self.pieces[piece];
            if piece.is_empty() {
                *piece = zeroed(length).ok_or(Refusal::NoMemory(length as u64))?;
            }
            let start = padding(piece);
            visit(&mut piece[start..][span]);
        }
        Ok(())
    }

    /// Allocates whatever is still missing. Fresh pages come zeroed, so this touches none.
    pub fn allocate(&mut self) -> Result<(), Refusal> {
        self.write(0..self.len(), |_| ())
    }

    /// The pieces from an allocator that aligns them wherever it puts them.
    pub fn movable(&mut self) -> impl Iterator<Item = &mut Box<[u8]>> {
        self.pieces.iter_mut().filter(|piece| piece.len().is_power_of_two())
    }

    /// Appends the bytes of `range` to `out`.
    pub fn read(&self, mut range: Range<usize>, out: &mut Vec<u8>) {
        while !range.is_empty() {
            let (piece, span, _) = self.cut(&mut range);
            let piece = &self.pieces[piece];
            out.extend_from_slice(&piece[padding(piece)..][span]);
        }
    }

    /// Sets every bit that is set in `bytes`, and clears none.
    pub fn merge(&mut self, offset: usize, mut bytes: &[u8]) -> Result<(), Refusal> {
        self.write(offset..offset + bytes.len(), |span| {
            span.iter_mut().zip(bytes).for_each(|(ours, theirs)| *ours |= theirs);
            bytes = &bytes[span.len()..];
        })
    }
}

/// The bytes before a piece's first cache line.
#[inline]
fn padding(piece: &[u8]) -> usize {
    piece.as_ptr().addr().wrapping_neg() % BLOCK_BYTES
}

/// jemalloc aligns a power of two by itself. Other allocators need room to slide the blocks in.
fn zeroed(length: usize) -> Option<Box<[u8]>> {
    // Remembered, because after a large block is freed glibc clears the next ones byte by byte.
    static ALIGNS: AtomicBool = AtomicBool::new(true);
    if ALIGNS.load(Ordering::Relaxed) {
        let piece = try_zeroed_slice_box(length).ok()?;
        if padding(&piece) == 0 {
            return Some(piece);
        }
        ALIGNS.store(false, Ordering::Relaxed);
    }
    try_zeroed_slice_box(length + BLOCK_BYTES - 1).ok()
}

/// Starts to load a block into the processor's cache.
#[inline]
#[allow(unsafe_code)]
pub fn prefetch(block: &Block) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch changes nothing that a program can observe.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(block.as_ptr().cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: PRFM is part of Arm64, and a prefetch changes nothing that a program can observe.
    unsafe {
        std::arch::asm!(
            "prfm pldl1keep, [{}]",
            in(reg) block.as_ptr(),
            options(nostack, readonly, preserves_flags),
        );
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = block;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_block_has_a_cache_line_of_its_own() {
        for blocks in (1..=70).chain([65_535, 65_536, 65_537, 3 * 65_536, 2 * 65_536 + 4_099]) {
            let mut bits = Bits::unallocated(blocks);
            bits.allocate().unwrap();
            for block in 0..blocks {
                assert_eq!(bits.block(block).as_ptr().addr() % BLOCK_BYTES, 0);
                bits.block_mut(block)[60..].copy_from_slice(&block.to_le_bytes());
            }
            let mut bytes = Vec::new();
            bits.read(0..bits.len(), &mut bytes);
            let marks = bytes.chunks(BLOCK_BYTES).map(|block| block[60..].try_into().unwrap());
            assert!(marks.map(u32::from_le_bytes).eq(0..blocks));
        }
    }

    #[test]
    fn merging_allocates_only_the_pieces_that_it_reaches() {
        let mut bits = Bits::unallocated(u32::MAX);
        let end = bits.len();
        bits.merge(end - 66, &[1, 2, 4]).unwrap();
        bits.merge(end - 65, &[1, 1]).unwrap();
        let mut bytes = Vec::new();
        bits.read(end - 67..end - 62, &mut bytes);
        assert_eq!(bytes, [0, 1, 3, 5, 0]);
        assert_eq!(bits.pieces.iter().filter(|piece| !piece.is_empty()).count(), 2);
    }
}

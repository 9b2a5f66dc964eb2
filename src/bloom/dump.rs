//! The chunks of `SCANDUMP` and `LOADCHUNK`: a header, and then the serving chain's bits.
//!
//! ```text
//! chunk    "CGBF", version (32 bits), cursor, body, XXH3-64 of all that
//! header   guard state, chain               the body at cursor 1; see `shape`
//! bits     seed, items, guards, bytes       the cursor is 1 + the offset of their end
//! ```
//!
//! The source stays in service between calls. So each chunk says which chain it is from and how
//! many items that then had, and the copy guards only if the source did not change.

use xxhash_rust::xxh3::xxh3_64;

use super::budget::Refusal;
use super::contents::CHUNK_BYTES;
use super::filter::Filter;
use super::guard_state::{GuardState, Restore};
use super::shape::{Damaged, Reader, put, put_chain};

const MAGIC: &[u8; 4] = b"CGBF";
const VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DumpError {
    Damaged,
    FromRedisBloom,
    NewerVersion,
    WrongCursor,
    /// The chunk is from another filter, or from this one's successor after a rebuild.
    OtherFilter,
    OutOfOrder,
    Refused(Refusal),
}

impl From<Damaged> for DumpError {
    fn from(_: Damaged) -> Self {
        Self::Damaged
    }
}

/// A chunk whose checksum is right.
pub enum Chunk<'a> {
    /// A filter whose bits are not allocated yet.
    Header(Filter),
    Bits(BitsChunk<'a>),
}

pub struct BitsChunk<'a> {
    seed: u64,
    items: u64,
    guards: bool,
    offset: u64,
    bytes: &'a [u8],
}

impl<'a> Chunk<'a> {
    pub fn parse(cursor: u64, chunk: &'a [u8]) -> Result<Self, DumpError> {
        let mut reader = Reader(checked_body(chunk)?);
        if reader.word()? != cursor {
            return Err(DumpError::WrongCursor);
        }
        if cursor == 1 {
            let guard_state = reader.guard_state()?;
            let mut filter = Filter::new(reader.chain()?, guard_state);
            if guard_state == GuardState::FirstLoad || !reader.0.is_empty() {
                return Err(DumpError::Damaged);
            }
            let (length, items) = (filter.serving.bits_len(), filter.serving.items());
            filter.restore = Some(Box::new(Restore { loaded: 0, length, items }));
            return Ok(Self::Header(filter));
        }
        let (seed, items, guards) = (reader.word()?, reader.word()?, reader.flag()?);
        let offset = cursor.checked_sub(1 + reader.0.len() as u64).ok_or(Damaged)?;
        Ok(Self::Bits(BitsChunk { seed, items, guards, offset, bytes: reader.0 }))
    }
}

/// Returns what lies between the version and the checksum.
fn checked_body(chunk: &[u8]) -> Result<&[u8], DumpError> {
    let Some(rest) = chunk.strip_prefix(MAGIC) else {
        let foreign = is_redisbloom_header(chunk);
        return Err(if foreign { DumpError::FromRedisBloom } else { DumpError::Damaged });
    };
    let (version, rest) = rest.split_first_chunk().ok_or(Damaged)?;
    let (body, checksum) = rest.split_last_chunk().ok_or(Damaged)?;
    if xxh3_64(&chunk[..chunk.len() - checksum.len()]) != u64::from_le_bytes(*checksum) {
        return Err(DumpError::Damaged);
    }
    if u32::from_le_bytes(*version) != VERSION {
        return Err(DumpError::NewerVersion);
    }
    Ok(body)
}

/// RedisBloom's header has 20 bytes, with a layer count at offset 8, and 53 for each layer.
fn is_redisbloom_header(chunk: &[u8]) -> bool {
    let layers = chunk.get(8..).and_then(<[u8]>::first_chunk).copied().map(u32::from_le_bytes);
    layers.is_some_and(|layers| layers > 0 && chunk.len() as u64 == 20 + 53 * u64::from(layers))
}

impl Filter {
    /// The chunk after `cursor`, which starts at 0, and the next cursor. `None` after the last.
    pub fn dump(&self, cursor: u64) -> Option<(u64, Vec<u8>)> {
        let offset = cursor.saturating_sub(1);
        let left = self.serving.bits_len().checked_sub(offset).filter(|&left| left > 0)?;
        let length = if cursor == 0 { 0 } else { left.min(CHUNK_BYTES as u64) };
        let next = 1 + offset + length;

        let mut chunk = Vec::with_capacity(length as usize + 64);
        chunk.extend(MAGIC.iter().chain(&VERSION.to_le_bytes()));
        put(&mut chunk, [next]);
        if cursor == 0 {
            // This format has only the guard states of the first version of a shape.
            let state = (self.guard_state_of_copy() as u64).min(GuardState::PartialCopy as u64);
            put(&mut chunk, [state]);
            put_chain(&mut chunk, &self.serving);
        } else {
            let guards = self.guard_state() == GuardState::Guards;
            put(&mut chunk, [self.serving.seed, self.serving.items(), guards.into()]);
            self.read(offset, length as usize, &mut chunk);
        }
        let checksum = xxh3_64(&chunk);
        put(&mut chunk, [checksum]);
        Some((next, chunk))
    }

    /// Loads the next chunk of a dump, keeping whatever was added meanwhile. Returns whether it
    /// changed anything: a chunk that is sent again does not, and neither does an error.
    pub fn load(&mut self, chunk: &BitsChunk) -> Result<bool, DumpError> {
        if chunk.seed != self.serving.seed {
            return Err(DumpError::OtherFilter);
        }
        let end = chunk.offset + chunk.bytes.len() as u64;
        let Some(restore) = &mut self.restore else {
            // Bits that it lacks are items or layers that the source gained after the header.
            return Ok(!self.has_bits(chunk) && self.stop_guarding());
        };
        if chunk.offset > restore.loaded {
            return Err(DumpError::OutOfOrder);
        }
        if end <= restore.loaded {
            return Ok(false);
        }
        restore.loaded = end.min(restore.length);
        let bytes = &chunk.bytes[..(restore.loaded - chunk.offset) as usize];
        let source_changed = chunk.items != restore.items || !chunk.guards;
        self.restore.take_if(|restore| restore.loaded == restore.length);
        if source_changed {
            self.stop_guarding();
        }
        self.merge(chunk.offset, bytes).map_err(DumpError::Refused)?;
        Ok(true)
    }

    fn has_bits(&self, chunk: &BitsChunk) -> bool {
        let mut own = Vec::new();
        chunk.offset + chunk.bytes.len() as u64 <= self.serving.bits_len() && {
            self.read(chunk.offset, chunk.bytes.len(), &mut own);
            own.iter().zip(chunk.bytes).all(|(own, theirs)| theirs & !own == 0)
        }
    }

    /// Returns whether the filter guarded until now.
    fn stop_guarding(&mut self) -> bool {
        let guarded = self.guard_state.get() == GuardState::Guards;
        if guarded {
            self.guard_state.set(GuardState::PartialCopy);
        }
        guarded
    }
}

//! What a client may ask of a queue, and the errors for what it may not. Replicas and files are
//! never limited.

use super::backlog::Backlog;
use crate::engine::{Engine, memory};
use crate::error::{Error, Result};
use crate::host::KeyName;
use crate::queue::{
    ClaimSize, Item, MAX_CLAIM_BYTES, MAX_CLAIM_KEYS, MAX_KEY_BYTES, MAX_VALUE_BYTES, Queue,
    Sequence,
};

/// The length of the longest 64-bit integer. A dirty counter can always count on.
const COUNTER_BYTES: usize = 20;
/// A dirty key's value may grow by this much in a full backlog, as real values vary a little.
const SMALL_GROWTH: usize = 1024;

/// Checks a write of `value_len` bytes. `pending` finds the write that it would replace, which only
/// matters near the limit.
pub(super) fn check_write<'q>(
    engine: &Engine,
    key_len: usize,
    value_len: usize,
    pending: impl FnOnce() -> Option<&'q Item>,
) -> Result {
    if key_len > MAX_KEY_BYTES {
        return Err(too_much("key is too long", MAX_KEY_BYTES));
    }
    if value_len > MAX_VALUE_BYTES {
        return Err(too_much("value is too large", MAX_VALUE_BYTES));
    }
    let total_with = |keys, bytes| engine.backlog.memory() + Backlog::memory_for(keys, bytes);
    let allows = |bytes| memory::allows(engine, &engine.settings.maxmemory_queues, bytes);
    if allows(total_with(1, key_len + value_len)) {
        return Ok(());
    }
    let fits = match pending().map(|item| value_len.saturating_sub(item.value_len())) {
        None => false,
        Some(growth) if growth == 0 || value_len <= COUNTER_BYTES => true,
        // Up to an eighth over the limit, so that many small steps have an end too.
        Some(growth @ ..=SMALL_GROWTH) => allows(total_with(0, growth) / 9 * 8),
        Some(growth) => allows(total_with(0, growth)),
    };
    if fits {
        return Ok(());
    }
    Err(Error::new(
        "OOM the write-behind backlog would exceed cache.maxmemory-queues: let the workers flush it",
    ))
}

fn too_much(what: &str, limit: usize) -> Error {
    Error::new(format!("ERR {what}: a queue takes up to {} MiB", limit >> 20))
}

/// An acknowledgement compares and frees the values that it makes clean.
pub(super) fn check_ack(queue: Option<&Queue>, writes: &[(KeyName, Sequence)]) -> Result {
    // In a small queue the values cannot add up to too much, which saves looking each key up twice.
    let queue = queue.filter(|queue| queue.bytes() > MAX_CLAIM_BYTES);
    let mut size = ClaimSize::default();
    for &(name, sequence) in writes {
        let item = queue.and_then(|queue| queue.get(name.bytes()));
        let cleaned = item.filter(|item| item.is_cleaned_by(sequence));
        if !size.add(name.bytes().len(), cleaned.map_or(0, Item::value_len)) {
            return Err(oversized_ack());
        }
    }
    Ok(())
}

pub fn oversized_ack() -> Error {
    Error::new(format!(
        "ERR this acknowledges more than one claim gives ({MAX_CLAIM_KEYS} keys, {} MiB of names or \
         {} MiB of values): acknowledge each claim by itself",
        MAX_KEY_BYTES >> 20,
        MAX_CLAIM_BYTES >> 20
    ))
}

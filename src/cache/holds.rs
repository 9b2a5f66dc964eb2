//! The memory that floors take by themselves, and the holds of those that could not be kept.

use std::collections::BTreeMap;

use crate::cells::Cells;
use crate::time::{Millis, SECOND};

/// What a key that holds only a floor takes apart from its name, as measured, and its share of the
/// server's tables when they double.
const FLOOR_BYTES: usize = 320;

#[derive(Default)]
pub struct Holds {
    /// By the second in which their holds end. A floor counts until then, even if its key is filled.
    bytes_by_end: BTreeMap<Millis, usize>,
    bytes: usize,
    lost: Cells<Millis, 16_384>,
    last_lost: Millis,
}

impl Holds {
    pub fn memory(&mut self, now: Millis) -> usize {
        while let Some(first) =
            self.bytes_by_end.first_entry().filter(|it| *it.key() < now / SECOND)
        {
            self.bytes -= first.remove();
        }
        self.bytes
    }

    /// Counts a key that is to hold only a floor, if that stays within `limit`.
    pub fn admit(&mut self, name_len: usize, until: Millis, limit: u64, now: Millis) -> bool {
        let bytes = FLOOR_BYTES + name_len;
        let fits = (self.memory(now) + bytes) as u64 <= limit;
        if fits {
            *self.bytes_by_end.entry(until / SECOND).or_default() += bytes;
            self.bytes += bytes;
        }
        fits
    }

    /// Stops counting one, whose hold is about to be prolonged.
    pub fn release(&mut self, name_len: usize, until: Millis) {
        if let Some(counted) = self.bytes_by_end.get_mut(&(until / SECOND)) {
            let bytes = (FLOOR_BYTES + name_len).min(*counted);
            *counted -= bytes;
            self.bytes -= bytes;
        }
    }

    pub fn lose(&mut self, hash: u64, until: Millis) {
        self.lost.update(hash, |other| other.max(until));
        self.last_lost = self.last_lost.max(until);
    }

    /// Until when a key may be in a hold whose floor is lost.
    #[inline]
    pub fn lost_until(&mut self, hash: impl FnOnce() -> u64, now: Millis) -> Option<Millis> {
        if self.lost.is_empty() {
            return None;
        }
        if self.last_lost <= now {
            self.lost = Cells::default();
        }
        self.lost.get(hash()).into_iter().min().filter(|&until| until > now)
    }
}

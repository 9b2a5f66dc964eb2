//! A write that is called safe is never lost, and one that is lost is called so.

use std::collections::BTreeMap;

use cacheguard::mark::Safety;

use super::{Guarantee, Verdict, ensure};
use crate::event::Event;

#[derive(Default)]
pub struct Marks {
    /// Each mark's offset, or `None` if its write is lost.
    offsets: BTreeMap<[i64; 2], Option<u64>>,
    safe: u64,
}

impl Marks {
    pub fn check(&mut self, event: &Event, offset: u64) -> Verdict {
        match *event {
            Event::Marked(None) => self.safe = offset,
            Event::Marked(Some(mark)) => _ = self.offsets.insert(mark.to_words(), Some(offset)),
            Event::Confirmed(mark, safety) => {
                let offset = self.offsets[&mark.to_words()];
                self.safe = self.safe.max(offset.filter(|_| safety == Safety::Safe).unwrap_or(0));
                ensure(
                    offset.is_some() || safety == Safety::Lost,
                    Guarantee::LostMarksSaySo,
                    None,
                    || format!("{mark} is lost, and is called {}", safety.name()),
                )?;
            }
            // After a start from an old snapshot, no value is served that needed the invalidation.
            Event::Lost { after, is_snapshot } => {
                ensure(
                    is_snapshot || self.safe <= after,
                    Guarantee::SafeMarksAreKept,
                    None,
                    || {
                        format!(
                            "offset {} was called safe, and all after {after} is lost",
                            self.safe
                        )
                    },
                )?;
                self.safe = self.safe.min(after);
                self.offsets.values_mut().for_each(|it| _ = it.take_if(|offset| *offset > after));
            }
            _ => {}
        }
        Ok(())
    }
}

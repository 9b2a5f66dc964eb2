//! The changes that writers have opened, for the other checks.

use cacheguard::time::Millis;

use crate::event::Event;
use crate::keys::Key;

pub struct Change {
    /// A page's key stands for its row's tag.
    pub key: Key,
    pub id: u32,
    /// It surely is open until then.
    pub until: Millis,
    pub stale: Millis,
    /// That of its latest `OPEN`.
    pub offset: u64,
}

#[derive(Default)]
pub struct Changes(pub Vec<Change>);

impl Changes {
    pub fn note(&mut self, event: &Event, offset: u64, now: Millis) {
        match *event {
            Event::Opened { key, id, time, stale } => {
                self.0.retain(|change| change.until >= now);
                self.0.push(Change { key, id, until: now + time, stale, offset });
            }
            Event::Closed { key, id } => {
                self.0.retain(|change| (change.key, change.id) != (key, id))
            }
            Event::Lost { after, is_snapshot } => {
                self.0.retain(|it| it.offset <= after && !is_snapshot)
            }
            _ => {}
        }
    }

    pub fn of(&self, id: Option<u32>, now: Millis) -> impl Iterator<Item = &Change> {
        self.0.iter().filter(move |change| Some(change.id) == id && change.until >= now)
    }
}

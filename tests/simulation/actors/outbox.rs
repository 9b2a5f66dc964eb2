//! A writer's invalidations that a failover or a crash could still lose.

use cacheguard::cache::Version;
use cacheguard::mark::{Mark, Safety};
use cacheguard::time::Millis;

use super::{OTHER, World};
use crate::event::Event;
use crate::keys::Key;
use crate::redis::Item;

#[derive(Default)]
pub struct Outbox {
    /// Oldest first.
    writes: Vec<(Mark, Key, Version)>,
    asks_at: Millis,
}

impl Outbox {
    pub fn add(&mut self, world: &mut World, key: Key, commit: Version, reply: &[Item]) {
        let [_, mark] = reply else { return };
        let mark = mark.text().map(|text| Mark::parse(text.as_bytes()).unwrap());
        world.servers.note(Event::Marked(mark));
        self.writes.extend(mark.map(|mark| (mark, key, commit)));
    }

    /// Now and then asks about a mark, which stands for the earlier ones of its origin too. Returns
    /// what has to be invalidated again.
    pub fn take_lost(&mut self, world: &mut World) -> Vec<(Key, Version)> {
        if self.writes.is_empty() || world.servers.now() < self.asks_at {
            return Vec::new();
        }
        self.asks_at = world.servers.now() + world.up_to(50);
        let (mark, ..) = self.writes[world.up_to(self.writes.len() as i64 - 1) as usize];
        let reply = world.servers.send(OTHER, 0, &format!("CACHE.CONFIRM any {mark}"));
        let safety = Safety::ALL.into_iter().find(|it| Some(it.name()) == reply[0].text()).unwrap();
        world.servers.note(Event::Confirmed(mark, safety));
        let is_settled = |it: Mark| {
            safety != Safety::Pending && it.origin == mark.origin && it.number <= mark.number
        };
        let settled = self.writes.extract_if(.., |write| is_settled(write.0));
        let mut lost: Vec<_> = settled
            .filter(|_| safety == Safety::Lost)
            .map(|(_, key, commit)| (key, commit))
            .collect();
        lost.sort_by_key(|(key, commit)| (key.index(), -commit));
        lost.dedup_by_key(|(key, _)| *key);
        lost
    }
}

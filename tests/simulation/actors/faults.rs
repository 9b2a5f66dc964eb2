//! What happens to a server from outside.

use cacheguard::time::Millis;
use rand::RngExt;

use super::{Actor, OTHER, World};
use crate::event::Event;
use crate::keys::Key;
use crate::scenario::{Memory, draw_gates, one_of};

pub struct Faults;

impl Actor for Faults {
    fn step(&mut self, world: &mut World) -> Option<Millis> {
        if let Some(left) = world.servers.pause_left() {
            return Some(left);
        }
        let (key, span, servers) = (world.key(), 1 + world.up_to(200), &mut *world.servers);
        match world.random.random_range(0..32) {
            0..=1 | 24..=25 => world.restart(),
            26..=27 => {
                servers.cut_link(span * one_of(world.random, &[1, 20]), world.random.random())
            }
            28 => servers.save(),
            29 => servers.full_sync(),
            2 => servers.set_gates(draw_gates(world.random)),
            3..=4 => {
                servers.clock.update(|now| now + span);
                servers.note(Event::Stalled(span));
            }
            5..=6 => {
                servers.primary.process.paused_until.set(servers.now() + span);
                servers.note(Event::Paused(span));
            }
            7..=10 => servers.disconnect(world.random.random_range(0..world.scenario.readers)),
            11..=15 => {
                let memory = Memory::draw(world.random);
                servers.primary.process.memory.set(memory);
                servers.note(Event::Memory(memory));
            }
            16 => {
                servers.send(OTHER, key.db, "FLUSHDB");
                Key::all()
                    .filter(|it| it.db == key.db)
                    .for_each(|it| servers.note(Event::Removed { key: it, is_evicted: false }));
            }
            _ if servers.primary.process.memory.get().is_evicting() => servers.evict(key),
            _ => world.del(key),
        }
        Some(world.up_to(world.scenario.between_faults))
    }
}

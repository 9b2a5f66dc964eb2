//! The owner of a filter, who adds each new row to it, and asks it about the latest rows.

use cacheguard::time::Millis;
use rand::RngExt;

use super::{Actor, OTHER, World};
use crate::checks::Guarantee;
use crate::event::Event;
use crate::redis::Item;

#[derive(Default)]
pub struct FilterOwner {
    rows: u32,
}

impl Actor for FilterOwner {
    fn step(&mut self, world: &mut World) -> Option<Millis> {
        if let Some(left) = world.servers.pause_left() {
            return Some(left);
        }
        let rows: String =
            (self.rows.saturating_sub(8)..=self.rows).map(|row| format!(" {row}")).collect();
        let mut send = |line: &str| world.servers.send(OTHER, 0, line);
        match world.random.random_range(0..20) {
            0 => {
                send("DEL filter");
                send("CACHE.BFRESERVE filter 0.01 1000");
            }
            1..=2 => {
                send(&format!("CACHE.BFMADD filter{rows}"));
                send("CACHE.BFGUARD filter");
            }
            3..=10 => {
                self.rows += 1;
                send(&format!("CACHE.BFADD filter {}", self.rows));
            }
            _ => {
                let reply = send(&format!("CACHE.BFCHECK filter none{rows}"));
                world.expect(!reply[1..].contains(&Item::Int(0)), Guarantee::GuardPassesRealRows);
                if reply[0] == Item::Int(0) {
                    world.servers.note(Event::GuardRejected);
                }
            }
        }
        Some(world.up_to(100))
    }
}

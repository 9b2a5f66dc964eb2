//! What happens to a server from outside.

use cacheguard::time::Millis;
use rand::RngExt;

use super::{Actor, World};
use crate::scenario::draw_gates;

pub struct Faults;

impl Actor for Faults {
    fn step(&mut self, world: &mut World) -> Option<Millis> {
        if let Some(left) = world.node.pause_left() {
            return Some(left);
        }
        let (key, span) = (world.key(), 1 + world.up_to(200));
        match world.random.random_range(0..16) {
            0 => world.node.restart(),
            1 => world.node.fail_over(),
            2 => world.node.set_gates(draw_gates(world.random)),
            3..=4 => world.node.stall(span),
            5..=6 => world.node.pause(span),
            7..=10 => world.node.disconnect(world.random.random_range(0..world.scenario.readers)),
            _ => world.node.del(key),
        }
        Some(world.up_to(world.scenario.between_faults))
    }
}

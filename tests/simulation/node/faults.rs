//! What an operator or a failure does to the node.

use cacheguard::cache::Pending;
use cacheguard::gate;
use cacheguard::time::Millis;
use rand::RngExt;

use super::Node;
use crate::event::{Client, Event};

impl Node {
    pub fn set_gates(&mut self, setting: String) {
        self.gates.configure(gate::parse(setting.as_bytes()).unwrap());
        self.run_timer_by(0);
        self.note(Event::GatesSet(setting));
    }

    pub fn stall(&mut self, span: Millis) {
        self.now += span;
        self.note(Event::Stalled(span));
    }

    pub fn pause(&mut self, span: Millis) {
        self.paused_until = self.now + span;
        self.note(Event::Paused(span));
    }

    pub fn disconnect(&mut self, client: Client) {
        if let Some(read) = self.parked.remove(&client).and_then(|id| self.waiters.remove(id)) {
            self.replies.push((read, None));
            self.note(Event::Disconnected(client));
        }
    }

    pub fn restart(&mut self) {
        self.primary = self.primary.reloaded(self.random.random(), self.now);
        self.start_serving(false);
    }

    /// The replica has had every effect, as the guarantees require.
    pub fn fail_over(&mut self) {
        std::mem::swap(&mut self.primary, &mut self.replica);
        self.primary.tags.disown_rounds(self.random.random());
        self.start_serving(true);
    }

    /// Loaders keep their tokens, and bring them to the new process.
    fn start_serving(&mut self, failover: bool) {
        self.replica = self.primary.reloaded(self.random.random(), self.now);
        for (key, pending) in std::mem::take(&mut self.repeats).after(None) {
            self.repeats.set(key.clone(), Some(Pending::decode(&pending.encode()).unwrap()));
        }
        while let Some(&client) = self.parked.keys().next() {
            self.disconnect(client);
        }
        self.gates.reset();
        self.run_timer_by(0);
        self.note(Event::Restarted { failover });
    }
}

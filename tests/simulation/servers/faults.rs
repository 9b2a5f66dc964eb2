//! Replication, and the ways in which it and the servers fail.

use cacheguard::host::{Event as ServerEvent, Module, Source};
use cacheguard::time::{Millis, SECOND};
use rand::RngExt;

use super::{Servers, start};
use crate::event::{Event, Restart};
use crate::redis::Batch;
use crate::scenario::Memory;

impl Servers {
    /// Sends on what the primary has just written, and delivers what has had time to arrive.
    pub(super) fn replicate(&mut self) {
        let (now, process) = (self.now(), self.primary.process.clone());
        if !self.primary.data.effects.is_empty() {
            process.offset.update(|offset| offset + 1);
            let commands = self.primary.data.effects.drain(..).collect();
            let batch = Batch { at: now, offset: process.offset.get(), commands };
            self.primary.append(&batch);
            self.link.push_back(batch);
        }
        if self.cut_until <= now {
            self.deliver(now - self.scenario.replication_lag);
            if process.acknowledged.replace(Some(self.replica.process.offset.get())).is_none() {
                self.primary.engine.on_event(ServerEvent::ReplicaOnline);
            }
        }
    }

    fn deliver(&mut self, written_by: Millis) {
        let arrived = self.link.partition_point(|batch| batch.at <= written_by);
        for batch in self.link.drain(..arrived) {
            self.replica.replay(&batch);
            self.replica.append(&batch);
        }
    }

    /// Unless it `is_noticed`, the primary takes the replica for connected meanwhile.
    pub fn cut_link(&mut self, span: Millis, is_noticed: bool) {
        self.cut_until = self.now() + span;
        if is_noticed && self.primary.process.acknowledged.take().is_some() {
            self.primary.engine.on_event(ServerEvent::ReplicaOffline);
        }
    }

    /// Saves an RDB, or rewrites the AOF.
    pub fn save(&mut self) {
        self.primary.disk = self.primary.save().into();
        self.primary.engine.on_event(ServerEvent::Forked);
        self.catch_up_with_snapshot();
    }

    pub fn full_sync(&mut self) {
        let snapshot = self.primary.save();
        self.link.clear();
        self.replica.disk = snapshot.clone().into();
        self.replica.load(Source::Primary);
        self.primary.engine.on_event(ServerEvent::Forked);
        self.primary.process.acknowledged.take();
        self.cut_until = 0;
        self.replicate();
        self.catch_up_with_snapshot();
        self.deliver(self.now());
        self.replica.disk.sync();
    }

    /// What a snapshot leaves out follows it as effects. No fault comes between the two.
    fn catch_up_with_snapshot(&mut self) {
        while self.timer_at() <= self.now() {
            self.run_timer();
        }
        self.primary.disk.sync();
    }

    /// Loaders keep their tokens, and bring them to the new primary.
    pub fn restart(&mut self, how: Restart) {
        while let Some(&client) = self.parked.keys().next() {
            self.disconnect(client);
        }
        let (now, offset) = (self.now(), self.primary.process.offset.get());
        self.primary.process.memory.take();
        match how {
            Restart::Switchover => self.deliver(now),
            Restart::Failover => {}
            Restart::Shutdown => self.primary.shut_down(true),
            Restart::ShutdownNoSave => self.primary.shut_down(false),
            Restart::Crash => {
                self.primary.disk.lose_after(now - self.random.random_range(0..=SECOND))
            }
        }
        if let Restart::Switchover | Restart::Failover = how {
            std::mem::swap(&mut self.primary, &mut self.replica);
            self.primary.disk.sync();
            for (server, promoted) in [(&self.primary, true), (&self.replica, false)] {
                server.process.is_replica.set(!promoted);
                server.process.acknowledged.take();
                server.engine.on_event(ServerEvent::RoleChanged { promoted });
            }
        } else {
            let new = start(&self.clock, self.scenario, &mut self.random);
            let old = std::mem::replace(&mut self.primary, new);
            self.primary.start_from(old);
        }
        // Offsets never go back, so that each names one write.
        let kept = self.primary.process.offset.replace(offset);
        self.replica.process.offset.set(offset);
        self.link.clear();
        self.note(Event::Restarted(how));
        let is_snapshot =
            !self.scenario.has_aof && matches!(how, Restart::Crash | Restart::ShutdownNoSave);
        if kept < offset || is_snapshot {
            self.note(Event::Lost { after: kept, is_snapshot });
        }
        self.note(Event::Memory(Memory::default()));
        self.set_gates(self.gates.clone());
        if how != Restart::Switchover || self.random.random() {
            self.full_sync();
        }
        self.cut_until = 0;
        self.replicate();
    }
}

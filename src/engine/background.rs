//! Hands the timer's runs and the server's events to those that need them.

use super::cache::{lock, repeat};
use super::observe::{self, families};
use super::state::Engine;
use super::timer::WriteAccess;
use super::{cache, gate, load, plain_get, tag, wait};
use crate::gate::Gates;
use crate::host::{BlockedId, Context, Deferred, Event, Instance, Module, NodeId};
use crate::time::Millis;

impl Module for Engine {
    #[inline(always)]
    fn instance() -> &'static Instance<Self> {
        static ENGINE: Instance<Engine> = Instance::empty();
        &ENGINE
    }

    /// Each job does a bounded amount of work, and returns when it is next needed.
    fn on_timer(&self, ctx: &mut impl Context, now: Millis) -> Millis {
        plain_get::warn_if_due(self, ctx);
        let access = WriteAccess::of(&*self.host);
        lock::release_undelivered(self, ctx, access, now)
            .min(repeat::fire(self, ctx, access, now))
            .min(tag::imports::tell_replicas(self, ctx, access, now))
            .min(tag::sweep::run(self, ctx, access, now))
            .min(tag::cluster::time_out(self, access, now))
            // A load that has ended here makes room for a waiter.
            .min(gate::sweep(self, now))
            .min(wait::serve(self, ctx, access, now))
            .min(families::keep_time(self, now))
            .min(load::drop_silent(self, now))
    }

    fn on_event(&self, event: Event) {
        match event {
            Event::Flushed => wait::wake_all(self),
            Event::DbsSwapped(first, second) => {
                self.databases.with(|databases| databases.swap(first, second));
                wait::wake_all(self);
            }
            Event::RoleChanged => {
                // The tokens that are out will come back to another server.
                self.gates.with(Gates::reset);
                self.loads.with(|loads| loads.forget_all(self.random()));
                self.tags.with(|tags| tags.disown_rounds(self.random()));
                self.filters.role_changes.update(|count| count + 1);
                wait::wake_all(self);
                self.host.run_timer_by(0);
            }
            Event::LoadStarted => {
                self.repeats.with(|repeats| repeats.load_started());
                self.tags.with(|tags| tags.start_over(self.random()));
            }
            Event::LoadEnded { succeeded } => self.repeats.with(|it| it.load_ended(succeeded)),
            Event::ReplicaOnline => repeat::replica_joined(self),
            Event::ConfigChanged => {
                let settings = &self.settings;
                settings.forget_memory();
                settings
                    .gates
                    .with(|specs| self.gates.with(|gates| gates.configure(specs.clone())));
                settings.families.with(|naming| self.families.with(|it| it.rename(naming)));
                plain_get::apply(self);
                // Callers at a gate may have to move on, and a limit may have been lowered.
                self.host.run_timer_by(0);
            }
            Event::ClientLeft(client) => {
                wait::left(self, client);
                self.callers.with(|callers| callers.remove_client(client));
            }
            Event::Undelivered(reply) => cache::wait::undelivered(self, reply),
        }
    }

    fn on_message(&self, ctx: &mut impl Context, sender: NodeId, message: &[u8]) {
        tag::cluster::on_message(self, ctx, sender, message);
    }

    fn on_interrupt(&self, ctx: &mut impl Context, client: BlockedId) -> Option<Box<dyn Deferred>> {
        wait::interrupt(self, ctx, client).or_else(|| tag::cluster::interrupt(self, client))
    }

    fn report(&self, field: &mut dyn FnMut(&str, u64)) {
        observe::info::report(self, field);
    }
}

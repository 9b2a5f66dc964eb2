//! Hands the timer's runs and the server's events to those that need them.

use super::cache::{lock, repeat};
use super::change::{self, fence};
use super::observe::{self, families};
use super::recovery::{distrust, marker};
use super::state::Engine;
use super::timer::WriteAccess;
use super::{audit, bloom, cache, commands_seen, gate, load, mark, queue, tag, wait};
use crate::gate::Gates;
use crate::host::{
    BlockedId, Context, Deferred, Event, Incoming, Instance, KeyEvents, KeyName, Module, NodeId,
    Source,
};
use crate::mark::NodeMarks;
use crate::names::Names;
use crate::time::Millis;

impl Module for Engine {
    #[inline(always)]
    fn instance() -> &'static Instance<Self> {
        static ENGINE: Instance<Engine> = Instance::empty();
        &ENGINE
    }

    fn on_start(&self, ctx: &mut impl Context) {
        marker::consume(self, ctx);
        apply_settings(self);
    }

    fn on_shutdown(&self, ctx: &mut impl Context) {
        marker::leave(self, ctx);
    }

    /// Each job does a bounded amount of work, and returns when it is next needed.
    fn on_timer(&self, ctx: &mut impl Context, now: Millis) -> Millis {
        marker::timer_ran(self);
        let access = WriteAccess::of(&*self.host);
        // This comes first, as it takes what has been written for sent.
        mark::keep_up(self, now)
            .min(distrust::resend(self, ctx, access, now))
            .min(bloom::doubt::send_soon(self, ctx, access, now))
            .min(lock::release_undelivered(self, ctx, access, now))
            .min(repeat::fire(self, ctx, access, now))
            .min(change::timeout::run(self, ctx, access, now))
            .min(tag::imports::tell_replicas(self, ctx, access, now))
            .min(tag::sweep::run(self, ctx, access, now))
            .min(tag::cluster::keep_up(self, access, now))
            // A load that has ended here makes room for a waiter.
            .min(gate::sweep(self, now))
            .min(wait::serve(self, ctx, access, now))
            .min(audit::choose::keep_up(self, ctx, now))
            .min(audit::judge::conclude(self, now))
            .min(families::keep_time(self, now))
            .min(load::drop_silent(self, now))
    }

    fn on_event(&self, event: Event) {
        match event {
            Event::Flushed(flushed) => {
                rearrange(self, |names| names.retain(|db| flushed.is_some_and(|it| it != db)));
            }
            Event::DbsSwapped(first, second) => {
                self.databases.with(|databases| databases.swap(first, second));
                let swapped = |db| {
                    if db == first {
                        second
                    } else if db == second {
                        first
                    } else {
                        db
                    }
                };
                rearrange(self, |names| names.renumber(swapped));
            }
            Event::RoleChanged { promoted } => role_changed(self, promoted),
            Event::LoadStarted(source) => {
                self.repeats.with(|repeats| repeats.load_started());
                self.changes.with(|changes| changes.load_started());
                self.tags.with(|tags| tags.start_over(self.random()));
                self.marks.with(|marks| marks.own = NodeMarks::new(self.random()));
                // A replica may go on serving its old keys meanwhile, and drop them with no flush.
                self.entries.with(|names| names.renumber(|_| -1));
                // No filter sees the commands of an AOF.
                if source == Source::Aof {
                    self.host.watch_keys(KeyEvents::Moves);
                }
                marker::load_started(self, source);
            }
            Event::LoadEnded { succeeded } => {
                self.repeats.with(|repeats| repeats.load_ended(succeeded));
                self.changes.with(|changes| changes.load_ended(succeeded));
                self.entries.with(|names| names.retain(|db| db >= 0 || !succeeded));
                fence::note_all(self);
                marker::load_ended(self, succeeded);
            }
            Event::Saved => marker::saved(self),
            Event::Forked => {
                send_again(self);
                self.marks.with(|marks| marks.look_at_replicas());
            }
            Event::ReplicaOnline => {
                repeat::replica_joined(self);
                send_again(self);
                mark::replicas_changed(self);
            }
            Event::ReplicaOffline => mark::replicas_changed(self),
            Event::ConfigChanged => apply_settings(self),
            Event::ClientLeft(client) => {
                wait::left(self, client);
                self.callers.with(|callers| callers.remove_client(client));
            }
            Event::Undelivered(reply) => cache::wait::undelivered(self, reply),
        }
    }

    fn on_key_event(&self, ctx: &mut impl Context, event: &[u8], key: KeyName) {
        distrust::on_key_event(self, ctx, event, key);
        match event {
            b"evicted" => queue::eviction::evicted(self, ctx, key),
            b"rename_to" | b"move_to" => commands_seen::key_arrived(self, ctx, key),
            _ => {}
        }
    }

    #[inline(always)]
    fn wants_command(name: &[u8]) -> bool {
        commands_seen::is_of_interest(name)
    }

    #[inline(always)]
    fn on_command(&self, name: &[u8], command: &mut impl Incoming) {
        commands_seen::see(self, name, command);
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

/// Whole databases have changed, with no word to each key.
fn rearrange(engine: &Engine, change: impl Fn(&mut Names)) {
    engine.entries.with(&change);
    distrust::rearrange(engine, change);
    fence::note_all(engine);
    wait::wake_all(engine);
}

fn role_changed(engine: &Engine, promoted: bool) {
    // The tokens that are out will come back to another server.
    engine.gates.with(Gates::reset);
    engine.loads.with(|loads| loads.forget_all(engine.random()));
    engine.tags.with(|tags| tags.disown_rounds(engine.random()));
    engine.marks.with(|marks| {
        marks.own.change_origin(engine.random());
        marks.cluster.lose_all();
    });
    engine.filters.role_changes.update(|count| count + 1);
    fence::note_all(engine);
    if promoted {
        bloom::doubt::doubt_all(engine);
        mark::replicas_changed(engine);
    }
    wait::wake_all(engine);
    engine.host.run_timer_by(0);
}

/// What a snapshot leaves out follows it as effects.
fn send_again(engine: &Engine) {
    distrust::send_again(engine);
    change::stored::send_again(engine);
    engine.host.run_timer_by(0);
}

fn apply_settings(engine: &Engine) {
    let settings = &engine.settings;
    settings.forget_memory();
    settings.gates.with(|specs| engine.gates.with(|gates| gates.configure(specs.clone())));
    settings.families.with(|naming| engine.families.with(|families| families.rename(naming)));
    if settings.trust_snapshots.get() {
        distrust::update(engine, |names| *names = Names::default());
    }
    audit::choose::configure(engine);
    commands_seen::watch_if_needed(engine);
    // Callers at a gate may have to move on, and a limit may have been lowered.
    engine.host.run_timer_by(0);
}

//! Cacheguard: a Redis module that defends a database against its own cache.
//!
//! `commands` parses and replies, `engine` keeps what lives between commands, the public modules
//! are its pure rules, and `host` alone calls the server. `docs/architecture.md` is the tour.

pub mod bloom;
pub mod cache;
pub mod doctor;
pub mod error;
pub mod gate;
pub mod observe;
pub mod queue;
pub mod syntax;
pub mod tag;
pub mod time;
pub mod wait;

mod commands;
mod engine;
mod failpoint;
mod host;
mod words;

use engine::observe::families;
use engine::{background, gates, info, queues, settings, tags};

host::entry_point!(load);

fn load(setup: &mut host::Setup) -> error::Result {
    setup.native::<cache::Entry>()?;
    setup.native::<queues::StoredQueue>()?;
    setup.native::<engine::filters::StoredFilter>()?;
    settings::register(setup)?;
    setup.text(&gates::SETTING)?;
    setup.text(&families::SETTING)?;
    setup.load_settings()?;
    commands::register(setup)?;
    setup.info(info::report)?;
    // Nothing from here on can fail.
    setup.timer(background::on_timer);
    settings::PLAIN_GET.apply(setup.ctx());
    gates::SETTING.apply();
    families::SETTING.apply();
    families::reset();
    setup.cluster_messages(tags::cluster::on_message);
    setup.listen(background::on_event);
    Ok(())
}

//! One [`Engine`] owns all that lives between commands. The functions here apply the pure rules to it,
//! and to a server that they know only by the traits of `host`.

pub mod audit;
pub mod bloom;
pub mod cache;
pub mod change;
pub mod effects;
pub mod gate;
pub mod mark;
pub mod memory;
pub mod observe;
pub mod queue;
pub mod recovery;
pub mod tag;
pub mod wait;

mod background;
mod commands_seen;
mod databases;
mod load;
mod part;
mod settings;
mod state;
mod stats;
mod timer;

pub use settings::Settings;
pub use state::Engine;
pub use stats::Stat;
pub use timer::PAUSE_RETRY;

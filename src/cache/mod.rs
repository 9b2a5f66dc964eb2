//! The rules of a cached key, with no I/O: time and randomness come in as arguments.

mod answer;
mod batch;
mod content;
mod entry;
mod floor;
mod holds;
mod jitter;
pub mod record;
mod round;
mod schedule;
mod state;
mod token;
mod write;

#[cfg(test)]
mod model_test;

pub use answer::{Answer, Reading, Status};
pub use batch::BatchId;
pub use content::Content;
pub use entry::{Entry, Relocate};
pub use floor::{Floor, Version};
pub use holds::Holds;
pub use jitter::Jitter;
pub use round::{Lease, Round};
pub use schedule::{Pending, Repeat, Schedule};
pub use state::{Form, State};
pub use token::Token;
pub use write::{Condition, Fill, Write};

//! The rules of a cached key, with no I/O: time and randomness come in as arguments.

mod db_key;
mod entry;
mod jitter;
mod schedule;
mod state;
mod token;

#[cfg(test)]
mod model_test;

pub use db_key::DbKey;
pub use entry::Entry;
pub use jitter::Jitter;
pub use schedule::{Pending, Repeat, Schedule};
pub use state::{Answer, Content, Fill, Form, Lease, Reading, Round, State, Status};
pub use token::Token;

//! The rules of a cached key, with no I/O: time and randomness come in as arguments.

mod entry;
mod jitter;
mod place;
mod schedule;
mod state;
mod token;
mod wait_list;

#[cfg(test)]
mod model_test;

pub use entry::Entry;
pub use jitter::Jitter;
pub use place::Place;
pub use schedule::{Pending, Repeat, Schedule};
pub use state::{Answer, Content, Fill, Form, Lease, Reading, Round, State, Status};
pub use token::Token;
pub use wait_list::{Lane, WaitList, WaiterId};

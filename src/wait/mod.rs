//! The order in which waiters are served, and what is handed over to them.
//! There is no I/O here, and time is an argument.

mod hand_over;
mod list;
mod serve;

pub use hand_over::{HandOver, WaiterId};
pub use list::{Lane, WaitList};
pub use serve::{Server, StillWaiting, next_visit, serve};

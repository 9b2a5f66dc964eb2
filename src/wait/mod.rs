//! The order in which waiters are served, and what is handed over to them.
//! There is no I/O here, and time is an argument.

mod hand_over;
mod line;
mod list;

pub use hand_over::HandOver;
pub use line::{Lane, Place, WaiterId};
pub use list::{WaitList, next_visit};

//! The order in which waiters are served. There is no I/O here, and time is an argument.

mod list;

pub use list::{Lane, WaitList, WaiterId};

//! Parked clients. A change to a key only marks its line as due; the timer then runs each waiter's
//! job again, oldest first, and answers those that are done.

mod lines;
mod serve;
mod visit;
mod waiters;

pub use lines::{
    count, has_room_for, left, park, queue_view, wake, wake_all, wake_queues, with_line,
};
pub use serve::{interrupt, serve};
pub use visit::{Attempt, Visit};
pub use waiters::{Job, Waiters};

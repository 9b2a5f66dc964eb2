//! Parked clients. A change to a key only marks its line as due; the timer then runs each waiter's
//! job again, oldest first, and answers those that are done.

mod job;
mod lines;
mod serve;

pub use job::{Attempt, Job, Visit};
pub use lines::{count, has_readers, memory, park, total, wake, wake_all};
pub use serve::serve;

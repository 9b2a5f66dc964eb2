//! Parked clients. A change to a key only marks its line as due; the timer then runs each waiter's
//! job again, oldest first, and answers those that are done.

mod job;
mod lines;
mod serve;

pub use job::{Attempt, Job, Visit};
pub use lines::{
    awaits_load, count, forget_grant, hand_over, has_room_for, is_lock_owed, memory, note_grant,
    park, queue_at, queue_view, total, wake, wake_all, wake_next_in_queue, wake_queues,
};
pub use serve::serve;

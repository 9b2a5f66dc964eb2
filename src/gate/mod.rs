//! Gates: a rate limit, a concurrency limit and a circuit breaker for the keys under a prefix.
//! There is no I/O here, and time is an argument.

mod all;
mod breaker;
mod clock;
mod one;
mod rate;
mod slots;
mod spec;

#[cfg(test)]
mod property_test;

pub use all::Gates;
pub use breaker::Outcome;
pub use clock::HEARTBEAT;
pub use one::{Gate, GateId, QueueView, Refusal, Request, SlotId};
pub use rate::Bucket;
pub use slots::LARGEST_BATCH;
pub use spec::{Limits, Spec, parse};

//! Gates: a rate limit, a concurrency limit and a circuit breaker for each family of keys.
//! There is no I/O here, and time is an argument.

mod all;
mod breaker;
mod one;
mod rate;
mod spec;

#[cfg(test)]
mod property_test;

pub use all::Gates;
pub use breaker::Outcome;
pub use one::{Gate, LoadId};
pub use spec::{Limits, Spec, parse};

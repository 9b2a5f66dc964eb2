//! The audit: now and then a hit is loaded again, and the fill is compared with the cached row.
//! There is no I/O here, and times are on the monotonic clock.

mod findings;
mod sampler;

pub use findings::{Findings, Mismatch, Suspect};
pub use sampler::{Rules, Sampler, parse};

//! What is recorded for operators: families, loads in flight, the busiest keys, and the doctor's facts.

pub mod checkup;
pub mod families;
pub mod info;
pub mod loads;
pub mod watched;

mod observations;

pub use observations::Observations;

//! The audit. `choose` turns a few hits into loads, and `judge` compares what those bring.

pub mod choose;
pub mod judge;

mod state;

pub use state::Audit;

//! The filter's commands.

pub mod add;
pub mod query;
pub mod rebuild;
pub mod table;

mod dump;
mod errors;
mod spec;

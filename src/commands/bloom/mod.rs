//! The filter's commands.

pub mod add;
pub mod query;
pub mod table;

mod dump;
mod errors;
mod rebuild;
mod spec;

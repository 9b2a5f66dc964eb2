//! The filter's commands.

pub mod table;

mod add;
mod dump;
mod errors;
mod query;
mod rebuild;
mod spec;

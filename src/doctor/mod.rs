//! `CACHE.DOCTOR`'s page: from facts about a server to what is wrong, and what to do about it.
//!
//! A user's bytes reach the page only through [`Quoted`](crate::error::Quoted).

mod facts;
mod page;
mod risks;
mod troubles;

pub use facts::{Facts, FamilyFacts, GateFacts, LoadFacts, QueueFacts, Recent, Settings};
pub use page::page;

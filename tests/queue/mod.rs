//! Write-behind queues.

mod commands;
mod defrag;
mod deletes;
mod limits;
mod model;

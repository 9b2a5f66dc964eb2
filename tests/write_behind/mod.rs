//! Write-behind queues.

mod commands;
mod model;

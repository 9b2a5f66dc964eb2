//! Callers parked in the server.

mod parking;
mod server_rules;

//! Callers parked in the server.

mod hand_over;
mod parking;
mod pass;
mod server_rules;

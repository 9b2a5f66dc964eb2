//! Callers parked in the server.

mod hand_over;
mod parking;
mod server_rules;
mod pass;

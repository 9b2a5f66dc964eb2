//! Callers parked in the server.

mod parking;

//! Gates on a real server.

mod admission;

//! Replicas, the AOF and the RDB.

mod copies;
mod formats;
mod pass;

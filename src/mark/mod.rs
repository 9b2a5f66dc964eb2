//! Marks, by which a client learns whether a failover or a crash can still lose its write.
//! There is no I/O here, and time is an argument.

mod cluster;
mod name;
mod node;

pub use cluster::ClusterMarks;
pub use name::{Mark, Safety};
pub use node::NodeMarks;

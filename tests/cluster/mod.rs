//! More than one node: Redis Cluster and Sentinel.

mod migration;
mod nodes;
mod sentinel;
mod traffic;

//! Integration tests: each starts real servers on loopback. One file per behaviour.

mod bloom_commands;
mod bloom_dump;
mod bloom_guard;
mod bloom_limits;
mod bloom_persistence;
mod bloom_rebuild;
mod bloom_support;
mod support;

mod access;
mod adoption;
mod arguments;
mod client_operations;
mod cluster;
mod cluster_migration;
mod copies;
mod entry_type;
mod formats;
mod gates;
mod invalidation;
mod key_operations;
mod loading;
mod locks;
mod manual;
mod repeats;
mod sentinel;
mod values;
mod waiting;
mod write_behind;
mod write_behind_model;

mod consistency;
mod fuzz;
mod load;
mod seeded;

//! Integration tests: each starts real servers on loopback. One file per behaviour.

mod bloom_commands;
mod bloom_dump;
mod bloom_guard;
mod bloom_limits;
mod bloom_persistence;
mod bloom_rebuild;
mod bloom_support;
mod support;

mod arguments;
mod entry_type;
mod gates;
mod invalidation;
mod loading;
mod locks;
mod repeats;
mod values;
mod waiting;
mod write_behind;
mod write_behind_model;

mod consistency;
mod fuzz;
mod load;
mod seeded;

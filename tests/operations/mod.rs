//! Running the module: loading it, access rules, adoption and load.

mod access;
mod adoption;
mod client_operations;
mod load;
mod loading;
mod memory_limits;
mod names;
mod panics;
mod plain_get;
mod procedures;
mod starting;

//! The Bloom filter and the guard.

mod commands;
mod dump;
mod guard;
mod limits;
mod persistence;
mod rebuild;
mod rows;

//! Integration tests: each starts real servers on loopback. One folder for each subject.

mod bloom;
mod cache;
mod change;
mod cluster;
mod consistency;
mod fuzz;
mod gate;
mod manual;
mod neighbour;
mod observe;
mod operations;
mod queue;
mod recovery;
mod storage;
mod support;
mod tag;
mod wait;

//! Integration tests: each starts real servers on loopback. One folder for each subject.

mod bloom;
mod cache;
mod cluster;
mod consistency;
mod fuzz;
mod gates;
mod manual;
mod neighbour;
mod observe;
mod operations;
mod storage;
mod support;
mod tags;
mod versions;
mod waiting;
mod write_behind;

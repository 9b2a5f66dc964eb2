//! What must hold for each parser that needs no server, whatever it is given.
//! `pure.rs` checks it on mutated input, and the targets in fuzz/ with coverage as their guide.

pub mod arguments;
pub mod dumps;
pub mod gates;
pub mod messages;
pub mod queues;
pub mod records;

use cacheguard::error::Result;

pub type Bytes = Vec<u8>;

/// The most that a case may make a filter take.
pub const LARGEST_FILTER: u64 = 256 << 10;

/// An input is a list of parts: a command's arguments, or stored records.
pub struct Parser {
    /// Inputs that it accepts, from which the fuzzers start.
    pub valid: fn() -> Vec<Vec<Bytes>>,
    /// Panics on a fault, and returns whether the input was accepted.
    pub check: fn(&[Bytes]) -> bool,
}

pub fn split(line: &str) -> Vec<Bytes> {
    line.split_whitespace().map(Bytes::from).collect()
}

/// An error is one short line, whatever was typed.
fn accepted<T>(parsed: Result<T>, check: impl FnOnce(T)) -> bool {
    let Err(error) = parsed.map(check) else { return true };
    let error = error.to_string();
    assert!(error.starts_with("ERR ") && error.len() < 1000, "{error}");
    assert!(!error.contains(['\r', '\n', '\0']), "{error:?}");
    false
}

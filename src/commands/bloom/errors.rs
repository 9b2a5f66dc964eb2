//! Errors that several of the filter's commands give.

use crate::error::Error;
use crate::host::Argument;

/// The server's own error, for what an arity cannot express.
pub fn wrong_arity(argv: &[impl Argument]) -> Error {
    let name = argv[0].bytes().to_ascii_lowercase();
    Error::new(format!("ERR wrong number of arguments for '{}' command", name.escape_ascii()))
}

pub fn not_found() -> Error {
    Error::new("ERR not found")
}

//! The error that a client sees.

use std::fmt;

pub type Result<T = ()> = std::result::Result<T, Error>;

/// An error reply, starting with its code (`ERR`, `WRONGTYPE`, ...).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<str>);

impl Error {
    #[cold]
    pub fn new(message: impl Into<Box<str>>) -> Self {
        Self(message.into())
    }

    pub fn wrong_type() -> Self {
        Self::new("WRONGTYPE Operation against a key holding the wrong kind of value")
    }

    pub fn out_of_memory() -> Self {
        Self::new("OOM command not allowed when used memory > 'maxmemory'.")
    }

    /// After a panic.
    pub fn internal() -> Self {
        Self::new("ERR internal error in the cache module: see the server's log")
    }

    /// The message without a leading `ERR`, for quoting in another.
    pub fn cause(&self) -> &str {
        self.0.strip_prefix("ERR ").unwrap_or(&self.0)
    }

    /// Stored or replicated data that no release can have written.
    pub fn damaged(what: &str) -> Self {
        Self::new(format!("ERR damaged {what}"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Shows a user's bytes in a message: quoted, escaped and cut short.
pub struct Quoted<'a>(pub &'a [u8]);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 64;
        let (shown, more) =
            if self.0.len() > SHOWN { (&self.0[..SHOWN], "...") } else { (self.0, "") };
        write!(f, "'{}{more}'", shown.escape_ascii())
    }
}

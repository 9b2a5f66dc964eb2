//! Views that began before their token, open changes, and marks.

mod marks;
mod open;
mod views;

use crate::support::{Client, Reply};

/// Loads a key and fills it with these further options. Returns the fill's reply.
#[track_caller]
fn fill(c: &mut Client, key: &str, options: &str) -> Reply {
    let token = c.lock(&format!("CACHE.GETLOCK {key} 1h"));
    c.call(&format!("CACHE.SETJITTER {key} row 1h 0 TOKEN {token} {options}"))
}

const STORED: Reply = Reply::Int(3_600_000);

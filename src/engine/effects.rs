//! An effect is the result of a change, with absolute times, as replicas and the AOF get it. Each
//! kind is a stored format and ends in its version; old kinds must stay readable.

use std::ffi::CStr;

/// `CACHE.APPLY key kind ...`, the one internal command.
pub const APPLY: &CStr = c"cache.apply";

//! An effect is the result of a change, with absolute times, as replicas and the AOF get it. Each
//! kind is a stored format and ends in its version; old kinds must stay readable.

use std::ffi::CStr;

use crate::host::{Host, Section};

/// `CACHE.APPLY key kind ...`, the one internal command.
pub const APPLY: &CStr = c"cache.apply";

/// Sending a lot of state again has to wait while this holds, lest the replicas' buffers overflow.
pub(super) fn replicas_are_behind(host: &dyn Host) -> bool {
    let lag =
        host.info(Section::Memory, c"mem_clients_slaves").and_then(|bytes| bytes.parse().ok());
    lag > Some(1_u64 << 20)
}

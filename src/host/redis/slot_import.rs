//! The receiving end of Redis's atomic slot migration.

use std::ffi::{c_int, c_uint, c_void};
use std::sync::LazyLock;

use redis_module::raw;

use super::string::RedisString;

type KeySlot = unsafe extern "C" fn(*mut raw::RedisModuleString) -> c_uint;
type CanAccessSlot = unsafe extern "C" fn(c_int) -> c_int;

/// Redis has both from 8.4, along with atomic migration.
static API: LazyLock<Option<(KeySlot, CanAccessSlot)>> = LazyLock::new(|| {
    let (mut key_slot, mut can_access) = (None::<KeySlot>, None::<CanAccessSlot>);
    for (name, found) in [
        (c"RedisModule_ClusterKeySlot", (&raw mut key_slot).cast::<c_void>()),
        (c"RedisModule_ClusterCanAccessKeysInSlot", (&raw mut can_access).cast()),
    ] {
        // SAFETY: the server writes the function's address if it has one of that name.
        unsafe { api!(RedisModule_GetApi(name.as_ptr(), found)) };
    }
    key_slot.zip(can_access)
});

/// Whether a key that is being written comes by atomic migration. Nothing else writes to a slot
/// that is closed to clients: one that migrates key by key is open to them.
pub(super) fn arrives_by_slot_import(name: &[u8]) -> bool {
    // SAFETY: the name is live, and its slot is a valid one.
    API.is_some_and(|(key_slot, can_access)| unsafe {
        can_access(key_slot(RedisString::new(name).raw()).cast_signed()) == 0
    })
}

//! Who a client is.

use std::ffi::CStr;
use std::mem;

use redis_module::raw;

use super::context::Ctx;
use super::ffi::OK;
use super::string::OwnedStr;

impl Ctx<'_> {
    /// Zero if there is no caller.
    #[inline]
    pub fn client_id(&self) -> u64 {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_GetClientId(self.raw)) }
    }

    /// The name of a connection's user. `None` for a script, for another module, and once the client
    /// has gone.
    pub(super) fn user_of(&self, id: u64) -> Option<OwnedStr> {
        // SAFETY: the name is a new string or null. `GetCurrentUserName` would crash on a caller
        // that has no user.
        unsafe { OwnedStr::from_raw(api!(RedisModule_GetClientUserNameById(self.raw, id))) }
    }

    pub fn client_address(&self, id: u64) -> Option<String> {
        // Valkey would also find the client of a running script, and crash for want of its socket.
        self.user_of(id)?;
        // SAFETY: all zeroes is a valid record, which the server fills in as far as its version says.
        let (info, status) = unsafe {
            let mut info = raw::RedisModuleClientInfo { version: 1, ..mem::zeroed() };
            let status = api!(RedisModule_GetClientInfoById((&raw mut info).cast(), id));
            (info, status)
        };
        let host = CStr::from_bytes_until_nul(bytemuck::cast_slice(&info.addr)).ok()?;
        (status == OK).then(|| format!("{}:{}", host.to_bytes().escape_ascii(), info.port))
    }

    /// What `CLIENT SETNAME` gave. Servers before Redis 7.0.3 do not tell.
    pub fn client_name(&self, id: u64) -> Option<OwnedStr> {
        // SAFETY: the context is live and frees nothing by itself, so the reference is ours.
        unsafe { OwnedStr::from_raw(raw::RedisModule_GetClientNameById?(self.raw, id)) }
    }
}

//! Who a client is.

use std::ffi::CStr;
use std::mem;

use redis_module::raw;

use super::ffi::{OK, detached};
use super::string::RedisString;
use crate::host::Argument;

/// The name of a connection's user. `None` for a script, for another module, and once the client
/// has gone.
pub(super) fn user_of(id: u64) -> Option<RedisString> {
    // SAFETY: the name is a new string or null. `GetCurrentUserName` would crash on a caller that
    // has no user.
    unsafe { RedisString::from_raw(api!(RedisModule_GetClientUserNameById(detached(), id))) }
}

pub(super) fn describe(id: u64) -> String {
    const LONGEST_NAME: usize = 64;
    // SAFETY: the reference is ours. Servers before Redis 7.0.3 do not have the function.
    let name = unsafe {
        raw::RedisModule_GetClientNameById
            .and_then(|get| RedisString::from_raw(get(detached(), id)))
    };
    let name = name.as_ref().map_or(&[][..], RedisString::bytes);
    let name = name[..name.len().min(LONGEST_NAME)].escape_ascii();
    format!("id={id} name={name} addr={}", address(id).unwrap_or("gone".into()))
}

fn address(id: u64) -> Option<String> {
    // Valkey would also find the client of a running script, and crash for want of its socket.
    user_of(id)?;
    // SAFETY: all zeroes is a valid record, which the server fills in as far as its version says.
    let (info, status) = unsafe {
        let mut info = raw::RedisModuleClientInfo { version: 1, ..mem::zeroed() };
        let status = api!(RedisModule_GetClientInfoById((&raw mut info).cast(), id));
        (info, status)
    };
    let host = CStr::from_bytes_until_nul(bytemuck::cast_slice(&info.addr)).ok()?;
    (status == OK).then(|| format!("{}:{}", host.to_bytes().escape_ascii(), info.port))
}

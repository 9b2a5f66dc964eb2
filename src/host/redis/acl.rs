//! Asking again, later, whether a client may run the command that it sent.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::LazyLock;

use redis_module::raw::{self, RedisModuleString, RedisModuleUser};

use super::clients::user_of;
use super::ffi::OK;
use super::string::RedisString;
use crate::host::Argument;

type CheckInDb = unsafe extern "C" fn(
    user: *mut RedisModuleUser,
    argv: *mut *mut RedisModuleString,
    argc: c_int,
    db: c_int,
    reason: *mut c_int,
) -> c_int;

/// Valkey 9.1 has rules for databases, and its older check refuses every user who has one.
static CHECK_IN_DB: LazyLock<Option<CheckInDb>> = LazyLock::new(|| {
    let mut function: Option<CheckInDb> = None;
    let (name, found) = (c"ValkeyModule_ACLCheckPermissions", &raw mut function);
    // SAFETY: the server writes the function's address if it has one of that name.
    unsafe { api!(RedisModule_GetApi(name.as_ptr(), found.cast::<c_void>())) };
    function
});

/// A copy of a command, and the name of its user, so that the rules are those of the moment.
pub(super) struct Permission {
    user: RedisString,
    db: c_int,
    argv: Box<[RedisString]>,
}

impl Permission {
    /// `None` if there are no rules to ask: the caller's user is one that a module keeps to itself.
    pub fn new(client: u64, db: c_int, argv: &[RedisString]) -> Option<Self> {
        let argv = argv.iter().map(|arg| RedisString::new(arg.bytes())).collect();
        Some(Self { user: user_of(client)?, db, argv }).filter(|kept| kept.with_rules(|_| true))
    }

    pub fn still_holds(&self) -> bool {
        let (argv, argc) = (self.argv.as_ptr().cast_mut().cast(), self.argv.len() as c_int);
        // SAFETY: a `RedisString` has the layout of its pointer, the vector is only read, and the
        // server has accepted it as a command before.
        self.with_rules(|rules| unsafe {
            OK == match *CHECK_IN_DB {
                Some(check) => check(rules, argv, argc, self.db, ptr::null_mut()),
                None => api!(RedisModule_ACLCheckCommandPermissions(rules, argv, argc)),
            }
        })
    }

    /// False if there is no such user.
    fn with_rules(&self, check: impl FnOnce(*mut raw::RedisModuleUser) -> bool) -> bool {
        // SAFETY: the handle is freed once, after its last use.
        unsafe {
            let rules = api!(RedisModule_GetModuleUserFromUserName(self.user.raw()));
            !rules.is_null() && {
                let allowed = check(rules);
                api!(RedisModule_FreeModuleUser(rules));
                allowed
            }
        }
    }
}

//! Blocked clients.
//!
//! A client is blocked with no keys and no timeout of the server's: blocking on keys never wakes
//! for an absent key on Redis 7.0, and the server's timeout races with our own answer.

use std::ffi::{c_int, c_void};
use std::ptr;

use redis_module::raw::{self, RedisModuleBlockedClient, RedisModuleCtx, RedisModuleString};

use super::{Ctx, OK, OwnedStr, Value, shielded};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct BlockedId(usize);

/// The ways in which a client stops waiting by itself. Its [`Blocked`] must then be dropped.
pub trait Parking {
    /// It disconnected, or the server has answered it with an error.
    fn left(id: BlockedId);
    /// `CLIENT UNBLOCK` asks for the reply that a timeout would give.
    fn interrupted(ctx: &mut Ctx, id: BlockedId) -> Value;
}

/// A blocked client. The server is owed one release for each, however the wait ends.
pub struct Blocked {
    handle: *mut RedisModuleBlockedClient,
    parcel: Option<Box<Parcel>>,
}

struct Parcel {
    reply: Value,
    if_undelivered: Option<Box<dyn FnOnce()>>,
}

impl Blocked {
    pub fn id(&self) -> BlockedId {
        BlockedId(self.handle.addr())
    }

    /// The reply goes out before the server next sleeps, unless the client is gone by then.
    pub fn answer(mut self, reply: Value, if_undelivered: Option<Box<dyn FnOnce()>>) {
        self.parcel = Some(Box::new(Parcel { reply, if_undelivered }));
    }
}

impl Drop for Blocked {
    fn drop(&mut self) {
        let parcel = self.parcel.take().map_or(ptr::null_mut(), Box::into_raw);
        // SAFETY: the handle is valid until this, its one release. The parcel comes back in `free`.
        unsafe { api!(RedisModule_UnblockClient(self.handle, parcel.cast())) };
    }
}

impl Ctx<'_> {
    /// Blocks the caller in place of a reply. [`super::Flags::may_block`] must hold.
    pub fn block<P: Parking>(&mut self) -> Blocked {
        // SAFETY: the context is that of a command.
        unsafe {
            let handle = api!(RedisModule_BlockClient(
                self.0,
                Some(deliver::<P>),
                Some(deliver::<P>),
                Some(free),
                0
            ));
            api!(RedisModule_SetDisconnectCallback(handle, Some(left::<P>)));
            Blocked { handle, parcel: None }
        }
    }

    /// The caller's ACL user, unless it is one that another module keeps to itself.
    pub fn user(&self) -> Option<User> {
        // SAFETY: a client that may block has a user, and the name is a new string.
        let user =
            User(unsafe { OwnedStr::from_raw(api!(RedisModule_GetCurrentUserName(self.0))) }?);
        user.with_rules(|_| true).then_some(user)
    }
}

/// Both the reply and the timeout callback: there is a parcel unless `CLIENT UNBLOCK` came first.
unsafe extern "C" fn deliver<P: Parking>(
    ctx: *mut RedisModuleCtx,
    _: *mut *mut RedisModuleString,
    _: c_int,
) -> c_int {
    // SAFETY: the context is live, and its private data is null or the parcel.
    shielded(|| unsafe {
        let parcel = api!(RedisModule_GetBlockedClientPrivateData(ctx)).cast::<Parcel>().as_mut();
        let id = BlockedId(api!(RedisModule_GetBlockedClientHandle(ctx)).addr());
        let mut ctx = Ctx::from_raw(ctx);
        match parcel {
            Some(parcel) => {
                ctx.reply().value(&parcel.reply);
                parcel.if_undelivered = None;
            }
            None => ctx.reply().value(&P::interrupted(&mut ctx, id)),
        }
    });
    OK
}

unsafe extern "C" fn free(_: *mut RedisModuleCtx, parcel: *mut c_void) {
    // SAFETY: the server gives back each parcel once, and never a null one.
    let parcel = unsafe { Box::from_raw(parcel.cast::<Parcel>()) };
    shielded(|| parcel.if_undelivered.map(|undo| undo()));
}

unsafe extern "C" fn left<P: Parking>(
    _: *mut RedisModuleCtx,
    handle: *mut RedisModuleBlockedClient,
) {
    shielded(|| P::left(BlockedId(handle.addr())));
}

/// An ACL user, by name, so that its rules are those of the moment.
pub struct User(OwnedStr);

impl User {
    pub fn may_run(&self, argv: &[OwnedStr]) -> bool {
        // SAFETY: an `OwnedStr` has the layout of its pointer, and the vector is only read.
        self.with_rules(|rules| unsafe {
            api!(RedisModule_ACLCheckCommandPermissions(
                rules,
                argv.as_ptr().cast_mut().cast(),
                argv.len() as c_int
            )) == OK
        })
    }

    /// False if there is no such user.
    fn with_rules(&self, check: impl FnOnce(*mut raw::RedisModuleUser) -> bool) -> bool {
        // SAFETY: the handle is freed once, after its last use.
        unsafe {
            let rules = api!(RedisModule_GetModuleUserFromUserName(self.0.raw()));
            !rules.is_null() && {
                let allowed = check(rules);
                api!(RedisModule_FreeModuleUser(rules));
                allowed
            }
        }
    }
}

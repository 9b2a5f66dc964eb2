//! What any callback can do: open keys, call commands, and publish a change.
//!
//! Whatever can run another module's code takes `&mut self`, and so needs every key closed.

use std::ffi::{CStr, c_int};
use std::marker::PhantomData;

use redis_module::raw;

use super::constant::Constant;
use super::ffi::OK;
use super::flags::Flags;
use super::key::{Key, KeyMut};
use super::response::Response;
use super::string::Str;
use super::word::Word;
use crate::time::{Millis, NEVER};

/// The context of one call from the server.
pub struct Ctx<'call> {
    pub(super) raw: *mut raw::RedisModuleCtx,
    call: PhantomData<&'call ()>,
}

/// The class of a keyspace event.
#[derive(Clone, Copy)]
pub enum EventClass {
    Generic = raw::REDISMODULE_NOTIFY_GENERIC as isize,
    String = raw::REDISMODULE_NOTIFY_STRING as isize,
    Module = raw::REDISMODULE_NOTIFY_MODULE as isize,
}

impl Ctx<'_> {
    /// # Safety
    /// `raw` is the context of a callback that is running, and the result does not outlive it.
    #[inline]
    pub(super) unsafe fn from_raw(raw: *mut raw::RedisModuleCtx) -> Self {
        Self { raw, call: PhantomData }
    }

    #[inline]
    fn open<'a>(&'a mut self, name: &'a Str, mode: u32) -> Key<'a> {
        // SAFETY: the handle borrows the context.
        unsafe { Key::open(self.raw, name, raw::REDISMODULE_READ | mode) }
    }

    /// Looks a key up as a read does: it counts a keyspace hit or miss, and marks the key as used.
    #[inline]
    pub fn read<'a>(&'a mut self, name: &'a Str) -> Key<'a> {
        self.open(name, 0)
    }

    /// As [`Self::read`], but leaves the key as likely to be evicted as it was.
    pub fn peek<'a>(&'a mut self, name: &'a Str) -> Key<'a> {
        self.open(name, raw::REDISMODULE_OPEN_KEY_NOTOUCH)
    }

    /// Opens a key for changing, which by itself aborts no `WATCH`. Whoever does change it must
    /// replicate that and call [`Self::changed`].
    #[inline]
    pub fn write<'a>(&'a mut self, name: &'a Str) -> KeyMut<'a> {
        KeyMut(self.open(name, raw::REDISMODULE_WRITE))
    }

    /// As [`Self::write`], but leaves the key as likely to be evicted as it was.
    pub fn write_untouched<'a>(&'a mut self, name: &'a Str) -> KeyMut<'a> {
        KeyMut(self.open(name, raw::REDISMODULE_WRITE | raw::REDISMODULE_OPEN_KEY_NOTOUCH))
    }

    /// Tells `WATCH`, client-side caches and keyspace subscribers of a change.
    pub fn changed(&mut self, name: &Str, class: EventClass, event: &CStr) {
        self.modified(name);
        self.notify(name, class, event);
    }

    /// As [`Self::changed`], with no keyspace event.
    #[inline]
    pub fn modified(&mut self, name: &Str) {
        // SAFETY: the context and the string are live.
        unsafe { api!(RedisModule_SignalModifiedKey(self.raw, name.raw())) };
    }

    /// One more keyspace event for a change that has been told.
    pub fn notify(&mut self, name: &Str, class: EventClass, event: &CStr) {
        let (class, event) = (class as c_int, event.as_ptr());
        // SAFETY: the context and the strings are live.
        unsafe { api!(RedisModule_NotifyKeyspaceEvent(self.raw, class, event, name.raw())) };
    }

    /// Sends a command to the replicas and the AOF in place of the running one.
    pub fn replicate(&self, command: &CStr, words: &[Word]) {
        let (command, format) = (command.as_ptr(), c"v".as_ptr());
        // SAFETY: "v" takes a vector of strings and its length.
        Word::lend(words, |argv| unsafe {
            api!(RedisModule_Replicate(self.raw, command, format, argv.as_ptr(), argv.len()))
        });
    }

    /// Replicates `command name args...`.
    pub fn replicate_on_key(&self, command: &CStr, name: &Str, args: &[&Str]) {
        // SAFETY: the format describes the arguments, and `&Str` is the server's own pointer.
        unsafe {
            api!(RedisModule_Replicate(
                self.raw,
                command.as_ptr(),
                c"sv".as_ptr(),
                name.raw(),
                args.as_ptr(),
                args.len()
            ))
        };
    }

    /// Replicates `SET name value [PXAT expiry]`.
    pub fn replicate_set(&self, name: &Str, value: &Str, expiry: Millis) {
        static PXAT: Constant = Constant::new(b"PXAT");
        let pxat = PXAT.share();
        let format = if expiry == NEVER { c"ss" } else { c"sssl" };
        // SAFETY: the format describes the arguments, or the first two of them.
        unsafe {
            api!(RedisModule_Replicate(
                self.raw,
                c"SET".as_ptr(),
                format.as_ptr(),
                name.raw(),
                value.raw(),
                pxat.raw(),
                expiry
            ))
        };
    }

    /// Runs a command, and replicates nothing. `None` if the server refuses to run it: there is no
    /// such command, or in a cluster this node does not serve its key.
    pub fn call(&mut self, command: &CStr, words: &[Word]) -> Option<Response<'_>> {
        self.call_with(command, c"v", words)
    }

    /// One of the server's own settings. `None` if `CONFIG` has been renamed.
    pub fn setting(&mut self, name: &str) -> Option<String> {
        let response =
            self.call(c"CONFIG", &[Word::Bytes(b"GET"), Word::Bytes(name.as_bytes())])?;
        String::from_utf8(response.texts().into_iter().nth(1)?).ok()
    }

    /// Whether the server would refuse a write command for lack of memory. The command never runs:
    /// with "W" it is refused as a write if not for memory.
    pub fn refuses_for_memory(&mut self, command: &CStr, words: &[Word]) -> bool {
        self.call_with(command, c"MWEv", words).is_none_or(|error| error.text().starts_with(b"OOM"))
    }

    fn call_with(&mut self, command: &CStr, format: &CStr, words: &[Word]) -> Option<Response<'_>> {
        let (command, format) = (command.as_ptr(), format.as_ptr());
        // SAFETY: in both formats only "v" takes arguments: a vector of strings and its length.
        Word::lend(words, |argv| unsafe {
            let reply =
                api!(RedisModule_Call(self.raw, command, format, argv.as_ptr(), argv.len()));
            Response::from_raw(reply)
        })
    }

    pub fn flags(&self) -> Flags {
        // SAFETY: the context is live.
        Flags(unsafe { api!(RedisModule_GetContextFlags(self.raw)) }.cast_unsigned())
    }

    pub fn db(&self) -> i32 {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_GetSelectedDb(self.raw)) }
    }

    /// Returns false if there is no such database.
    pub fn select(&mut self, db: i32) -> bool {
        // SAFETY: the context is live, and the server checks the number.
        unsafe { api!(RedisModule_SelectDb(self.raw, db)) == OK }
    }
}

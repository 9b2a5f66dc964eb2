//! The context of one call from the server.

use std::cell::Cell;
use std::ffi::{CStr, c_int};

use redis_module::raw;

use super::ffi::OK;
use super::key::OpenKey;
use super::string::lend;
use super::word::lend_all;
use crate::host::{Context, EventClass, Flags, Key, KeyMut, KeyName, Word};

/// The server has one selected database for each context, and each use of a key selects that key's.
/// `C` is what else the call has, such as a caller.
pub struct Ctx<C = ()> {
    pub(super) raw: *mut raw::RedisModuleCtx,
    pub(super) home: i32,
    selected: Cell<i32>,
    pub(super) caller: C,
}

impl<C> Ctx<C> {
    /// # Safety
    /// `raw` is the context of a callback that is running, and the result does not outlive it.
    #[inline(always)]
    pub(super) unsafe fn new(raw: *mut raw::RedisModuleCtx, caller: C) -> Self {
        // SAFETY: guaranteed by the caller.
        let home = unsafe { api!(RedisModule_GetSelectedDb(raw)) };
        Self { raw, home, selected: home.into(), caller }
    }

    /// Returns false if there is no such database.
    #[inline(always)]
    pub(super) fn select(&self, db: i32) -> bool {
        // SAFETY: the context is live, and the server checks the number.
        let exists =
            db == self.selected.get() || unsafe { api!(RedisModule_SelectDb(self.raw, db)) == OK };
        if exists {
            self.selected.set(db);
        }
        exists
    }

    #[inline(always)]
    fn on_key<T>(&self, name: KeyName, body: impl FnOnce(*mut raw::RedisModuleString) -> T) -> T {
        assert!(self.select(name.db), "the key's database exists");
        lend(name.text, body)
    }

    #[inline(always)]
    fn open(&mut self, name: KeyName, mode: u32) -> OpenKey<'_> {
        // SAFETY: the handle borrows the context.
        self.on_key(name, |name| unsafe {
            OpenKey::open(self.raw, name, raw::REDISMODULE_READ | mode)
        })
    }

    fn call_with(&mut self, command: &CStr, format: &CStr, words: &[Word]) -> Option<Vec<Vec<u8>>> {
        let (command, format) = (command.as_ptr(), format.as_ptr());
        // SAFETY: in each format only "v" takes arguments: a vector of strings and its length. The
        // reply's texts are copied before it is freed.
        unsafe {
            let reply = lend_all(words, |argv| {
                api!(RedisModule_Call(self.raw, command, format, argv.as_ptr(), argv.len()))
            });
            if reply.is_null() {
                return None;
            }
            let text = |reply| {
                let mut len = 0;
                let start = api!(RedisModule_CallReplyStringPtr(reply, &mut len)).cast::<u8>();
                if start.is_null() { vec![] } else { std::slice::from_raw_parts(start, len).into() }
            };
            let element = |index| api!(RedisModule_CallReplyArrayElement(reply, index));
            let texts = match api!(RedisModule_CallReplyType(reply)) as isize {
                raw::REDISMODULE_REPLY_ARRAY => {
                    (0..api!(RedisModule_CallReplyLength(reply))).map(element).map(text).collect()
                }
                _ => vec![text(reply)],
            };
            api!(RedisModule_FreeCallReply(reply));
            Some(texts)
        }
    }
}

impl<C> Drop for Ctx<C> {
    #[inline(always)]
    fn drop(&mut self) {
        self.select(self.home);
    }
}

impl<C> Context for Ctx<C> {
    #[inline(always)]
    fn read(&mut self, name: KeyName) -> impl Key {
        self.open(name, 0)
    }

    fn peek(&mut self, name: KeyName) -> impl Key {
        self.open(name, raw::REDISMODULE_OPEN_KEY_NOTOUCH)
    }

    #[inline]
    fn write(&mut self, name: KeyName) -> impl KeyMut {
        self.open(name, raw::REDISMODULE_WRITE)
    }

    fn write_untouched(&mut self, name: KeyName) -> impl KeyMut {
        self.open(name, raw::REDISMODULE_WRITE | raw::REDISMODULE_OPEN_KEY_NOTOUCH)
    }

    #[inline]
    fn modified(&mut self, name: KeyName) {
        // SAFETY: the context and the string are live.
        self.on_key(name, |name| unsafe { api!(RedisModule_SignalModifiedKey(self.raw, name)) });
    }

    #[inline]
    fn notify(&mut self, name: KeyName, class: EventClass, event: &CStr) {
        let class = match class {
            EventClass::Generic => raw::REDISMODULE_NOTIFY_GENERIC,
            EventClass::String => raw::REDISMODULE_NOTIFY_STRING,
            EventClass::Module => raw::REDISMODULE_NOTIFY_MODULE,
        } as c_int;
        // SAFETY: the context and the strings are live.
        self.on_key(name, |name| unsafe {
            api!(RedisModule_NotifyKeyspaceEvent(self.raw, class, event.as_ptr(), name))
        });
    }

    fn replicate(&mut self, command: &CStr, name: KeyName, words: &[Word]) {
        // Every fill of a string has this form, for which the server needs no vector.
        if let [Word::Str(value), Word::Constant(option), Word::Int(number)] = *words {
            // SAFETY: the format describes the arguments, and a context is used under the lock.
            self.on_key(name, |name| unsafe {
                let (command, format, option) =
                    (command.as_ptr(), c"sssl".as_ptr(), option.share());
                lend(value, |value| {
                    let option = option.raw();
                    api!(RedisModule_Replicate(
                        self.raw, command, format, name, value, option, number
                    ))
                })
            });
            return;
        }
        let (command, format) = (command.as_ptr(), c"sv".as_ptr());
        // SAFETY: "s" takes a string, and "v" a vector of strings and its length.
        self.on_key(name, |name| unsafe {
            lend_all(words, |argv| {
                let (argv, argc) = (argv.as_ptr(), argv.len());
                api!(RedisModule_Replicate(self.raw, command, format, name, argv, argc))
            })
        });
    }

    #[inline]
    fn flags(&self) -> Flags {
        // SAFETY: the context is live.
        Flags(unsafe { api!(RedisModule_GetContextFlags(self.raw)) }.cast_unsigned())
    }

    fn call(&mut self, command: &CStr, words: &[Word]) -> Option<Vec<Vec<u8>>> {
        self.call_with(command, c"v", words)
    }

    fn serves(&mut self, command: &CStr, name: KeyName) -> bool {
        self.select(name.db) && self.call(command, &[Word::Str(name.text)]).is_some()
    }

    /// With "W" the command is refused as a write if not for memory.
    fn refuses_for_memory(&mut self, command: &CStr, words: &[Word]) -> bool {
        self.call_with(command, c"MWEv", words).is_none_or(|error| error[0].starts_with(b"OOM"))
    }
}

//! Another module, which calls Cacheguard's commands and changes keys in the middle of them.
//!
//! ```text
//! NEIGHBOUR.CALL   command [arg ...]       runs a command, which may block from Redis 7.2
//! NEIGHBOUR.ABORT                          gives up the call that is blocked
//! NEIGHBOUR.ONMISS key command [arg ...]   runs a command at the next `keymiss` event of `key`
//! NEIGHBOUR.REPLY                          takes the last command's reply, as RESP; nil if none
//! NEIGHBOUR.SEND                           sends the other nodes a cluster message of type 1
//! NEIGHBOUR.HEARD                          counts the messages of that type that have come
//! ```
#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, CString, c_char, c_int, c_longlong, c_void};
use std::sync::OnceLock;
use std::{mem, ptr, slice};

/// A context, a string or a call's reply.
type Handle = *mut c_void;
type GetApi = unsafe extern "C" fn(*const c_char, *mut Handle) -> c_int;
type Command = unsafe extern "C" fn(Handle, *const Handle, c_int) -> c_int;

const OK: c_int = 0;
const NOTIFY_KEY_MISS: c_int = 1 << 11;
const REPLY_PROMISE: c_int = 12;
const MESSAGE_TYPE: u8 = 1;

static GET_API: OnceLock<GetApi> = OnceLock::new();

thread_local! {
    static PROMISE: Cell<Handle> = const { Cell::new(ptr::null_mut()) };
    static REPLY: Cell<Option<Vec<u8>>> = const { Cell::new(None) };
    static HEARD: Cell<c_longlong> = const { Cell::new(0) };
    /// The key, then the command.
    static ON_MISS: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

/// The address of `RedisModule_<name>`, or null if this server has no such function.
fn find(name: &str) -> Handle {
    let name = CString::new(format!("RedisModule_{name}")).unwrap();
    let mut function = ptr::null_mut();
    // SAFETY: the server reads the name and writes one pointer.
    unsafe { GET_API.get().unwrap()(name.as_ptr(), &mut function) };
    function
}

/// Calls a function of the server, whose signature is taken from the types written here.
macro_rules! api {
    ($name:ident($($arg:expr => $type:ty),*) $(-> $result:ty)?) => {
        mem::transmute::<Handle, unsafe extern "C" fn($($type),*) $(-> $result)?>(
            find(stringify!($name)),
        )($($arg),*)
    };
}

unsafe fn bytes(string: Handle) -> Vec<u8> {
    let mut len = 0;
    // SAFETY: the caller passes a live string.
    unsafe {
        let start = api!(StringPtrLen(string => Handle, &mut len => *mut usize) -> *const u8);
        slice::from_raw_parts(start, len).to_vec()
    }
}

unsafe fn arguments(argv: *const Handle, argc: c_int) -> Vec<Vec<u8>> {
    // SAFETY: the caller passes a command's own arguments.
    unsafe { (1..argc as usize).map(|position| bytes(*argv.add(position))).collect() }
}

unsafe fn reply_with(ctx: Handle, number: c_longlong) -> c_int {
    // SAFETY: the caller passes a command's context.
    unsafe { api!(ReplyWithLongLong(ctx => Handle, number => c_longlong) -> c_int) }
}

unsafe fn run(ctx: Handle, words: &[Vec<u8>], format: &CStr) -> Handle {
    type Call = unsafe extern "C" fn(Handle, *const c_char, *const c_char, ...) -> Handle;
    let name = CString::new(words[0].clone()).unwrap();
    // SAFETY: the caller passes a live context and a format whose one argument is "v".
    unsafe {
        let create = |word: &Vec<u8>| {
            let (start, len) = (word.as_ptr(), word.len());
            api!(CreateString(ctx => Handle, start => *const u8, len => usize) -> Handle)
        };
        let args: Vec<_> = words[1..].iter().map(create).collect();
        let call = mem::transmute::<Handle, Call>(find("Call"));
        let reply = call(ctx, name.as_ptr(), format.as_ptr(), args.as_ptr(), args.len());
        args.into_iter().for_each(|arg| api!(FreeString(ctx => Handle, arg => Handle)));
        reply
    }
}

/// Copies a call's reply for `NEIGHBOUR.REPLY`, and frees it.
unsafe fn keep(reply: Handle) {
    let mut len = 0;
    // SAFETY: the caller owns the reply.
    unsafe {
        let start = api!(CallReplyProto(reply => Handle, &mut len => *mut usize) -> *const u8);
        REPLY.set(Some(slice::from_raw_parts(start, len).to_vec()));
        api!(FreeCallReply(reply => Handle));
    }
}

/// Replies 1 if the call is blocked.
unsafe extern "C" fn call(ctx: Handle, argv: *const Handle, argc: c_int) -> c_int {
    let format = if find("CallReplyPromiseAbort").is_null() { c"!Ev" } else { c"!EKv" };
    // SAFETY: the server calls this as a command, and a promise is kept until it ends.
    unsafe {
        let reply = run(ctx, &arguments(argv, argc), format);
        let blocked = api!(CallReplyType(reply => Handle) -> c_int) == REPLY_PROMISE;
        if blocked {
            api!(CallReplyPromiseSetUnblockHandler(
                reply => Handle,
                unblocked => unsafe extern "C" fn(Handle, Handle, Handle),
                ptr::null_mut() => Handle
            ));
            PROMISE.set(reply);
        } else {
            keep(reply);
        }
        reply_with(ctx, blocked.into())
    }
}

unsafe extern "C" fn unblocked(_: Handle, reply: Handle, _: Handle) {
    // SAFETY: the handler owns the reply, and the promise has ended.
    unsafe {
        keep(reply);
        api!(FreeCallReply(PROMISE.take() => Handle));
    }
}

/// Replies 1 if a call was given up.
unsafe extern "C" fn abort(ctx: Handle, _: *const Handle, _: c_int) -> c_int {
    let promise = PROMISE.get();
    // SAFETY: the promise is live, and its handler never runs once it is aborted.
    unsafe {
        let aborted = !promise.is_null()
            && api!(CallReplyPromiseAbort(promise => Handle, ptr::null_mut() => Handle) -> c_int)
                == OK;
        if aborted {
            api!(FreeCallReply(PROMISE.take() => Handle));
        }
        reply_with(ctx, aborted.into())
    }
}

unsafe extern "C" fn on_miss(ctx: Handle, argv: *const Handle, argc: c_int) -> c_int {
    // SAFETY: the server calls this as a command.
    unsafe {
        ON_MISS.set(arguments(argv, argc));
        reply_with(ctx, 1)
    }
}

unsafe extern "C" fn missed(ctx: Handle, _: c_int, _: *const c_char, key: Handle) -> c_int {
    // SAFETY: the server passes a live context and key name.
    unsafe {
        if ON_MISS.with_borrow(|words| words.first() == Some(&bytes(key))) {
            keep(run(ctx, &ON_MISS.take()[1..], c"!Ev"));
        }
    }
    OK
}

unsafe extern "C" fn take_reply(ctx: Handle, _: *const Handle, _: c_int) -> c_int {
    // SAFETY: the server calls this as a command, and copies the bytes.
    unsafe {
        match REPLY.take() {
            Some(reply) => api!(ReplyWithStringBuffer(
                ctx => Handle,
                reply.as_ptr() => *const u8,
                reply.len() => usize
            ) -> c_int),
            None => api!(ReplyWithNull(ctx => Handle) -> c_int),
        }
    }
}

unsafe extern "C" fn send(ctx: Handle, _: *const Handle, _: c_int) -> c_int {
    // SAFETY: the server calls this as a command, and copies the message. No target means all nodes.
    unsafe {
        let status = api!(SendClusterMessage(
            ctx => Handle,
            ptr::null() => *const c_char,
            MESSAGE_TYPE => u8,
            c"hello".as_ptr() => *const c_char,
            5 => u32
        ) -> c_int);
        reply_with(ctx, (status == OK).into())
    }
}

extern "C" fn receive(_: Handle, _: *const c_char, _: u8, _: *const u8, _: u32) {
    HEARD.set(HEARD.get() + 1);
}

unsafe extern "C" fn heard(ctx: Handle, _: *const Handle, _: c_int) -> c_int {
    // SAFETY: the server calls this as a command.
    unsafe { reply_with(ctx, HEARD.get()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn RedisModule_OnLoad(ctx: Handle, _: *const Handle, _: c_int) -> c_int {
    let commands: [(&CStr, Command); 6] = [
        (c"neighbour.call", call),
        (c"neighbour.abort", abort),
        (c"neighbour.onmiss", on_miss),
        (c"neighbour.reply", take_reply),
        (c"neighbour.send", send),
        (c"neighbour.heard", heard),
    ];
    // SAFETY: a context begins with a pointer to `RedisModule_GetApi`.
    unsafe {
        GET_API.get_or_init(|| *ctx.cast::<GetApi>());
        // With a name of nine characters, the server would keep its messages apart from all others.
        api!(SetModuleAttribs(
            ctx => Handle, c"other".as_ptr() => *const c_char, 1 => c_int, 1 => c_int
        ));
        for (name, command) in commands {
            api!(CreateCommand(
                ctx => Handle,
                name.as_ptr() => *const c_char,
                command => Command,
                c"".as_ptr() => *const c_char,
                0 => c_int, 0 => c_int, 0 => c_int
            ) -> c_int);
        }
        api!(RegisterClusterMessageReceiver(
            ctx => Handle,
            MESSAGE_TYPE => u8,
            receive => extern "C" fn(Handle, *const c_char, u8, *const u8, u32)
        ));
        api!(SubscribeToKeyspaceEvents(
            ctx => Handle,
            NOTIFY_KEY_MISS => c_int,
            missed => unsafe extern "C" fn(Handle, c_int, *const c_char, Handle) -> c_int
        ) -> c_int)
    }
}

//! The command table, and its handlers. A handler parses, calls the engine and replies.

/// Makes a handler for a real server out of one for any.
macro_rules! handler {
    ($function:path) => {
        $crate::host::redis::Handler::of(
            #[inline(always)]
            |engine, call, argv| $function(engine, call, argv),
        )
    };
}

pub mod apply;
pub mod bloom;
pub mod cache;
pub mod inspect;
pub mod mark;

mod gate;
mod observe;
mod queue;
mod register;
mod table;

pub use register::register;

//! The module's one timer, which only ever needs to know the earliest time that it is wanted.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr;

use redis_module::raw;

use super::context::Ctx;
use super::enter::enter;
use super::ffi::detached;
use crate::host::Module;
use crate::time::{DAY, Millis, NEVER, SECOND};

#[derive(Default)]
pub(super) struct Timer(Cell<Option<(raw::RedisModuleTimerID, Millis)>>);

#[inline]
pub(super) fn precise_now() -> Millis {
    // SAFETY: the function takes no arguments.
    unsafe { api!(RedisModule_Milliseconds()) }
}

impl Timer {
    pub fn run_by<M: Module>(&'static self, time: Millis) {
        if time >= self.0.get().map_or(NEVER, |(_, due)| due) {
            return;
        }
        // Capped, because the server adds the delay to its clock unchecked.
        let delay = (time - precise_now()).clamp(0, DAY);
        let data = ptr::from_ref(self).cast_mut().cast();
        // SAFETY: the context is static, and the cell never names a timer that is running or has run.
        unsafe {
            if let Some((id, _)) = self.0.get() {
                api!(RedisModule_StopTimer(detached(), id, ptr::null_mut()));
            }
            let id = api!(RedisModule_CreateTimer(detached(), delay, Some(fire::<M>), data));
            self.0.set(Some((id, time)));
        }
    }
}

unsafe extern "C" fn fire<M: Module>(ctx: *mut raw::RedisModuleCtx, data: *mut c_void) {
    // SAFETY: the data is the timer. The context is live for this call, under the server's lock.
    unsafe {
        let (timer, now) = (&*data.cast::<Timer>(), precise_now());
        timer.0.take();
        let next = enter(|module: &M| module.on_timer(&mut Ctx::new(ctx, ()), now));
        timer.run_by::<M>(next.unwrap_or(now + SECOND));
    }
}

//! A timer that only ever needs to know the earliest time that it is wanted.

use std::ffi::c_void;
use std::ptr;

use redis_module::raw;

use super::load::detached;
use super::{Ctx, Global, precise_now, shielded};
use crate::time::{DAY, Millis, NEVER, SECOND};

pub struct Timer {
    /// Does what is due, and returns when it should next run.
    run: fn(&mut Ctx, Millis) -> Millis,
    armed: Global<Option<(raw::RedisModuleTimerID, Millis)>>,
}

impl Timer {
    pub const fn new(run: fn(&mut Ctx, Millis) -> Millis) -> Self {
        Self { run, armed: Global::new(None) }
    }

    /// Has it run no later than `time`: if that is past, as soon as the server has answered the
    /// commands that it has read. This is safe to call while the keyspace is in mid-change.
    pub fn run_by(&'static self, time: Millis) {
        self.armed.with(|armed| {
            if time >= armed.map_or(NEVER, |(_, due)| due) {
                return;
            }
            let data = ptr::from_ref(self).cast_mut().cast();
            // SAFETY: the context and the timer are static, and `armed` never names a timer that
            // is running or has run.
            unsafe {
                if let Some((id, _)) = *armed {
                    api!(RedisModule_StopTimer(detached(), id, ptr::null_mut()));
                }
                // Capped, because the server adds the delay to its clock unchecked.
                let delay = (time - precise_now()).clamp(0, DAY);
                *armed = Some((
                    api!(RedisModule_CreateTimer(detached(), delay, Some(fire), data)),
                    time,
                ));
            }
        });
    }
}

unsafe extern "C" fn fire(ctx: *mut raw::RedisModuleCtx, data: *mut c_void) {
    // SAFETY: the context is live for this call, and `data` is the static timer.
    let (mut ctx, timer) = unsafe { (Ctx::from_raw(ctx), &*data.cast::<Timer>()) };
    shielded(|| {
        timer.armed.with(Option::take);
        let now = precise_now();
        timer.run_by(shielded(|| (timer.run)(&mut ctx, now)).unwrap_or(now + SECOND));
    });
}

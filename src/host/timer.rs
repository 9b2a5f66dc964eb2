//! The module's one timer, which only ever needs to know the earliest time that it is wanted.

use std::ffi::c_void;
use std::ptr;

use redis_module::raw;

use super::callback::{catch, under_lock};
use super::context::Ctx;
use super::ffi::detached;
use super::global::Global;
use super::server::precise_now;
use super::setup::Setup;
use crate::time::{DAY, Millis, NEVER, SECOND};

/// Does what is due, and returns when it should next run.
type Work = fn(&mut Ctx, Millis) -> Millis;

static WORK: Global<Work> = Global::new(|_, _| NEVER);
static ARMED: Global<Option<(raw::RedisModuleTimerID, Millis)>> = Global::new(None);

impl Setup<'_> {
    pub fn timer(&mut self, work: Work) {
        WORK.with(|current| *current = work);
    }
}

/// Has the timer run no later than `time`: if that is past, as soon as the server has answered the
/// commands that it has read. This is safe to call while the keyspace is in mid-change.
pub fn run_timer_by(time: Millis) {
    ARMED.with(|armed| {
        if time >= armed.map_or(NEVER, |(_, due)| due) {
            return;
        }
        // Capped, because the server adds the delay to its clock unchecked.
        let delay = (time - precise_now()).clamp(0, DAY);
        // SAFETY: the context is static, and `armed` never names a timer that is running or has run.
        unsafe {
            if let Some((id, _)) = *armed {
                api!(RedisModule_StopTimer(detached(), id, ptr::null_mut()));
            }
            let id = api!(RedisModule_CreateTimer(detached(), delay, Some(fire), ptr::null_mut()));
            *armed = Some((id, time));
        }
    });
}

unsafe extern "C" fn fire(ctx: *mut raw::RedisModuleCtx, _: *mut c_void) {
    // SAFETY: the context is live for this call, which the server makes under its lock.
    unsafe {
        under_lock(|| {
            ARMED.with(Option::take);
            let (work, now) = (WORK.with(|work| *work), precise_now());
            run_timer_by(catch(|| work(&mut Ctx::from_raw(ctx), now)).unwrap_or(now + SECOND));
        });
    }
}

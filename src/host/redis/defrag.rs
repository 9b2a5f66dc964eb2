//! Active defragmentation.

use std::ffi::c_ulong;
use std::ptr;

use redis_module::raw;

use super::alloc::{is_server_block, with_placement};
use super::ffi::OK;

/// One step of active defragmentation.
pub struct Defrag(pub(super) *mut raw::RedisModuleDefragCtx);

impl Defrag {
    /// Moves a box's contents if the allocator would rather have them elsewhere.
    pub fn relocate<T>(&mut self, boxed: &mut Box<T>) {
        if is_server_block(&**boxed) {
            // SAFETY: the box is taken out and put back, around the block that now holds its value.
            unsafe {
                let block = Box::into_raw(ptr::read(boxed));
                ptr::write(boxed, Box::from_raw(self.block(block)));
            }
        }
    }

    pub fn relocate_slice<T>(&mut self, boxed: &mut Box<[T]>) {
        if is_server_block(&**boxed) {
            // SAFETY: as in `relocate`; the length does not change.
            unsafe {
                let slice = Box::into_raw(ptr::read(boxed));
                let moved =
                    ptr::slice_from_raw_parts_mut(self.block(slice.cast::<T>()), slice.len());
                ptr::write(boxed, Box::from_raw(moved));
            }
        }
    }

    /// For memory that cannot be moved, but can be allocated again. By itself the allocator would
    /// hand back the blocks that were just freed, so those that `body` takes are moved at once, if
    /// they lie in sparse pages.
    pub fn reallocate<T>(&mut self, body: impl FnOnce(&mut Self) -> T) -> T {
        // SAFETY: a `Defrag` is only lent for its callback, and cannot leave the thread.
        unsafe { with_placement(self.0, || body(self)) }
    }

    /// # Safety
    /// `block` starts an allocation of the server's, and only the returned pointer is used after.
    pub(super) unsafe fn block<T>(&mut self, block: *mut T) -> *mut T {
        // SAFETY: guaranteed by the caller.
        let moved = unsafe { api!(RedisModule_DefragAlloc(self.0, block.cast())) };
        if moved.is_null() { block } else { moved.cast() }
    }

    /// Where the previous step on this key stopped, or 0.
    pub fn cursor(&self) -> u64 {
        let mut cursor: c_ulong = 0;
        // SAFETY: the context is live; the call leaves `cursor` alone if there is none.
        unsafe { api!(RedisModule_DefragCursorGet(self.0, &mut cursor)) };
        cursor
    }

    /// If this step's time is up, notes `cursor` for the next one and returns true.
    pub fn pause_at(&mut self, cursor: u64) -> bool {
        // SAFETY: the context is live.
        unsafe {
            api!(RedisModule_DefragShouldStop(self.0)) != 0
                && api!(RedisModule_DefragCursorSet(self.0, cursor)) == OK
        }
    }
}

//! Memory comes from the server, so that `maxmemory`, `INFO memory` and defrag all see it.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::c_ulong;
use std::ptr;

use redis_module::raw;

/// The alignment that every server's allocator gives to a size that is a multiple of it.
const SERVER_ALIGN: usize = 16;

/// Unlike the crate's `RedisAlloc`, this returns null on failure, so `try_reserve` works, and it
/// uses the system's allocator in a test or benchmark, where there is no server.
struct ServerAlloc;

#[global_allocator]
static ALLOCATOR: ServerAlloc = ServerAlloc;

fn from_server(align: usize) -> bool {
    // SAFETY: the pointer is written once, at load, before the module has allocated anything.
    align <= SERVER_ALIGN && unsafe { raw::RedisModule_TryAlloc }.is_some()
}

// SAFETY: each block is freed by the allocator that it came from, as `from_server` gives the same
// answer for its whole life, and sizes are padded to their alignment.
unsafe impl GlobalAlloc for ServerAlloc {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's guarantees are passed on.
        unsafe {
            if from_server(layout.align()) {
                api!(RedisModule_TryAlloc(layout.pad_to_align().size())).cast()
            } else {
                System.alloc(layout)
            }
        }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's guarantees are passed on, and the block is fresh.
        unsafe {
            let block = self.alloc(layout);
            if !block.is_null() {
                super::memory::clear(block, layout.size());
            }
            block
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's guarantees are passed on.
        unsafe {
            if from_server(layout.align()) {
                api!(RedisModule_Free(block.cast()));
            } else {
                System.dealloc(block, layout);
            }
        }
    }
}

fn is_server_block<T: ?Sized>(value: &T) -> bool {
    size_of_val(value) > 0 && from_server(align_of_val(value))
}

/// What a box really takes, with the allocator's rounding.
#[expect(clippy::borrowed_box, reason = "the box proves that the value starts an allocation")]
pub fn allocated_size<T: ?Sized>(boxed: &Box<T>) -> usize {
    if !is_server_block(&**boxed) {
        return size_of_val(&**boxed);
    }
    // SAFETY: the pointer is the start of a live block from the server's allocator.
    unsafe { api!(RedisModule_MallocSize(ptr::from_ref::<T>(boxed).cast_mut().cast())) }
}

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
                && api!(RedisModule_DefragCursorSet(self.0, cursor)) == super::OK
        }
    }
}

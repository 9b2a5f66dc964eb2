//! Memory comes from the server, so that `maxmemory`, `INFO memory` and defrag all see it.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use redis_module::raw;

/// The alignment that every server's allocator gives to a size that is a multiple of it.
const SERVER_ALIGN: usize = 16;

/// Unlike the crate's `RedisAlloc`, this returns null on failure, so `try_reserve` works, and it
/// uses the system's allocator in a test or benchmark, where there is no server.
struct ServerAlloc;

#[global_allocator]
static ALLOCATOR: ServerAlloc = ServerAlloc;

/// Set while any thread has a [`DEFRAG`] context. A static is quicker to read than a thread-local.
static PLACING: AtomicBool = AtomicBool::new(false);

thread_local! {
    static DEFRAG: Cell<*mut raw::RedisModuleDefragCtx> = const { Cell::new(ptr::null_mut()) };
}

/// Runs `body`, and offers each block that it allocates to active defragmentation first.
///
/// # Safety
/// `ctx` is the context of a defrag callback that is running on this thread.
pub(super) unsafe fn with_placement<T>(
    ctx: *mut raw::RedisModuleDefragCtx,
    body: impl FnOnce() -> T,
) -> T {
    /// Ends it after a panic too.
    struct End;
    impl Drop for End {
        fn drop(&mut self) {
            DEFRAG.set(ptr::null_mut());
            PLACING.store(false, Relaxed);
        }
    }
    let _end = End;
    DEFRAG.set(ctx);
    PLACING.store(true, Relaxed);
    body()
}

/// # Safety
/// `block` is null or fresh from the server, and only the returned pointer is used after.
#[cold]
unsafe fn place(block: *mut u8) -> *mut u8 {
    let ctx = DEFRAG.get();
    if ctx.is_null() || block.is_null() {
        return block;
    }
    // SAFETY: the context is live while it is set. A moved block has the same size class, and so
    // the same alignment.
    let moved = unsafe { api!(RedisModule_DefragAlloc(ctx, block.cast())) };
    if moved.is_null() { block } else { moved.cast() }
}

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
                let block = api!(RedisModule_TryAlloc(layout.pad_to_align().size())).cast();
                if PLACING.load(Relaxed) { place(block) } else { block }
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
                clear(block, layout.size());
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

pub(super) fn is_server_block<T: ?Sized>(value: &T) -> bool {
    size_of_val(value) > 0 && from_server(align_of_val(value))
}

/// Zeroes a fresh allocation. Linux is asked to drop the pages of a large one instead, and brings
/// each back zeroed when it is first used. `calloc` does the same, but before Redis 7.4 the server's
/// aborts when it fails.
///
/// # Safety
/// `block` is `size` bytes of the allocator's private memory, which nothing else uses.
unsafe fn clear(block: *mut u8, size: usize) {
    #[cfg(target_os = "linux")]
    if size >= 256 << 10 {
        // SAFETY: a page is far smaller than the block, and only whole pages within it are dropped.
        unsafe {
            let page = libc::sysconf(libc::_SC_PAGESIZE) as usize;
            let head = block.addr().wrapping_neg() % page;
            let tail = (size - head) % page;
            if libc::madvise(block.add(head).cast(), size - head - tail, libc::MADV_DONTNEED) == 0 {
                ptr::write_bytes(block, 0, head);
                ptr::write_bytes(block.add(size - tail), 0, tail);
                return;
            }
        }
    }
    // SAFETY: guaranteed by the caller.
    unsafe { ptr::write_bytes(block, 0, size) }
}

//! Large allocations: how much room there is for one, and clearing it without touching it.

use std::ptr;

use super::Ctx;
use super::load::detached;

pub struct MemoryLimit {
    pub limit: u64,
    /// As eviction reckons it, which leaves out the buffers of replicas and the AOF.
    pub free: u64,
}

/// `None` without `maxmemory`. With it this is slow, as the limit is only to be had from `INFO`.
pub fn memory_limit() -> Option<MemoryLimit> {
    // SAFETY: the function takes no arguments.
    let used = f64::from(unsafe { api!(RedisModule_GetUsedMemoryRatio()) });
    if used == 0.0 {
        return None;
    }
    // SAFETY: the detached context lives as long as the module.
    let ctx = unsafe { Ctx::from_raw(detached()) };
    let limit: u64 = ctx.server_info(c"memory", c"maxmemory")?.parse().ok()?;
    Some(MemoryLimit { limit, free: (limit as f64 * (1.0 - used)) as u64 })
}

/// Zeroes a fresh allocation. Linux is asked to drop the pages of a large one instead, and brings
/// each back zeroed when it is first used. `calloc` does the same, but before Redis 7.4 the server's
/// aborts when it fails.
///
/// # Safety
/// `block` is `size` bytes of the allocator's private memory, which nothing else uses.
pub(super) unsafe fn clear(block: *mut u8, size: usize) {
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

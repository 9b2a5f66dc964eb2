//! How much room `maxmemory` leaves, and clearing a large allocation without touching it.

use std::ptr;

use super::Ctx;
use super::load::detached;

impl Ctx<'_> {
    /// Whether the server would refuse a command that needs memory.
    ///
    /// A cache that evicts hovers at its limit, and a command's own first allocations take it over.
    /// What counts is whether eviction failed before the command, and the server tells that only by
    /// refusing a call. This one never runs: with "W" it is refused as a write if not for memory.
    pub fn out_of_memory(&self) -> bool {
        // SAFETY: the format describes the arguments, and the reply is read before it is freed.
        self.flags().over_maxmemory()
            && unsafe {
                let word = c"1".as_ptr();
                let reply = api!(RedisModule_Call(
                    self.0,
                    c"cache.setjitter".as_ptr(),
                    c"MWEccc".as_ptr(),
                    word,
                    word,
                    word
                ));
                reply.is_null() || {
                    let mut len = 0;
                    let error = api!(RedisModule_CallReplyStringPtr(reply, &mut len));
                    let full =
                        std::slice::from_raw_parts(error.cast::<u8>(), len).starts_with(b"OOM");
                    api!(RedisModule_FreeCallReply(reply));
                    full
                }
            }
    }
}

pub struct MemoryLimit {
    pub limit: u64,
    /// As eviction reckons it, which leaves out the buffers of replicas and the AOF.
    pub used: u64,
    /// Eviction can make room: its policy takes any key, or it has been finding keys to take.
    pub evicts: bool,
}

/// `None` without `maxmemory`. With it this is slow, as the limit is only to be had from `INFO`.
pub fn memory_limit() -> Option<MemoryLimit> {
    // SAFETY: the function takes no arguments.
    let ratio = f64::from(unsafe { api!(RedisModule_GetUsedMemoryRatio()) });
    if ratio == 0.0 {
        return None;
    }
    // SAFETY: the detached context lives as long as the module.
    let ctx = unsafe { Ctx::from_raw(detached()) };
    let limit: u64 = ctx.server_info(c"memory", c"maxmemory")?.parse().ok()?;
    let has_evicted =
        || ctx.server_info(c"stats", c"evicted_keys").is_some_and(|count| count != "0");
    let evicts = ctx.flags().evicts() && (has_evicted() || evicts_any_key(&ctx));
    Some(MemoryLimit { limit, used: (limit as f64 * ratio) as u64, evicts })
}

/// Whether the policy is one of `allkeys-*`. This is slow too.
pub fn evicts_any_key(ctx: &Ctx) -> bool {
    ctx.server_info(c"memory", c"maxmemory_policy")
        .is_some_and(|policy| policy.starts_with("allkeys"))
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

//! Every way in from the server passes here, to find the module and to catch its panics.

use std::sync::atomic::Ordering::Relaxed;

use crate::host::{Module, catch};

/// The module is not `Sync`, and this is the only way to it. So nothing of it can be touched from a
/// thread that frees a value.
///
/// # Safety
/// The module is loaded, and this thread holds the server's lock, as it does in every callback but
/// a value's `free`. That is not always the main thread: another module's may run our commands.
#[inline(always)]
pub unsafe fn enter<M: Module, T>(body: impl FnOnce(&M) -> T) -> Option<T> {
    // SAFETY: the pointer is set before anything is registered, and stays valid from then on.
    catch(|| body(unsafe { &*M::instance().0.load(Relaxed) }))
}

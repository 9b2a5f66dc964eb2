//! A native value as the server holds it: one allocation behind one thin pointer.
#![allow(unsafe_code)]

use std::alloc::{Layout, alloc, handle_alloc_error};
use std::ffi::c_void;
use std::ops::{Deref, DerefMut};
use std::ptr;

/// A `T` followed by bytes. An entry keeps its value there, which saves an allocation per key and
/// a cache miss per hit. Other types leave the tail empty.
#[repr(C)]
pub struct Packed<T> {
    head: T,
    len: u32,
    tail: [u8],
}

impl<T> Packed<T> {
    pub const LONGEST_TAIL: usize = u32::MAX as usize;

    const LEN_OFFSET: usize = size_of::<T>().next_multiple_of(align_of::<u32>());

    pub fn new(head: T) -> Box<Self> {
        Self::with_tail(head, &[])
    }

    pub fn with_tail(head: T, tail: &[u8]) -> Box<Self> {
        let len = u32::try_from(tail.len()).expect("callers check LONGEST_TAIL");
        let size = Self::LEN_OFFSET + size_of::<u32>() + tail.len();
        let align = align_of::<T>().max(align_of::<u32>());
        let layout = Layout::from_size_align(size, align).expect("a small size").pad_to_align();
        // SAFETY: the layout is that of `Self` with this tail, and every field is written.
        unsafe {
            let block = alloc(layout);
            if block.is_null() {
                handle_alloc_error(layout);
            }
            let packed = ptr::slice_from_raw_parts_mut(block, tail.len()) as *mut Self;
            (&raw mut (*packed).head).write(head);
            (&raw mut (*packed).len).write(len);
            ptr::copy_nonoverlapping(tail.as_ptr(), (&raw mut (*packed).tail).cast(), tail.len());
            Box::from_raw(packed)
        }
    }

    #[inline]
    pub fn tail(&self) -> &[u8] {
        &self.tail
    }

    pub(super) fn into_thin(this: Box<Self>) -> *mut c_void {
        Box::into_raw(this).cast()
    }

    /// # Safety
    /// `thin` came from [`Self::into_thin`] for the same `T`, and has not been freed.
    #[inline]
    pub(super) unsafe fn from_thin(thin: *const c_void) -> *mut Self {
        // SAFETY: `repr(C)` puts the length at this offset.
        let len = unsafe { thin.byte_add(Self::LEN_OFFSET).cast::<u32>().read() };
        ptr::slice_from_raw_parts_mut(thin.cast_mut().cast::<u8>(), len as usize) as *mut Self
    }
}

impl<T> Deref for Packed<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.head
    }
}

impl<T> DerefMut for Packed<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.head
    }
}

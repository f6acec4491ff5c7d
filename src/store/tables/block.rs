//! One allocation for a header and an array after it, so that reaching both is one cache miss.

#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::marker::PhantomData;
use std::{ptr, slice};

use crate::sync::release_pages;

/// The alignment that malloc gives by default on 64-bit systems.
const MALLOC_ALIGN: usize = 16;

/// Allocates and frees a header `H` followed by items `T`. Callers keep the pointer and the length.
pub(crate) struct Block<H, T>(PhantomData<(H, T)>);

impl<H, T> Block<H, T> {
    const ITEMS_OFFSET: usize = size_of::<H>().next_multiple_of(align_of::<T>());

    /// A header is aligned to a cache line by hand. glibc's aligned allocations do not reuse the
    /// blocks that they have freed, which cost 15% more memory.
    const PADDING: usize = {
        assert!(align_of::<T>() <= MALLOC_ALIGN && align_of::<H>() <= u8::MAX as usize);
        assert!(align_of::<H>() > MALLOC_ALIGN || size_of::<H>() != 0);
        if align_of::<H>() > MALLOC_ALIGN {
            align_of::<H>()
        } else {
            0
        }
    };

    #[inline]
    pub(crate) fn bytes(len: usize) -> usize {
        Self::ITEMS_OFFSET + len * size_of::<T>()
    }

    #[inline]
    pub(crate) fn allocate(header: H, len: usize, mut item: impl FnMut(usize) -> T) -> *mut H {
        let layout = Self::layout(len);
        // SAFETY: the layout is not empty, as a header has either a size or padding.
        let mut start = unsafe { alloc::alloc(layout) };
        if start.is_null() {
            alloc::handle_alloc_error(layout);
        }
        if Self::PADDING != 0 {
            let skipped = Self::PADDING - start.addr() % Self::PADDING;
            // SAFETY: from 1 to `PADDING` bytes are skipped, and the last of them says how many.
            unsafe {
                start = start.add(skipped);
                start.sub(1).write(skipped as u8);
            }
        }
        let block = start.cast::<H>();
        // SAFETY: the allocation has room for the header and `len` items, and is aligned for both.
        unsafe {
            block.write(header);
            for index in 0..len {
                Self::first_item(block).add(index).write(item(index));
            }
        }
        block
    }

    /// # Safety
    ///
    /// `block` came from [`allocate`](Self::allocate) with at least `start + len` items, and
    /// lives for `'a`.
    #[inline(always)]
    pub(crate) unsafe fn items<'a>(block: *mut H, start: usize, len: usize) -> &'a [T] {
        // SAFETY: as the caller promises.
        unsafe { slice::from_raw_parts(Self::first_item(block).add(start), len) }
    }

    /// # Safety
    ///
    /// `block` came from [`allocate`](Self::allocate) with this `len`, and nothing uses it.
    pub(crate) unsafe fn free(block: *mut H, len: usize, pages: Pages) {
        // SAFETY: as the caller promises. The header is dropped last, in case that panics.
        unsafe {
            let _header = block.read();
            ptr::slice_from_raw_parts_mut(Self::first_item(block), len).drop_in_place();
            if pages == Pages::Release {
                release_pages(block.cast(), Self::bytes(len));
            }
            let mut start = block.cast::<u8>();
            if Self::PADDING != 0 {
                start = start.sub(start.sub(1).read().into());
            }
            alloc::dealloc(start, Self::layout(len));
        }
    }

    #[inline(always)]
    fn first_item(block: *mut H) -> *mut T {
        block.wrapping_byte_add(Self::ITEMS_OFFSET).cast()
    }

    #[inline]
    fn layout(len: usize) -> Layout {
        let items = len.checked_mul(size_of::<T>());
        let bytes = items.and_then(|items| items.checked_add(Self::PADDING + Self::ITEMS_OFFSET));
        let layout = bytes.and_then(|bytes| Layout::from_size_align(bytes, MALLOC_ALIGN).ok());
        layout.unwrap_or_else(|| alloc::handle_alloc_error(Layout::new::<H>()))
    }
}

/// What becomes of the pages of a block that is freed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pages {
    /// The allocator has them ready for the next block.
    Keep,
    /// They go back to the system.
    Release,
}

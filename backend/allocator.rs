//! The server needs mimalloc: glibc keeps the 19 MiB of each password hash. But starting mimalloc takes a tenth of the
//! life of `sbatch` or a job's supervisor, so the first allocations come from a fixed block, and are never reused.
#![expect(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout};
use std::cell::UnsafeCell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use mimalloc::MiMalloc;

const BYTES: usize = 512 << 10;

pub struct Allocator {
    block: UnsafeCell<[u8; BYTES]>,
    used: AtomicUsize,
}

// SAFETY: `used` only grows, and does so atomically, so no byte of the block is given out twice.
unsafe impl Sync for Allocator {}

impl Allocator {
    pub const fn new() -> Self {
        Self { block: UnsafeCell::new([0; BYTES]), used: AtomicUsize::new(0) }
    }

    /// Untouched, and so zeroed.
    fn take(&self, layout: Layout) -> Option<*mut u8> {
        let block = self.block.get().cast::<u8>();
        let start = |used: usize| (block.addr() + used).next_multiple_of(layout.align()) - block.addr();
        let grow = |used| (used < BYTES).then(|| start(used).saturating_add(layout.size()).min(BYTES));
        let start = start(self.used.try_update(Relaxed, Relaxed, grow).ok()?);
        (start.saturating_add(layout.size()) <= BYTES).then(|| block.wrapping_add(start))
    }

    fn holds(&self, pointer: *mut u8) -> bool {
        pointer.addr().wrapping_sub(self.block.get().addr()) < BYTES
    }
}

// SAFETY: each pointer is an aligned part of the block, or is mimalloc's and goes back to it with the caller's promises.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        self.take(layout).unwrap_or_else(|| unsafe { MiMalloc.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        self.take(layout).unwrap_or_else(|| unsafe { MiMalloc.alloc_zeroed(layout) })
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        if !self.holds(pointer) {
            // SAFETY: as above.
            unsafe { MiMalloc.dealloc(pointer, layout) }
        }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above. The caller promises that the size is valid for this alignment.
        unsafe {
            if !self.holds(pointer) {
                return MiMalloc.realloc(pointer, layout, size);
            }
            let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(pointer, size.min(layout.size()));
            }
            moved
        }
    }
}

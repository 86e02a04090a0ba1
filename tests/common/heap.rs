//! An allocator that measures what each thread holds.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local! {
    /// The bytes that this thread has allocated and not freed, and the most there have been.
    static HEAP: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
}

struct Metered;

#[global_allocator]
static ALLOCATOR: Metered = Metered;

fn meter(change: isize) {
    let (live, peak) = HEAP.get();
    HEAP.set((live + change, peak.max(live + change)));
}

#[expect(unsafe_code)]
// SAFETY: every call goes to the system's allocator unchanged, and metering allocates nothing.
unsafe impl GlobalAlloc for Metered {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        meter(layout.size() as isize);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        meter(-(layout.size() as isize));
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// The most memory that `work` held at once on this thread.
pub fn peak_memory(work: impl FnOnce()) -> u64 {
    HEAP.set((0, 0));
    work();
    HEAP.get().1 as u64
}

//! The rows of `--host` and `--host-copies`.

use gputrace_ebpf::plan::slot::*;

use super::{Kind::*, arguments::*, table::Declare};

#[rustfmt::skip]
pub fn declare(row: Declare) {
    // The prefixed names are those of tcmalloc and mimalloc, and the ones that end in x are jemalloc's.
    let block = result(HANDLE);
    row("malloc valloc pvalloc mallocx", HeapAlloc, &[block, long(WIDTH, 0)]);
    row("tc_malloc tc_valloc tc_pvalloc tc_malloc_skip_new_handler", HeapAlloc, &[block, long(WIDTH, 0)]);
    row("mi_malloc mi_zalloc mi_malloc_small mi_zalloc_small mi_malloc_aligned mi_zalloc_aligned", HeapAlloc, &[block, long(WIDTH, 0)]);
    row("calloc tc_calloc mi_calloc mi_mallocn mi_calloc_aligned", HeapAlloc, &[block, long(WIDTH, 1), long(HEIGHT, 0)]);
    row("aligned_alloc memalign tc_memalign mi_aligned_alloc mi_memalign", HeapAlloc, &[block, long(WIDTH, 1)]);
    row("posix_memalign tc_posix_memalign mi_posix_memalign", HeapAlloc, &[out(HANDLE, 0), long(WIDTH, 2)]);
    row("realloc rallocx tc_realloc mi_realloc mi_realloc_aligned", HeapAlloc, &[block, long(OLD, 0), long(WIDTH, 1)]);
    row("reallocarray mi_reallocarray mi_reallocn", HeapAlloc, &[block, long(OLD, 0), long(WIDTH, 2), long(HEIGHT, 1)]);
    row("free cfree free_sized free_aligned_sized dallocx sdallocx", HeapFree, &[long(OLD, 0)]);
    row("tc_free tc_free_sized mi_free mi_free_size mi_free_aligned mi_free_size_aligned", HeapFree, &[long(OLD, 0)]);

    // Each for one object and for an array: plain, nothrow, aligned, and both.
    row("_Znwm _ZnwmRKSt9nothrow_t _ZnwmSt11align_val_t _ZnwmSt11align_val_tRKSt9nothrow_t", New, &[block, long(WIDTH, 0)]);
    row("_Znam _ZnamRKSt9nothrow_t _ZnamSt11align_val_t _ZnamSt11align_val_tRKSt9nothrow_t", New, &[block, long(WIDTH, 0)]);
    row("_ZdlPv _ZdlPvm _ZdlPvRKSt9nothrow_t _ZdlPvSt11align_val_t _ZdlPvmSt11align_val_t", HeapFree, &[long(OLD, 0)]);
    row("_ZdaPv _ZdaPvm _ZdaPvRKSt9nothrow_t _ZdaPvSt11align_val_t _ZdaPvmSt11align_val_t", HeapFree, &[long(OLD, 0)]);
    row("_ZdlPvSt11align_val_tRKSt9nothrow_t _ZdaPvSt11align_val_tRKSt9nothrow_t", HeapFree, &[long(OLD, 0)]);

    row("memcpy memmove", HostCopy, &[long(WIDTH, 2)]);

    row("sys_mmap", Map, &[block, long(WIDTH, 1), int(PROTECTION, 2), int(MAP_FLAGS, 3)]);
    row("sys_munmap", Map, &[long(OLD, 0), long(OLD_BYTES, 1)]);
    row("sys_mremap", Map, &[block, long(OLD, 0), long(OLD_BYTES, 1), long(WIDTH, 2), int(MAP_FLAGS, 3)]);
}

//! The C library and the allocators that replace its heap. `--host` and `--host-copies` trace them.

use gputrace_ebpf::plan::{family, helper, slot::*};

use super::{
    Kind::*,
    arguments::*,
    library::{Errors, Library},
    table::{Function, Table},
};

pub(crate) const LIBC: Library = Library {
    files: &["libc.so", "libc-2.", "libc.musl", "libjemalloc", "libtcmalloc", "libmimalloc"],
    family: family::HEAP,
    errors: Errors { prefix: "", names: "12:ENOMEM 22:EINVAL", expected: &[] },
    functions: declare,
    documented_name,
    ..Library::DEFAULT
};

/// The prefix of the rows of the calls that the helper of `--preload` reports. They belong to no symbol.
pub(crate) const PRELOADED: &str = "preloaded_";
/// That helper calls this to have its caller's stack recorded, and the next to have its records read.
pub(crate) const HELPER_STACK: &str = "gputrace_heap_stack";
const HELPER_WAKE: &str = "gputrace_heap_wake";

/// C++'s operators are demangled, without their parameters, and system calls and preloaded ones lose their prefix.
fn documented_name(function: &Function) -> &'static str {
    match function.symbol.get(..4) {
        Some("_Znw") => "operator new",
        Some("_Zna") => "operator new[]",
        Some("_Zdl") => "operator delete",
        Some("_Zda") => "operator delete[]",
        _ => function.symbol.trim_start_matches("sys_").trim_start_matches(PRELOADED),
    }
}

#[rustfmt::skip]
fn declare(table: &mut Table) {
    // The prefixed names are those of tcmalloc and mimalloc, and the ones that end in x are jemalloc's.
    let block = result(HANDLE);
    table.row("malloc valloc pvalloc mallocx", HeapAlloc, &[block, long(WIDTH, 0)]);
    table.row("tc_malloc tc_valloc tc_pvalloc tc_malloc_skip_new_handler", HeapAlloc, &[block, long(WIDTH, 0)]);
    table.row("mi_malloc mi_zalloc mi_malloc_small mi_zalloc_small mi_malloc_aligned mi_zalloc_aligned", HeapAlloc, &[block, long(WIDTH, 0)]);
    table.row("calloc tc_calloc mi_calloc mi_mallocn mi_calloc_aligned", HeapAlloc, &[block, long(WIDTH, 1), long(HEIGHT, 0)]);
    table.row("aligned_alloc memalign tc_memalign mi_aligned_alloc mi_memalign", HeapAlloc, &[block, long(WIDTH, 1)]);
    table.row("posix_memalign tc_posix_memalign mi_posix_memalign", HeapAlloc, &[out(HANDLE, 0), long(WIDTH, 2)]);
    table.row("realloc rallocx tc_realloc mi_realloc mi_realloc_aligned", HeapAlloc, &[block, long(OLD, 0), long(WIDTH, 1)]);
    table.row("reallocarray mi_reallocarray mi_reallocn", HeapAlloc, &[block, long(OLD, 0), long(WIDTH, 2), long(HEIGHT, 1)]);
    table.row("free cfree free_sized free_aligned_sized dallocx sdallocx", HeapFree, &[long(OLD, 0)]);
    table.row("tc_free tc_free_sized mi_free mi_free_size mi_free_aligned mi_free_size_aligned", HeapFree, &[long(OLD, 0)]);

    // The operators come for one object and for an array, each as plain, nothrow, aligned, and aligned nothrow.
    table.row("_Znwm _ZnwmRKSt9nothrow_t _ZnwmSt11align_val_t _ZnwmSt11align_val_tRKSt9nothrow_t", New, &[block, long(WIDTH, 0)]);
    table.row("_Znam _ZnamRKSt9nothrow_t _ZnamSt11align_val_t _ZnamSt11align_val_tRKSt9nothrow_t", New, &[block, long(WIDTH, 0)]);
    table.row("_ZdlPv _ZdlPvm _ZdlPvRKSt9nothrow_t _ZdlPvSt11align_val_t _ZdlPvmSt11align_val_t", HeapFree, &[long(OLD, 0)]);
    table.row("_ZdaPv _ZdaPvm _ZdaPvRKSt9nothrow_t _ZdaPvSt11align_val_t _ZdaPvmSt11align_val_t", HeapFree, &[long(OLD, 0)]);
    table.row("_ZdlPvSt11align_val_tRKSt9nothrow_t _ZdaPvSt11align_val_tRKSt9nothrow_t", HeapFree, &[long(OLD, 0)]);

    table.row("memcpy memmove", HostCopy, &[long(WIDTH, 2)]);

    table.row("preloaded_malloc preloaded_calloc preloaded_aligned_alloc preloaded_memalign", HeapAlloc, &[block, long(WIDTH, 0)]);
    table.row("preloaded_posix_memalign preloaded_valloc preloaded_pvalloc", HeapAlloc, &[block, long(WIDTH, 0)]);
    table.row("preloaded_realloc", HeapAlloc, &[block, long(OLD, 0), long(WIDTH, 1)]);
    table.row("preloaded_free", HeapFree, &[long(OLD, 0)]);
    for trap in [HELPER_STACK, HELPER_WAKE] {
        table.row(trap, HeapHelper, &[long(helper::KEY, 0), long(helper::THREAD, 1), long(helper::UNLOADS, 2)]);
    }
    table.row("sys_mmap", Map, &[block, long(WIDTH, 1), int(PROTECTION, 2), int(MAP_FLAGS, 3)]);
    table.row("sys_munmap", Map, &[long(OLD, 0), long(OLD_BYTES, 1)]);
    table.row("sys_mremap", Map, &[block, long(OLD, 0), long(OLD_BYTES, 1), long(WIDTH, 2), int(MAP_FLAGS, 3)]);
}

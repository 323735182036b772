/* The helper of `run --host --preload`. It stands in front of glibc's allocator, and writes each call to a ring in memory
 * that it shares with gputrace. In any doubt it only passes calls on, and gputrace's probes see them. */
#include "heap.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "probe_site.h"
#include "share.h"

/* CALLER gives the members of a `struct caller` one by one, so that they stay in registers. */
#define SAVED_BP (*(uint64_t *)__builtin_frame_address(0))
#ifdef __aarch64__
#define CALLER (uint64_t)__builtin_dwarf_cfa(), SAVED_BP, (uint64_t)__builtin_return_address(0) << 16 >> 16
#define AND_LINK(what) , what
#define LARGEST_PAGE 65536
#else
#define CALLER (uint64_t)__builtin_frame_address(0) + 16, SAVED_BP
#define AND_LINK(what)
#define LARGEST_PAGE 4096
#endif
#define CALLER_PARAMETERS uint64_t sp, uint64_t bp AND_LINK(uint64_t link)
#define GIVEN_CALLER ((struct caller){sp, bp AND_LINK(link)})

enum {
    /* Each thread may take one record after it has found room. */
    SPARE_RECORDS = 1 << 14,
    RECORDS_PER_WAKE = 1 << 13,
    WALKS_PER_TIMING = 61,
    /* At most twice this many new stacks wait for gputrace, so that they leave room in its buffer. */
    TRAPS_PER_LOOK = 256,
    PAUSE_NS = 2000000,
    /* A full ring is waited for only this long after gputrace has last read from it. */
    PATIENCE_NS = 2000000000,
};

/* The functions that would be called without the helper. */
static struct {
    void *(*malloc)(size_t), *(*calloc)(size_t, size_t), *(*realloc)(void *, size_t);
    void *(*aligned_alloc)(size_t, size_t), *(*memalign)(size_t, size_t), *(*valloc)(size_t), *(*pvalloc)(size_t);
    int (*posix_memalign)(void **, size_t, size_t);
    void (*free)(void *);
    int (*clock_gettime)(clockid_t, struct timespec *);
    struct r_debug *loader;
    /* It is empty unless the allocator is glibc's. */
    char socket[108];
} next;

/* A fork wipes this page, however it is made, and the child then begins anew. */
static _Alignas(LARGEST_PAGE) union {
    struct {
        _Atomic enum { NEW, STARTING, ON, OFF } state;
        struct heap *heap;
        pid_t reader;
        /* One more than how far gputrace had read when waiting for it was given up, or 0. */
        _Atomic uint64_t given_up;
        /* The traps for new stacks, and how many records there were at the last look at gputrace's progress. */
        _Atomic uint64_t traps, looked;
    };
    char page[LARGEST_PAGE];
} process;

static _Atomic uint64_t unloads;
/* A child has its parent's libraries, so this outlasts a fork. */
static _Atomic bool is_bypassed;

static PER_THREAD struct {
    /* The BPF programs read this, to tell the allocator's mappings from the program's. */
    volatile uint8_t is_inside;
    /* One more than the function of an allocation that has yet to be recorded, or 0. */
    volatile uint8_t unsent;
    /* The caller's stack pointer in that call. A call from no deeper shows that an exception or `setcontext` has left it. */
    uint64_t inside_sp;
    /* The sum of the heap's `began_ns` and `probes` when the thread last introduced itself. */
    uint64_t introduced;
    uint32_t id, calls;
} own;

/* Older versions of `dlsym` allocate, and get this. */
static _Alignas(16) char early[4096];
static size_t early_bytes;

/* gputrace has probes on these two. `plan::helper` in `tracer-ebpf` names their arguments. */
#define TRAP(name)                                                                                                     \
    EXPORT __attribute__((noipa)) void name(uint64_t key, uint64_t thread, uint64_t count, uint64_t sp, uint64_t bp,   \
                                            int64_t flag AND_LINK(uint64_t link)) {                                    \
        __asm__ volatile(PROBE_SITE ::"r"(key), "r"(thread), "r"(count), "r"(sp), "r"(bp), "r"(flag) AND_LINK("r"(link))\
                         : PROBE_CLOBBERS);                                                                            \
    }
TRAP(gputrace_heap_stack)
TRAP(gputrace_heap_wake)

INLINE int64_t flag_offset(void) { return (char *)&own.is_inside - (char *)__builtin_thread_pointer(); }

INLINE void wake(void) { gputrace_heap_wake(0, own.id, unloads, 0, 0, flag_offset() AND_LINK(0)); }

INLINE uint64_t now_ns(void) {
    struct timespec now;
    next.clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * UINT64_C(1000000000) + now.tv_nsec;
}

static void *allocate_early(size_t bytes) {
    if (bytes > sizeof early - early_bytes)
        return NULL;
    early_bytes += (bytes + 15) & -16;
    return early + early_bytes - ((bytes + 15) & -16);
}

INLINE bool is_early(void *block) { return (size_t)((char *)block - early) < sizeof early; }

/* The first call comes before there is a second thread, since starting one allocates. */
static void look_up(void) {
    static bool has_begun;
    if (has_begun)
        return;
    has_begun = true;
#define FIND(name) next.name = dlsym(RTLD_NEXT, #name)
    FIND(free), FIND(realloc), FIND(calloc), FIND(malloc), FIND(aligned_alloc), FIND(memalign), FIND(posix_memalign);
    FIND(valloc), FIND(clock_gettime);
    void *gnu = dlsym(RTLD_NEXT, "gnu_get_libc_version");
    Dl_info allocator, libc;
    if (gnu && dladdr(gnu, &libc) && dladdr(next.malloc, &allocator) && allocator.dli_fbase == libc.dli_fbase)
        next.loader = dlsym(RTLD_NEXT, "_r_debug");
    if (gnu)
        FIND(pvalloc);
    else
        dlerror();
}

static bool connect_to_gputrace(void) {
    const char *name = getenv("GPUTRACE_HEAP_SOCKET");
    if (next.loader && !*next.socket && name && strlen(name) < sizeof next.socket)
        strcpy(next.socket, name);
    if (!*next.socket || madvise(&process, sizeof process, MADV_WIPEONFORK))
        return false;
    const uint64_t head[2] = {HEAP_MAGIC, now_ns()};
    struct shared shared = share(next.socket, "gputrace-heap", sizeof *process.heap, head);
    process.heap = shared.memory, process.reader = shared.reader;
    if (process.heap) {
        madvise(process.heap, sizeof *process.heap, MADV_DONTFORK);
        process.heap->bypassed = is_bypassed;
    }
    reset_walks();
    return shared.memory;
}

static __attribute__((noinline, cold)) bool start(void) {
    if (own.is_inside)
        return false;
    int before = errno, cancellation;
    /* A handler that jumped out of here would leave every thread waiting for the start to end. */
    uint64_t all = -1, mask;
    syscall(SYS_rt_sigprocmask, SIG_BLOCK, &all, &mask, sizeof mask);
    own.is_inside = true;
    look_up();
    __typeof__(process.state + 0) state = NEW;
    /* The loader may allocate before the environment is there. */
    if ((environ || *next.socket) && atomic_compare_exchange_strong(&process.state, &state, STARTING)) {
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
        process.state = connect_to_gputrace() ? ON : OFF;
        pthread_setcancelstate(cancellation, NULL);
    }
    while (process.state == STARTING)
        syscall(SYS_sched_yield);
    own.is_inside = false;
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &mask, NULL, sizeof mask);
    errno = before;
    return process.state == ON;
}

/* The program may clear its environment before it allocates. */
static __attribute__((constructor)) void on_load(void) { start(); }

INLINE bool is_on(void) {
    int state = LOAD(process.state);
    return __builtin_expect(state == ON, 1) || (state != OFF && start());
}

void note_bypass(void) {
    is_bypassed = true;
    if (is_on())
        process.heap->bypassed = true;
}

/* Waits until gputrace has read `least` records, and the ring has room. Returns false if it has stopped reading. */
static __attribute__((noinline, cold)) bool wait_for_reader(struct heap *heap, uint64_t least) {
    int before = errno;
    uint64_t read = LOAD(heap->read), since_ns = now_ns();
    while (process.state == ON && process.given_up != read + 1 &&
           (read < least || LOAD(heap->reserved) - read > RECORDS - SPARE_RECORDS)) {
        if (heap->closed || has_died(process.reader))
            process.state = OFF;
        /* Unlike the C library's function, this is no point at which a thread can be cancelled. */
        syscall(SYS_nanosleep, &(struct timespec){0, PAUSE_NS}, NULL);
        if (read != LOAD(heap->read))
            read = LOAD(heap->read), since_ns = now_ns();
        else if (now_ns() - since_ns > PATIENCE_NS)
            process.given_up = read + 1;
    }
    errno = before;
    return process.state == ON && process.given_up != read + 1;
}

/* Returns whether the call is to be recorded. If so, `leave` must follow. */
INLINE bool enter(struct heap *heap, enum function function, struct caller caller) {
    if (UNLIKELY(LOAD(heap->closed))) {
        process.state = OFF;
        return false;
    }
    bool is_nested = UNLIKELY(own.is_inside) && caller.sp < own.inside_sp;
    uint64_t read = LOAD(heap->read);
    if (is_nested || (UNLIKELY(LOAD(heap->reserved) - read > RECORDS - SPARE_RECORDS) && !wait_for_reader(heap, 0))) {
        heap->lost_ns = now_ns();
        heap->lost[function]++;
        return false;
    }
    own.inside_sp = caller.sp, own.is_inside = true;
    uint64_t introduction = heap->began_ns + LOAD(heap->probes);
    if (UNLIKELY(own.introduced != introduction)) {
        own.introduced = introduction, own.id = syscall(SYS_gettid);
        wake();
    }
    return true;
}

INLINE void leave(void) { own.is_inside = false; }

void abandon_call(void) {
    if (own.unsent && process.state == ON) {
        process.heap->lost_ns = now_ns();
        process.heap->lost[own.unsent - 1]++;
    }
    own.unsent = 0;
    leave();
}

/* Records are in the order in which their blocks changed hands: an allocation's comes after it, and a free's before. */
INLINE void send(struct heap *heap, enum function function, uint64_t start_ns, uint64_t end_ns, uint64_t key,
                 void *block, void *old, size_t bytes, int error, uint64_t walk_ns) {
    uint64_t at = atomic_fetch_add(&heap->reserved, 1);
    struct record *record = &heap->records[at % RECORDS];
    __builtin_prefetch(&heap->records[(at + 16) % RECORDS], 1);
    record->thread = own.id, record->function = function, record->error = error;
    record->walk_ns = walk_ns < UINT16_MAX ? walk_ns : 0;
    record->start_ns = start_ns, record->end_ns = end_ns, record->key = key;
    record->block = ~(uint64_t)block, record->old = ~(uint64_t)old, record->bytes = bytes;
    STORE(record->number, at + 1);
    if (UNLIKELY(at % RECORDS_PER_WAKE == 0))
        wake();
}

/* Returns the key of the caller's stack, once gputrace knows it or has been sent it. */
INLINE uint64_t identify_stack(struct heap *heap, struct caller caller) {
    if (UNLIKELY(LOAD(heap->wants_no_stacks)))
        return 0;
    uint64_t count = LOAD(unloads), key = stack_key(heap, caller, count);
    _Atomic uint64_t *known = heap->keys[key % (1 << KEY_BITS)];
    if (key == ONCE)
        key |= own.calls;
    else if (LOAD(known[0]) == key || LOAD(known[1]) == key || LOAD(known[2]) == key || LOAD(known[3]) == key)
        return key;
    if (++process.traps % TRAPS_PER_LOOK == 0)
        wait_for_reader(heap, atomic_exchange(&process.looked, LOAD(heap->reserved)));
    gputrace_heap_stack(key, own.id, count, caller.sp, caller.bp, flag_offset() AND_LINK(caller.return_address));
    return key;
}

/* `first` is the old block of a `realloc`, the alignment of an aligned allocation, or the count of a `calloc`. A failure of
 * `posix_memalign` is returned as a small number. */
INLINE void *pass_on(enum function function, uintptr_t first, size_t bytes) {
    void *block;
    int error;
    switch (function) {
    case CALLOC: return next.calloc(first, bytes);
    case REALLOC: return next.realloc((void *)first, bytes);
    case ALIGNED_ALLOC: return next.aligned_alloc(first, bytes);
    case MEMALIGN: return next.memalign(first, bytes);
    case POSIX_MEMALIGN: return (error = next.posix_memalign(&block, first, bytes)) ? (void *)(uintptr_t)error : block;
    case VALLOC: return next.valloc(bytes);
    case PVALLOC: return next.pvalloc(bytes);
    default: return next.malloc(bytes);
    }
}

INLINE bool is_error(void *result) { return result && (uintptr_t)result < 4096; }

INLINE void *allocate(enum function function, uintptr_t first, size_t bytes, struct caller caller) {
    struct heap *heap = process.heap;
    if (!enter(heap, function, caller))
        return pass_on(function, first, bytes);
    bool moves = function == REALLOC, is_timed = ++own.calls % WALKS_PER_TIMING == 0;
    uint64_t walk_ns = UNLIKELY(is_timed) ? now_ns() : 0, key = identify_stack(heap, caller), start_ns = now_ns();
    if (moves)
        heap->moving++;
    own.unsent = function + 1;
    void *result = pass_on(function, first, bytes);
    size_t total = function == CALLOC ? first * bytes : bytes;
    /* Asked for nothing, an allocator may return null, and `realloc` has then freed its block. */
    bool is_empty = !bytes || (function == CALLOC && !first);
    int error = is_error(result) ? (int)(uintptr_t)result : result || is_empty ? 0 : ENOMEM;
    send(heap, function, start_ns, now_ns(), key, error ? NULL : result, moves ? (void *)first : NULL, total, error,
         is_timed ? start_ns - walk_ns : 0);
    own.unsent = 0;
    if (moves)
        heap->moving--;
    leave();
    return result;
}

/* Where the helper is off, each function ends in a jump, and so has no frame in the stacks that the probes record. */
#define TRACED(function)                                                                                               \
    static __attribute__((noinline)) void *traced_##function(uintptr_t first, size_t bytes, CALLER_PARAMETERS) {       \
        return allocate(function, first, bytes, GIVEN_CALLER);                                                         \
    }
#define ALLOCATOR(name, function, parameters, first, otherwise)                                                        \
    TRACED(function) EXPORT void *name parameters {                                                                    \
        if (is_on())                                                                                                   \
            return traced_##function(first, bytes, CALLER);                                                            \
        return UNLIKELY(!next.name) ? otherwise : pass_on(function, first, bytes);                                     \
    }

ALLOCATOR(malloc, MALLOC, (size_t bytes), 0, allocate_early(bytes))
ALLOCATOR(calloc, CALLOC, (size_t count, size_t bytes), count, allocate_early(count * bytes))
ALLOCATOR(aligned_alloc, ALIGNED_ALLOC, (size_t alignment, size_t bytes), alignment, NULL)
ALLOCATOR(memalign, MEMALIGN, (size_t alignment, size_t bytes), alignment, NULL)
ALLOCATOR(valloc, VALLOC, (size_t bytes), 0, NULL)
ALLOCATOR(pvalloc, PVALLOC, (size_t bytes), 0, NULL)
TRACED(REALLOC)
TRACED(POSIX_MEMALIGN)

/* `reallocarray` is left to glibc, which calls whichever `realloc` comes first. That may be another allocator's. */
EXPORT void *realloc(void *old, size_t bytes) {
    if (UNLIKELY(is_early(old))) {
        size_t most = early + sizeof early - (char *)old;
        void *block = malloc(bytes);
        return block ? memmove(block, old, bytes < most ? bytes : most) : NULL;
    }
    if (is_on())
        return traced_REALLOC((uintptr_t)old, bytes, CALLER);
    return UNLIKELY(!next.realloc) ? allocate_early(bytes) : next.realloc(old, bytes);
}

EXPORT int posix_memalign(void **block, size_t alignment, size_t bytes) {
    if (!is_on())
        return next.posix_memalign(block, alignment, bytes);
    void *result = traced_POSIX_MEMALIGN(alignment, bytes, CALLER);
    if (is_error(result))
        return (uintptr_t)result;
    *block = result;
    return 0;
}

static __attribute__((noinline)) void traced_free(void *block, CALLER_PARAMETERS) {
    struct heap *heap = process.heap;
    /* The loader frees a library's records as it unloads it. Other code may then come to lie at its addresses. */
    if (UNLIKELY(next.loader->r_state == RT_DELETE))
        unloads++;
    await_python_walks(heap, LOAD(unloads));
    if (!enter(heap, FREE, GIVEN_CALLER))
        return next.free(block);
    uint64_t start_ns = now_ns();
    send(heap, FREE, start_ns, start_ns, 0, NULL, block, 0, 0, 0);
    next.free(block);
    leave();
}

EXPORT void free(void *block) {
    if (UNLIKELY(is_early(block)))
        return;
    if (is_on())
        traced_free(block, CALLER);
    else if (next.free)
        next.free(block);
}

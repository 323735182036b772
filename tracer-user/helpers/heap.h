/* The memory that the helper of `run --host --preload` shares with gputrace. `src/collect/preload/memory.rs` has the
 * other end, and `docs/architecture.md` says how the two work together. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { HEAP_MAGIC = 0x31485447, RECORDS = 1 << 17, KEY_BITS = 16, RULE_BITS = 15, WAYS = 4 };

enum function { MALLOC, CALLOC, REALLOC, ALIGNED_ALLOC, MEMALIGN, POSIX_MEMALIGN, VALLOC, PVALLOC, FREE };

/* A key stands for a stack. One with this bit stands for it only until the thread's next trap. */
#define ONCE (UINT64_C(1) << 63)

/* The addresses of blocks are inverted, so that `--scan` does not take them for the program's pointers. */
struct record {
    _Atomic uint64_t number; /* One more than its place among all records. It is written last. */
    uint32_t thread;
    uint8_t function, error;
    uint16_t walk_ns; /* It is 0 unless this call's walk was timed. */
    uint64_t start_ns, end_ns, key, block, old, bytes;
};

/* What the helper needs to tell Python's stacks apart. */
struct python {
    _Atomic uint64_t unloads; /* One more than the count of unloads at which the rest holds, or 0. */
    void *(*thread_state)(void);
    int (*is_finalizing)(void);
    void *(*main_interpreter)(void);
    void **newest_interpreter;
    void (**code_destructor)(void *);
    /* These are offsets. `cframe_frame` is -1 where a thread's state points straight to its frame. */
    int64_t thread_frame, cframe_frame, frame_previous, frame_code, frame_position;
    /* Unless it is 0, a stack with this code in it begins at the outermost such frame. That keeps imports to a few stacks. */
    _Atomic uint64_t importer;
};

#define LINE _Alignas(64)

struct heap {
    uint64_t magic, began_ns;
    LINE _Atomic uint64_t reserved;
    /* gputrace writes this line. `probes` changes when threads are to introduce themselves again. */
    LINE _Atomic uint64_t read;
    _Atomic uint64_t closed, probes, wants_no_stacks;
    /* `moving` counts the calls of `realloc` that are under way. */
    LINE _Atomic uint64_t moving;
    _Atomic uint64_t lost_ns, lost[FREE + 1];
    /* It is 1 once the program has asked for a library whose calls do not come to the helper. */
    _Atomic uint64_t bypassed;
    /* The latest address that had no rule. If its rule has been pushed out of the table, gputrace adds it again. */
    _Atomic uint64_t missed_pc;
    LINE struct python python;
    /* The keys that gputrace knows the stack of. */
    LINE _Atomic uint64_t keys[1 << KEY_BITS][WAYS];
    /* Each entry has a rule, after that rule's exclusive or with the hash of its address. */
    LINE _Atomic uint64_t rules[1 << RULE_BITS][WAYS][2];
    LINE struct record records[RECORDS];
};

_Static_assert(sizeof(struct record) == 64 && offsetof(struct heap, python) == 320 && offsetof(struct heap, keys) == 448,
               "gputrace reads this layout");

#define LOAD(place) atomic_load_explicit(&(place), memory_order_acquire)
#define STORE(place, value) atomic_store_explicit(&(place), (value), memory_order_release)
#define EXPORT __attribute__((visibility("default")))
#define PER_THREAD __thread __attribute__((tls_model("initial-exec")))
#define INLINE static inline __attribute__((always_inline))
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

/* The stack pointer and the frame pointer of the function that has called the allocator. */
struct caller {
    uint64_t sp, bp;
#ifdef __aarch64__
    /* The return address, which has no fixed place on the stack. */
    uint64_t return_address;
#endif
};

/* Returns the key of the current thread's stack, or ONCE if that cannot be told from all others. */
uint64_t stack_key(struct heap *heap, struct caller caller, uint64_t unloads);

/* Call it before a block is freed. */
void await_python_walks(struct heap *heap, uint64_t unloads);

/* Call it when a process starts, or after a fork. */
void reset_walks(void);

/* Call it when the current thread jumps, and so leaves any call of the allocator that it is in. */
void abandon_call(void);

/* Tells gputrace that some of the program's calls may not come to the helper. */
void note_bypass(void);

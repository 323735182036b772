/* Gives each distinct stack a key, by hashing its native and Python frames. The frames themselves are recorded by the BPF
 * programs, when the helper first meets a key. The rules are those of `tracer-ebpf/src/unwind/`. */
#include <errno.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "heap.h"

enum { MAX_FRAMES = 256, MAX_STACK_BYTES = 1 << 28, POPULATE_READ = 22, MEMO = 64, FREED_COUNTS = 4096 };
/* A rule whose form is below FROM_SP ends the walk, and EVALUATES marks a frame of Python's evaluator. */
enum { COMPLETE = 0, MISS = 1, FROM_SP = 0x100, FROM_BP = 0x101, EVALUATES = 0x8000 };
#ifdef __aarch64__
enum { RETURN_ADDRESS_BYTES = 0, BP_UNKNOWN = INT8_MIN };
#else
enum { RETURN_ADDRESS_BYTES = 8, BP_UNKNOWN = 1, REALIGNED = 0x102 };
#endif
#define GOLDEN UINT64_C(0x9e3779b97f4a7c15)

#pragma weak __libc_stack_end
extern void *__libc_stack_end;

static PER_THREAD struct {
    /* This part of the thread's stack is known to be readable. */
    uint64_t low, top;
    /* The highest page that was found not to be part of the thread's stack. */
    uint64_t unreachable;
    /* The rules that were last used at each depth, since the shared table is slower. They hold for this `space`. */
    uint64_t space;
    struct {
        uint64_t pc, rule;
    } memo[MEMO];
} own;

/* How many code objects have been freed at the addresses with each hash. */
static _Atomic uint32_t freed[FREED_COUNTS];
static void (*free_code)(void *);
/* The threads that are reading their Python frames. */
static _Atomic long walkers;

INLINE uint64_t mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * GOLDEN;
    return hash << 29 | hash >> 35;
}

INLINE uint64_t word_at(uint64_t address) { return *(volatile uint64_t *)address; }

/* The first thread's stack is the only one that does not end at its thread pointer. */
static uint64_t first_thread;
__attribute__((constructor)) static void note_first_thread(void) { first_thread = (uint64_t)__builtin_thread_pointer(); }

/* Linux has had MADV_POPULATE_READ since 5.14. Before that, the page must be mapped, or reading it could grow the stack.
 * Then the kernel reads a signal mask from it, before it refuses the invalid request to set that mask. */
static bool is_readable(uint64_t start, uint64_t bytes) {
    if (!syscall(SYS_madvise, start, bytes, POPULATE_READ))
        return true;
    bool is_old = syscall(SYS_madvise, start, 0, POPULATE_READ) != 0;
    return is_old && !syscall(SYS_madvise, start, bytes, MADV_WILLNEED) && syscall(SYS_rt_sigprocmask, -1, start, NULL, 8) &&
           errno == EINVAL;
}

/* A wrong rule must not crash the program, so nothing is read that the kernel has not found readable. The search goes down
 * from the top of the thread's own stack. So for a coroutine's stack it fails at the guard page, and does not fault in the
 * mappings between the two. */
static bool extend_readable(uint64_t sp) {
    uint64_t top = (uint64_t)__builtin_thread_pointer(), page = getpagesize(), low = sp & -page;
    if (top == first_thread)
        top = &__libc_stack_end ? (uint64_t)__libc_stack_end + 16 : 0;
    if (top - sp > MAX_STACK_BYTES || low <= own.unreachable)
        return false;
    if (top != own.top)
        own.low = (top + page - 1) & -page, own.top = top;
    int before = errno;
    /* The kernel goes upwards, so a step of several pages could begin beyond the guard page. */
    while (own.low > low && is_readable(own.low - page, page))
        own.low -= page;
    if (own.low > low)
        own.unreachable = low;
    errno = before;
    return own.low <= low;
}

static uint64_t shared_rule(struct heap *heap, uint64_t space, uint64_t pc) {
    uint64_t hash = (space ^ pc) * GOLDEN;
    for (int way = 0; way < WAYS; way++) {
        _Atomic uint64_t *entry = heap->rules[hash >> (64 - RULE_BITS)][way];
        uint64_t rule = LOAD(entry[1]);
        if ((LOAD(entry[0]) ^ rule) == hash)
            return rule;
    }
    STORE(heap->missed_pc, pc);
    return MISS;
}

INLINE _Atomic uint32_t *freed_count(uint64_t code) { return &freed[code * GOLDEN >> 52]; }

static void count_and_free_code(void *code) {
    ++*freed_count((uint64_t)code);
    free_code(code);
}

static uint64_t hash_frames(struct python *python, uint64_t hash) {
    /* Another code object can come to lie where a freed one was, so their destructor is wrapped. */
    void (*destructor)(void *) = *(void (*volatile *)(void *))python->code_destructor;
    if (UNLIKELY(destructor != count_and_free_code)) {
        /* Another tool has wrapped this wrapper. To wrap that in turn would make the two call each other without end. */
        if (free_code)
            return ONCE;
        free_code = destructor;
        atomic_thread_fence(memory_order_release);
        *python->code_destructor = count_and_free_code;
    }
    /* With several interpreters, a thread has several states. */
    uint64_t state = (uint64_t)python->thread_state();
    if (!state || *python->newest_interpreter != python->main_interpreter())
        return ONCE;
    uint64_t frame = word_at(state + python->thread_frame);
    if (frame && python->cframe_frame >= 0)
        frame = word_at(frame + python->cframe_frame);
    int64_t previous = python->frame_previous, code_at = python->frame_code, position_at = python->frame_position;
    uint64_t importer = LOAD(python->importer);
    for (int count = 0; frame && count < MAX_FRAMES; count++, frame = word_at(frame + previous)) {
        uint64_t code = word_at(frame + code_at) & -8, position = *(volatile uint32_t *)(frame + position_at);
        if (UNLIKELY(code == importer) && importer)
            hash = (uint64_t)LOAD(python->unloads);
        /* A frame is hashed by itself first, so that the processor need not wait for the frames before it. */
        hash = mix(hash, mix(code * GOLDEN, position << 32 | LOAD(*freed_count(code))));
    }
    return hash & ~ONCE;
}

/* As the interpreter shuts down it frees the states of daemon threads, which may be here without the GIL. */
static uint64_t with_python(struct python *python, uint64_t hash, uint64_t unloads) {
    if (LOAD(python->unloads) != unloads + 1)
        return ONCE;
    walkers++;
    hash = python->is_finalizing() ? ONCE : hash_frames(python, hash);
    walkers--;
    return hash;
}

void await_python_walks(struct heap *heap, uint64_t unloads) {
    if (UNLIKELY(LOAD(walkers)) && LOAD(heap->python.unloads) == unloads + 1 && heap->python.is_finalizing()) {
        for (int round = 0; round < 100000 && walkers > 0; round++)
            syscall(SYS_sched_yield);
        /* A thread that has jumped out of its walk is not waited for twice. */
        walkers = 0;
    }
}

void reset_walks(void) { walkers = 0; }

uint64_t stack_key(struct heap *heap, struct caller caller, uint64_t unloads) {
    uint64_t sp = caller.sp, bp = caller.bp, space = (unloads + 1) * GOLDEN, hash = space, marks = 0;
    uint64_t floor = sp - RETURN_ADDRESS_BYTES;
    if (UNLIKELY(floor < own.low || floor + 8 > own.top) && !extend_readable(floor))
        return ONCE;
    if (UNLIKELY(own.space != space)) {
        own.space = space;
        for (int at = 0; at < MEMO; at++)
            own.memo[at].pc = 0;
    }
    uint64_t span = own.top - 8 - floor, rule = MISS;
#define READ(address) ({ if (UNLIKELY((address) - floor > span)) return ONCE; word_at(address); })
    for (int count = 0; count < MAX_FRAMES; count++) {
#ifdef __aarch64__
        uint64_t pc = caller.return_address - 1;
#else
        uint64_t pc = READ(sp - 8) - 1;
#endif
        if (UNLIKELY(pc == (uint64_t)-1)) {
            rule = COMPLETE;
            break;
        }
        hash = mix(hash, pc);
        __auto_type memo = &own.memo[sp / 16 % MEMO];
        rule = memo->rule;
        if (UNLIKELY(memo->pc != pc)) {
            if ((rule = shared_rule(heap, space, pc)) == MISS)
                return ONCE;
            memo->pc = pc, memo->rule = rule;
        }
        marks |= rule;
        uint16_t form = rule & (EVALUATES - 1);
#ifdef __aarch64__
        if (UNLIKELY(form < FROM_SP))
            break;
        uint64_t next = (form == FROM_SP ? sp : bp) + 8 * (rule >> 44), return_at = next - 8 * (rule >> 24 & 0xfffff);
        /* A signal's frame is left to the BPF programs. */
        if (UNLIKELY(form > FROM_BP || return_at < sp))
            return ONCE;
        int64_t bp_words = (int8_t)(rule >> 16);
        if (bp_words)
            bp = bp_words == BP_UNKNOWN ? 0 : READ(return_at + 8 * bp_words);
        caller.return_address = READ(return_at) << 16 >> 16;
#else
        int64_t offset = (int64_t)rule >> 32, bp_offset = (int16_t)(rule >> 16);
        uint64_t next = sp + offset, bp_at = next + bp_offset;
        if (UNLIKELY(form != FROM_SP)) {
            if (form < FROM_SP)
                break;
            /* A signal's frame is left to the BPF programs. */
            if (form > REALIGNED)
                return ONCE;
            next = form == FROM_BP ? bp + offset : READ(bp + offset);
            bp_at = form == FROM_BP ? next + bp_offset : bp;
            bp_offset = form == FROM_BP ? bp_offset : -8;
        }
        if (UNLIKELY(next <= sp))
            return ONCE;
        if (bp_offset)
            bp = bp_offset == BP_UNKNOWN ? 0 : READ(bp_at);
#endif
        sp = next;
    }
    hash = (hash & ~ONCE) ?: 1;
    /* Where the native frames are cut short, there may be Python frames past the cut. */
    bool may_run_python = marks & EVALUATES || (rule != COMPLETE && heap->python.thread_state);
    if (UNLIKELY(may_run_python) && !(marks & EVALUATES))
        return ONCE;
    return may_run_python ? with_python(&heap->python, hash, unloads) : hash;
}

/* deep_stack [--depth N] [--mode MODE] [--repeat N]
 *
 * Leaks a block (N blocks with --repeat) under this stack, innermost first, without frame pointers:
 *
 *   allocate_block, the frames of MODE, descend x N (20; at most 300), start_descent, three frames of the stripped
 *   libpass_through.so, run_descents, and main or thread_main
 *
 *   plain    none
 *   inline   inlined_inner and inlined_outer, both inlined into with_inlining
 *   alloca   with_alloca, with_vla
 *   aligned  with_alignment, whose frame is realigned and variable in size
 *   signal   on_signal, the kernel's signal frame, the C library's raise, with_signal
 *   thread   none, but not on the main thread
 *   cxx      model::Tensor<float, 3>::reserve, model::layers::build<float>, through_templates, with_templates
 *
 * Prints {blocks, bytes, depth, frames}, where frames is what backtrace(3) counts in allocate_block. */
#include <alloca.h>
#include <cuda_runtime_api.h>
#include <execinfo.h>
#include <pthread.h>
#include <signal.h>

#include "workload.h"

#define BLOCK_BYTES 123456
#define MAX_DEPTH 300

int pass_through(void (*callback)(void));
int through_templates(void (*allocate)(void));

static long depth, repeats;
static int frames;
static void (*innermost)(void);
static void *volatile escaped;

FRAME void allocate_block(void) {
    static void *trace[MAX_DEPTH + 64];
    void *block;
    CHECK(cudaMalloc(&block, BLOCK_BYTES));
    frames = backtrace(trace, sizeof trace / sizeof *trace);
}

static inline __attribute__((always_inline)) void inlined_inner(void) {
    allocate_block();
    KEEP_FRAME();
}

static inline __attribute__((always_inline)) void inlined_outer(void) { inlined_inner(); }

FRAME void with_inlining(void) { inlined_outer(); }

FRAME void with_alloca(void) {
    escaped = alloca(1000 + depth);
    allocate_block();
    escaped = NULL;
}

FRAME void with_vla(void) {
    char buffer[9000 + depth];
    escaped = buffer;
    with_alloca();
    escaped = NULL;
}

/* GCC describes this frame with a DWARF expression, not with a register and an offset. */
FRAME void with_alignment(void) {
    _Alignas(256) char aligned[256];
    char variable[100 + depth];
    escaped = aligned;
    escaped = variable;
    allocate_block();
    escaped = NULL;
}

FRAME void on_signal(int number) {
    (void)number;
    allocate_block();
    KEEP_FRAME();
}

FRAME void with_signal(void) {
    signal(SIGUSR1, on_signal);
    CHECK(raise(SIGUSR1));
}

FRAME void with_templates(void) {
    through_templates(allocate_block);
    KEEP_FRAME();
}

FRAME void descend(long left) {
    if (left > 1)
        descend(left - 1);
    else
        innermost();
    KEEP_FRAME();
}

FRAME void start_descent(void) {
    descend(depth);
    KEEP_FRAME();
}

FRAME void run_descents(void) {
    for (volatile long i = 0; i < repeats; i++) {
        pass_through(start_descent);
        /* Time for a tracer to learn from one stack before the next. */
        sleep_us(repeats > 1 ? 20000 : 0);
    }
}

FRAME void *thread_main(void *unused) {
    run_descents();
    return unused;
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*function)(void);
    } modes[] = {
        {"plain", allocate_block}, {"inline", with_inlining},  {"alloca", with_vla},    {"aligned", with_alignment},
        {"signal", with_signal},   {"thread", allocate_block}, {"cxx", with_templates},
    };
    const char *mode = text_option(argc, argv, "--mode", "plain");
    for (size_t i = 0; i < sizeof modes / sizeof *modes; i++)
        if (!strcmp(mode, modes[i].name))
            innermost = modes[i].function;
    depth = number_option(argc, argv, "--depth", 20);
    repeats = number_option(argc, argv, "--repeat", 1);
    REQUIRE(innermost && depth >= 1 && depth <= MAX_DEPTH);
    CHECK(cudaSetDevice(0));
    /* The first backtrace loads a library. */
    backtrace(&(void *){NULL}, 1);
    workload_ready();

    if (!strcmp(mode, "thread")) {
        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, thread_main, NULL));
        CHECK(pthread_join(thread, NULL));
    } else {
        run_descents();
    }

    printf("{\"blocks\":%ld,\"bytes\":%ld,\"depth\":%ld,\"frames\":%d}\n", repeats, repeats * BLOCK_BYTES, depth,
           frames);
    workload_done();
}

/* heap_life MODE [PLUGIN...]
 *
 * What a program may do while its heap is traced. Each leak_* function leaks ROUNDS blocks of a size of its own, with
 * pauses in which a tracer can learn its stack. Prints {rounds}.
 *
 *   threads   4 threads hand blocks to each other, grow them, and free them; then each leaks 101 bytes a block
 *   fork      a child leaks 102 bytes a block, and its parent 103
 *   exec      executes itself, with or (exec-bare) without its environment, and then leaks 104 bytes a block
 *             and a mapping of MAPPED_BYTES; after-exec is that second half, and prints `executed` first
 *   signals   a handler on a stack of its own leaks 105 bytes a block and jumps out; another jumps out of a `free` that
 *             has faulted; then main leaks 106, from deeper in the stack
 *   plugins   each plugin is loaded where the last one was, leaks 107 bytes a block, and is unloaded
 *   deepbind  loads libm with RTLD_DEEPBIND, or (dlmopen) into a namespace of its own
 *   coroutine on two threads in turn, a coroutine leaks 108 bytes a block; fails if the memory above its stack is touched
 *   outlive   makes pairs of calls until a second line of input comes, and at least a million after it */
#include <dlfcn.h>
#include <poll.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include "workload.h"

enum { ROUNDS = 40, THREADS = 4, EXCHANGES = 20000, SETTLE_US = 1500000, LOCAL_BYTES = 4096 };
#define PAGE ((size_t)getpagesize())
#define MAPPED_BYTES (3 * PAGE)

static void *volatile kept;
static void *_Atomic exchanged[8];
static sigjmp_buf escape;
/* This lies where a program with no storage of its own for each thread has that of its libraries. */
static __thread volatile char per_thread[LOCAL_BYTES];

#define LEAK(name, bytes)                                                                                              \
    FRAME static void name(void) {                                                                                     \
        REQUIRE(kept = malloc(bytes));                                                                                 \
        sleep_us(2000);                                                                                                \
    }
LEAK(leak_in_thread, 101)
LEAK(leak_in_child, 102)
LEAK(leak_in_parent, 103)
LEAK(leak_after_exec, 104)
LEAK(leak_in_handler, 105)
LEAK(leak_after_jumps, 106)
LEAK(leak_in_coroutine, 108)

FRAME static void repeat(void (*leak)(void)) {
    for (volatile int round = 0; round < ROUNDS; round++)
        leak();
}

FRAME static void *exchange(void *unused) {
    for (int round = 0; round < EXCHANGES; round++)
        free(realloc(atomic_exchange(&exchanged[round % 8], malloc(16 + round % 200)), 1 + round % 3000));
    repeat(leak_in_thread);
    return unused;
}

static void threads(void) {
    pthread_t all[THREADS];
    for (int at = 0; at < THREADS; at++)
        CHECK(pthread_create(&all[at], NULL, exchange, NULL));
    for (int at = 0; at < THREADS; at++)
        CHECK(pthread_join(all[at], NULL));
    for (int at = 0; at < 8; at++)
        free(exchanged[at]);
}

static void forks(void) {
    int status;
    repeat(leak_in_parent);
    if (!fork()) {
        sleep_us(SETTLE_US);
        repeat(leak_in_child);
        _exit(0);
    }
    REQUIRE(wait(&status) > 0 && status == 0);
}

FRAME static void map_after_exec(void) {
    for (int at = 0; at < LOCAL_BYTES; at++)
        per_thread[at] = 1;
    REQUIRE(mmap(NULL, MAPPED_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
}

static void on_fault(int number) { siglongjmp(escape, number); }

static void on_signal(int number) {
    leak_in_handler();
    siglongjmp(escape, number);
}

static void signals(void) {
    static char stack[1 << 16];
    CHECK(sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL));
    CHECK(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_ONSTACK}, NULL));
    for (volatile int round = 0; round < ROUNDS; round++)
        if (!sigsetjmp(escape, 1))
            raise(SIGUSR1);
    CHECK(sigaction(SIGSEGV, &(struct sigaction){.sa_handler = on_fault, .sa_flags = SA_RESETHAND}, NULL));
    kept = (char *)mmap(NULL, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + 64;
    if (!sigsetjmp(escape, 1))
        free(kept), abort();
    repeat(leak_after_jumps);
}

static void in_coroutine(void) { repeat(leak_in_coroutine); }

/* `memory` has the coroutine's stack, then pages that nothing uses, and then the guard page of the second thread's stack. */
#define STACK_BYTES (65 * PAGE)
#define UNUSED_PAGES 64
#define GUARD_AT (STACK_BYTES + UNUSED_PAGES * PAGE)

static void *run_coroutine(void *memory) {
    ucontext_t home, coroutine;
    CHECK(getcontext(&coroutine));
    coroutine.uc_stack = (stack_t){.ss_sp = memory, .ss_size = STACK_BYTES}, coroutine.uc_link = &home;
    makecontext(&coroutine, in_coroutine, 0);
    CHECK(swapcontext(&home, &coroutine));
    unsigned char is_resident[UNUSED_PAGES];
    CHECK(mincore((char *)memory + STACK_BYTES, UNUSED_PAGES * PAGE, is_resident));
    for (int page = 0; page < UNUSED_PAGES; page++)
        EXPECT(0, is_resident[page] & 1);
    return NULL;
}

static void coroutines(void) {
    char *memory = mmap(NULL, GUARD_AT + PAGE + STACK_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(mprotect(memory + GUARD_AT, PAGE, PROT_NONE));
    run_coroutine(memory);
    pthread_t thread;
    pthread_attr_t attributes;
    CHECK(pthread_attr_init(&attributes) || pthread_attr_setstack(&attributes, memory + GUARD_AT + PAGE, STACK_BYTES));
    CHECK(pthread_create(&thread, &attributes, run_coroutine, memory) || pthread_join(thread, NULL));
}

static void plugins(char **paths) {
    for (void *first = NULL; *paths; paths++) {
        void *plugin = dlopen(*paths, RTLD_NOW), *leak = dlsym(plugin, "leak");
        REQUIRE(leak && leak == (first = first ?: leak));
        REQUIRE(((int (*)(const char *))dlsym(plugin, "finds_beside_itself"))(strrchr(*paths, '/') + 1));
        repeat(leak);
        CHECK(dlclose(plugin));
    }
}

static void outlive(void) {
    announce("working");
    for (long left = 1000; left > 0; left -= poll(&(struct pollfd){0, POLLIN, 0}, 1, 0))
        for (int pair = 0; pair < 1000; pair++) {
            errno = 0;
            free(kept = malloc(40));
            REQUIRE(errno == 0);
        }
}

int main(int argc, char **argv) {
    REQUIRE(argc > 1);
    char *again[] = {argv[0], "after-exec", NULL}, *nothing[] = {NULL};
    if (!strcmp(argv[1], "threads"))
        threads();
    if (!strcmp(argv[1], "fork"))
        forks();
    if (!strncmp(argv[1], "exec", 4))
        CHECK(execve(argv[0], again, strcmp(argv[1], "exec") ? nothing : environ));
    if (!strcmp(argv[1], "after-exec"))
        announce("executed"), sleep_us(SETTLE_US), repeat(leak_after_exec), map_after_exec();
    if (!strcmp(argv[1], "signals"))
        signals();
    if (!strcmp(argv[1], "plugins"))
        plugins(argv + 2);
    if (!strcmp(argv[1], "deepbind"))
        REQUIRE(dlopen("libm.so.6", RTLD_NOW | RTLD_DEEPBIND));
    if (!strcmp(argv[1], "dlmopen"))
        REQUIRE(dlmopen(LM_ID_NEWLM, "libm.so.6", RTLD_NOW));
    if (!strcmp(argv[1], "coroutine"))
        coroutines();
    if (!strcmp(argv[1], "outlive"))
        outlive();
    printf("{\"rounds\":%d}\n", ROUNDS);
}

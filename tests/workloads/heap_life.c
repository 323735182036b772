/* heap_life MODE [PLUGIN...]
 *
 * What a program may do while its heap is traced. Each leak_* function leaks ROUNDS blocks of a size of its own, with
 * pauses in which a tracer can learn its stack. Prints {rounds}.
 *
 *   threads   4 threads hand blocks to each other, grow them, and free them; then each leaks 101 bytes a block
 *   fork      a child leaks 102 bytes a block, and its parent 103
 *   exec      executes itself, with or (exec-bare) without its environment, and then leaks 104 bytes a block
 *   signals   a handler on a stack of its own leaks 105 bytes a block and jumps out; then main leaks 106
 *   plugins   each plugin is loaded where the last one was, leaks 107 bytes a block, and is unloaded
 *   outlive   makes pairs of calls until a second line of input comes, and at least a million after it */
#include <dlfcn.h>
#include <poll.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#include "workload.h"

enum { ROUNDS = 40, THREADS = 4, EXCHANGES = 20000, SETTLE_US = 1500000 };

static void *volatile kept;
static void *_Atomic exchanged[8];
static sigjmp_buf escape;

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

static void repeat(void (*leak)(void)) {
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
    repeat(leak_after_jumps);
}

static void plugins(char **paths) {
    for (void *first = NULL; *paths; paths++) {
        void *plugin = dlopen(*paths, RTLD_NOW), *leak = dlsym(plugin, "leak");
        REQUIRE(leak && leak == (first = first ?: leak));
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
        sleep_us(SETTLE_US), repeat(leak_after_exec);
    if (!strcmp(argv[1], "signals"))
        signals();
    if (!strcmp(argv[1], "plugins"))
        plugins(argv + 2);
    if (!strcmp(argv[1], "outlive"))
        outlive();
    printf("{\"rounds\":%d}\n", ROUNDS);
}

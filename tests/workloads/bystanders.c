/* bystanders --mode MODE: things that a program may do, and that tracing must neither break nor misreport.
 *
 *   altstack   a signal handler on a stack above the thread's calls memcpy while the thread is inside it
 *   wait       epoll_wait runs to its time-out, through a SIGCHLD that is ignored
 *   paused     waits for its input in one of two epoll instances, and counts how often a read of a socket is interrupted
 *   signals    counts SIGTERM until it gets SIGUSR2
 *   fork       a child waits until the code of malloc holds no breakpoint
 *   orphans    the main thread ends, and another goes on
 *   realloc    exits while a thread moves a table of 100 live blocks, made by fill_table
 *   reserve    uses memory that it mapped with PROT_NONE
 *
 * Each fails if it was disturbed. Prints {"count": N}. */
#include <pthread.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "workload.h"

#ifdef __aarch64__
#define FIRST_BYTE_OF_BREAKPOINT 0xa0
#else
#define FIRST_BYTE_OF_BREAKPOINT 0xcc
#endif

static volatile sig_atomic_t count, done;
static char from[MIB], to[MIB];
static void *(*volatile copy)(void *, const void *, size_t) = memcpy;
static void **volatile table;

static void copy_a_little(int signal) { copy(to, from, signal), count++; }
static void count_it(int signal) { signal == SIGTERM ? count++ : done++; }

static void *copy_on(void *handler_stack) {
    CHECK(sigaltstack(&(stack_t){.ss_sp = handler_stack, .ss_size = 64 * KIB}, NULL));
    while (!done)
        copy(to, from, sizeof to);
    return NULL;
}

static void altstack(void) {
    char above[64 * KIB];
    pthread_t thread;
    CHECK(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = copy_a_little, .sa_flags = SA_ONSTACK}, NULL));
    CHECK(pthread_create(&thread, NULL, copy_on, above));
    while (count < 20) {
        sleep_us(5000);
        CHECK(pthread_kill(thread, SIGUSR1));
    }
    done = 1;
    CHECK(pthread_join(thread, NULL));
}

static void wait_through_a_signal(void) {
    if (!fork()) {
        sleep_us(100000);
        _exit(0);
    }
    CHECK(epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, 600));
}

/* See "Interruption of system calls and library functions by stop signals" in signal(7). */
static void *read_a_socket(void *socket) {
    for (char byte; readv(*(int *)socket, &(struct iovec){&byte, 1}, 1) != 1; count++)
        EXPECT(EINTR, errno);
    return NULL;
}

static void wait_through_a_pause(void) {
    int ends[2], unused = epoll_create1(0), watcher = epoll_create1(0);
    pthread_t thread;
    struct epoll_event event = {.events = EPOLLIN};
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    CHECK(setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_sec = 600}, sizeof(struct timeval)));
    CHECK(epoll_ctl(watcher, EPOLL_CTL_ADD, STDIN_FILENO, &event));
    CHECK(pthread_create(&thread, NULL, read_a_socket, ends));
    announce("listening");
    EXPECT(1, epoll_wait(watcher, &event, 1, 600000));
    EXPECT(1, send(ends[1], "", 1, 0));
    CHECK(pthread_join(thread, NULL));
    CHECK(close(unused));
}

static void signals(void) {
    signal(SIGTERM, count_it);
    signal(SIGUSR2, count_it);
    announce("listening");
    while (!done)
        sleep_us(1000);
}

static void fork_a_child(void) {
    const volatile unsigned char *code = (const void *)malloc;
    int status, breakpoint = FIRST_BYTE_OF_BREAKPOINT;
    EXPECT(breakpoint, *code);
    if (!fork()) {
        /* On perf links the kernel removes an inherited breakpoint only when it is hit. */
        for (int tries = 0; *code == breakpoint && tries < 6000; tries++) {
            void *volatile block = malloc(1);
            free(block);
            sleep_us(10000);
        }
        _exit(*code == breakpoint);
    }
    REQUIRE(wait(&status) > 0 && status == 0);
}

/* A join would return while the main thread is still on its way out. */
static void *outlive(void *unused) {
    (void)unused;
    for (char state = 0; state != 'Z'; sleep_us(1000)) {
        FILE *stat = fopen("/proc/self/stat", "r");
        REQUIRE(stat && fscanf(stat, "%*d %*s %c", &state) == 1);
        fclose(stat);
    }
    exit(0);
}

static void *move_table(void *unused) {
    for (;; count++) {
        /* In the way, so that the table cannot grow where it is. */
        mmap((char *)table + MIB + getpagesize() - 16, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE,
             -1, 0);
        table = realloc(table, 64 * MIB);
        table = realloc(table, MIB);
    }
    return unused;
}

FRAME static void fill_table(void) {
    for (int i = 0; i < 100; i++)
        table[i + 8] = calloc(1, 100);
}

int main(int argc, char **argv) {
    const char *mode = text_option(argc, argv, "--mode", "");
    pthread_t thread;
    workload_ready();
    if (!strcmp(mode, "altstack")) {
        altstack();
    } else if (!strcmp(mode, "wait")) {
        wait_through_a_signal();
    } else if (!strcmp(mode, "paused")) {
        wait_through_a_pause();
    } else if (!strcmp(mode, "signals")) {
        signals();
    } else if (!strcmp(mode, "fork")) {
        fork_a_child();
    } else if (!strcmp(mode, "orphans")) {
        CHECK(pthread_create(&thread, NULL, outlive, NULL));
        pthread_exit(NULL);
    } else if (!strcmp(mode, "realloc")) {
        table = calloc(1, MIB);
        fill_table();
        CHECK(pthread_create(&thread, NULL, move_table, NULL));
        while (count < 100)
            sleep_us(1000);
    } else {
        REQUIRE(!strcmp(mode, "reserve"));
        char *memory = mmap(NULL, MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        CHECK(mprotect(memory, MIB, PROT_READ | PROT_WRITE));
        *memory = 1;
    }
    printf("{\"count\": %d}\n", count);
    workload_done();
}

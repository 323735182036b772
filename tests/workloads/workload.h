/* The protocol that every workload follows, and the helpers they share. Valid as C and as C++.
 *
 * With WORKLOAD_GATED=1 a workload prints `ready`, waits for a line, works, prints its totals and `done`, and waits
 * for the end of its input. Without it, the workload runs straight through. */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)

/* A function that keeps a frame and a name of its own: never inlined, cloned or merged. */
#define FRAME __attribute__((noipa))
/* After a call, stops it from becoming a jump. */
#define KEEP_FRAME() __asm__ volatile("" ::: "memory")

#define EXPECT(expected, call) expect_result((expected), (call), #call, __FILE__, __LINE__)
#define CHECK(call) expect_result(0, (call), #call, __FILE__, __LINE__)
#define REQUIRE(condition) expect_result(1, !!(condition), #condition, __FILE__, __LINE__)

static inline void expect_result(int expected, int result, const char *call, const char *file, int line) {
    if (result == expected)
        return;
    fprintf(stderr, "%s:%d: %s gave %d, not %d\n", file, line, call, result, expected);
    exit(1);
}

static inline bool env_is_set(const char *name) {
    const char *value = getenv(name);
    return value && !strcmp(value, "1");
}

static inline void announce(const char *word) {
    puts(word);
    fflush(stdout);
}

static inline void workload_ready(void) {
    if (!env_is_set("WORKLOAD_GATED"))
        return;
    announce("ready");
    for (int c = 0; c != '\n';)
        if ((c = getchar()) == EOF)
            exit(0);
}

static inline void workload_done(void) {
    if (!env_is_set("WORKLOAD_GATED"))
        return;
    announce("done");
    while (getchar() != EOF) {
    }
}

static inline bool has_flag(int argc, char **argv, const char *flag) {
    for (int i = 1; i < argc; i++)
        if (!strcmp(argv[i], flag))
            return true;
    return false;
}

static inline const char *text_option(int argc, char **argv, const char *flag, const char *fallback) {
    for (int i = 1; i + 1 < argc; i++)
        if (!strcmp(argv[i], flag))
            return argv[i + 1];
    return fallback;
}

static inline long number_option(int argc, char **argv, const char *flag, long fallback) {
    const char *text = text_option(argc, argv, flag, NULL);
    if (!text)
        return fallback;
    char *end;
    long value = strtol(text, &end, 10);
    if (end == text || *end || value < 0) {
        fprintf(stderr, "%s takes a whole number, not `%s`\n", flag, text);
        exit(2);
    }
    return value;
}

static inline int64_t clock_ns(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

static inline void sleep_us(long microseconds) {
    struct timespec left = {microseconds / 1000000, microseconds % 1000000 * 1000};
    while (microseconds > 0 && nanosleep(&left, &left) && errno == EINTR) {
    }
}

/* Under `gputrace run`, a new process has its probes a moment after its start. An emulated machine takes longer. */
static inline void sleep_until_probed(void) {
    const char *slowdown = getenv("GPUTRACE_TEST_SLOWDOWN");
    sleep_us(500000L * (slowdown ? atoi(slowdown) : 1));
}

#include "ring.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "share.h"

_Static_assert(sizeof(struct record) == 96 && offsetof(struct ring, slots) == 96, "gputrace reads this layout");

/* pthread_atfork is in a static part of glibc, which is not linked. */
int __register_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void), void *library);

static struct ring *ring;
static pid_t reader; /* 0 if it is outside this PID namespace */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void forget_ring(void) { ring = NULL; }

bool ring_open(void) {
    if (__register_atfork(NULL, NULL, forget_ring, NULL))
        return false;
    const uint64_t head[2] = {RING_MAGIC};
    struct shared shared = share(getenv("GPUTRACE_TIMING_SOCKET"), "gputrace-gpu-timing", sizeof *ring, head);
    reader = shared.reader;
    ring = shared.memory;
    return ring;
}

bool ring_is_open(void) { return ring; }

bool ring_has_reader(void) { return ring && !ring->closed && !has_died(reader); }

bool ring_send(struct record record, const char *text) {
    if (!ring)
        return false;
    record.text_bytes = text ? strnlen(text, MAX_TEXT) : 0;
    uint64_t slots = 1 + (record.text_bytes + sizeof record - 1) / sizeof record;
    pthread_mutex_lock(&lock);
    uint64_t at = ring->written;
    bool fits = at + slots - ring->read <= RING_SLOTS;
    if (fits) {
        ring->slots[at++ % RING_SLOTS] = record;
        for (size_t done = 0; done < record.text_bytes; done += sizeof record) {
            size_t left = record.text_bytes - done;
            memcpy(&ring->slots[at++ % RING_SLOTS], text + done, left < sizeof record ? left : sizeof record);
        }
        ring->written = at;
    }
    pthread_mutex_unlock(&lock);
    return fits;
}

void ring_say(enum kind kind, const char *format, ...) {
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    ring_send((struct record){.kind = kind}, text);
}

void ring_count_lost(uint64_t records) {
    if (ring)
        ring->lost += records;
}

void ring_mark_flushed(void) {
    if (ring)
        ring->flushed = 1;
}

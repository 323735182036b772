/* The helper of `run --gpu-timing`. The driver loads it during cuInit, and it passes CUPTI's records on to gputrace. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "cupti.h"
#include "ring.h"

enum { BUFFER_BYTES = 512 << 10, FLUSH_NS = 250000000, KNOWN_NAMES = 4096 };

/* atexit is in a static part of glibc, which is not linked. */
int __cxa_atexit(void (*function)(void *), void *argument, void *library);
/* Newer headers turn strtol into a function that an older glibc lacks. */
long to_number(const char *text, char **rest, int base) __asm__("strtol");

static const uint32_t timed[] = {ACTIVITY_KERNEL, ACTIVITY_COPY, ACTIVITY_PEER_COPY, ACTIVITY_MEMSET};
static struct cupti cupti;
static void *subscriber;
/* Whether the subscription lets other tools have one too. */
static bool is_sharing;
/* Keeps the flushing thread out of CUPTI once the process has begun to exit. */
static pthread_mutex_t flushing = PTHREAD_MUTEX_INITIALIZER;
static bool stopped;

/* How far this process's time namespace is ahead of the clock that the probes read. */
static int64_t clock_offset_ns;

static void read_clock_offset(void) {
    char text[128] = "", *rest;
    int file = open("/proc/self/timens_offsets", O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return;
    if (read(file, text, sizeof text - 1) > 0 && (rest = strstr(text, "monotonic"))) {
        clock_offset_ns = to_number(rest + strlen("monotonic"), &rest, 10) * 1000000000;
        clock_offset_ns += to_number(rest, NULL, 10);
    }
    close(file);
}

static uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec - clock_offset_ns;
}

/* How far CUPTI's clock is ahead of the probes'. Only a subscriber that has CUPTI to itself can give it a clock. */
static _Atomic uint64_t cupti_lead_ns;

/* Of several readings it takes the quickest, since the thread can be preempted in one. */
static bool compare_clocks(void) {
    uint64_t quickest = UINT64_MAX, lead = 0;
    for (int i = 0; i < 3; i++) {
        uint64_t theirs, before = now_ns();
        if (cupti.GetTimestamp_v2(subscriber, &theirs))
            return false;
        uint64_t took = now_ns() - before;
        if (took < quickest)
            quickest = took, lead = theirs - (before + took / 2);
    }
    cupti_lead_ns = lead;
    return true;
}

static void convert_times(struct record *record) {
    uint64_t lead = cupti_lead_ns, *times[] = {&record->start, &record->end, &record->queued, &record->submitted};
    for (size_t i = 0; i < sizeof times / sizeof *times; i++)
        *times[i] -= *times[i] ? lead : 0;
}

static bool succeeds(enum kind otherwise, const char *function, uint32_t result) {
    const char *text = NULL;
    if (result == RESULT_TAKEN)
        ring_say(otherwise, "CUPTI is taken by another profiler or debugger. It serves several only from CUDA 13.3 "
                            "with driver 610, and only if each of them allows that");
    else if (result)
        ring_say(otherwise, "cupti%s gave %s (%u)", function,
                 !cupti.GetResultString(result, &text) && text ? text : "an error", result);
    return !result;
}

#define TRY(otherwise, function, ...) succeeds(otherwise, #function, cupti.function(__VA_ARGS__))

/* Returns the hash that stands for the name. The text itself is sent only if it has not been lately. */
static uint64_t send_name(const char *name) {
    static _Atomic uint64_t sent[KNOWN_NAMES];
    uint64_t hash = 0xcbf29ce484222325;
    for (const char *at = name; *at; at++)
        hash = (hash ^ (uint8_t)*at) * 0x100000001b3;
    if (sent[hash % KNOWN_NAMES] != hash && ring_send((struct record){.kind = NAME, .value = hash}, name))
        sent[hash % KNOWN_NAMES] = hash;
    return hash;
}

#define TIMED(from)                                                                                                    \
    .start = from->start, .end = from->end, .device = from->device, .stream = from->stream,                            \
    .correlation = from->correlation

static struct record of_kernel(const struct kernel_activity *kernel) {
    struct record record = {.kind = KERNEL, TIMED(kernel), .queued = kernel->queued, .submitted = kernel->submitted};
    record.value = kernel->name ? send_name(kernel->name) : 0;
    record.dynamic_shared = kernel->dynamic_shared;
    memcpy(record.grid, kernel->grid, sizeof record.grid);
    memcpy(record.block, kernel->block, sizeof record.block);
    return record;
}

static struct record of_copy(const struct copy_activity *copy) {
    static const uint8_t directions[UINT8_MAX + 1] = {
        [COPY_HTOD] = HTOD, [COPY_HTOA] = HTOD, [COPY_DTOH] = DTOH, [COPY_ATOH] = DTOH, [COPY_ATOA] = DTOD,
        [COPY_ATOD] = DTOD, [COPY_DTOA] = DTOD, [COPY_DTOD] = DTOD, [COPY_HTOH] = HTOH, [COPY_PTOP] = PTOP,
    };
    struct record record = {.kind = COPY, .direction = directions[copy->direction], TIMED(copy), .value = copy->bytes};
    record.pageable = copy->from == MEMORY_PAGEABLE || copy->to == MEMORY_PAGEABLE;
    return record;
}

static struct record of_peer_copy(const struct peer_copy_activity *copy) {
    return (struct record){.kind = COPY, .direction = PTOP, TIMED(copy), .value = copy->bytes};
}

static struct record of_memset(const struct memset_activity *fill) {
    return (struct record){.kind = MEMSET, TIMED(fill), .value = fill->bytes};
}

static struct record of_unified(const struct unified_activity *event) {
    struct record record = {.kind = MIGRATION, .start = event->start, .end = event->end, .value = event->value};
    record.device = event->counter == UNIFIED_HTOD ? event->to : event->from;
    record.direction = event->counter == UNIFIED_HTOD ? HTOD : event->counter == UNIFIED_DTOH ? DTOH : PTOP;
    switch (event->counter) {
    case UNIFIED_HTOD:
    case UNIFIED_DTOH:
    case UNIFIED_DTOD:
        return record;
    case UNIFIED_GPU_FAULT:
        record.kind = GPU_FAULT;
        return record;
    case UNIFIED_CPU_FAULT:
        return (struct record){.kind = CPU_FAULT, .start = event->start, .value = 1};
    }
    return (struct record){0};
}

static struct record of_activity(const void *activity) {
    switch (*(const uint32_t *)activity) {
    case ACTIVITY_KERNEL:
        return of_kernel(activity);
    case ACTIVITY_COPY:
        return of_copy(activity);
    case ACTIVITY_PEER_COPY:
        return of_peer_copy(activity);
    case ACTIVITY_MEMSET:
        return of_memset(activity);
    case ACTIVITY_UNIFIED:
        return of_unified(activity);
    }
    return (struct record){0};
}

static void on_request(uint8_t **buffer, size_t *size, size_t *max_records) {
    *buffer = malloc(BUFFER_BYTES);
    *size = *buffer ? BUFFER_BYTES : 0;
    *max_records = 0;
}

static uint32_t next_record(uint8_t *buffer, size_t valid, void **activity) {
    return is_sharing ? cupti.ActivityGetNextRecord_v2(subscriber, buffer, valid, activity)
                      : cupti.ActivityGetNextRecord(buffer, valid, activity);
}

static void on_complete(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t valid) {
    (void)size;
    void *activity = NULL;
    uint32_t result = RESULT_END_OF_BUFFER;
    while (valid && !(result = next_record(buffer, valid, &activity))) {
        struct record record = of_activity(activity);
        convert_times(&record);
        if (record.kind && !ring_send(record, NULL))
            ring_count_lost(1);
    }
    size_t dropped = 0;
    if (is_sharing)
        cupti.ActivityGetNumDroppedRecords_v2(subscriber, context, stream, &dropped);
    else
        cupti.ActivityGetNumDroppedRecords(context, stream, &dropped);
    /* An incomplete record ends the buffer, and hides any that follow it. */
    ring_count_lost(dropped + (result != RESULT_END_OF_BUFFER));
    free(buffer);
}

static void on_own_request(uint8_t **buffer, size_t *size, size_t *max_records, void *details) {
    (void)details;
    on_request(buffer, size, max_records);
}

static void on_own_complete(uint8_t *buffer, size_t size, size_t valid, void *details) {
    (void)details;
    on_complete(NULL, 0, buffer, size, valid);
}

static uint32_t enable(uint32_t kind) {
    return is_sharing ? cupti.ActivityEnable_v2(subscriber, kind, NULL) : cupti.ActivityEnable(kind);
}

static uint32_t disable(uint32_t kind) {
    return is_sharing ? cupti.ActivityDisable_v2(subscriber, kind, NULL) : cupti.ActivityDisable(kind);
}

/* It can be set up only between the end of cuInit and the first context. */
static void enable_unified_memory(void) {
    static const uint32_t counters[] = {UNIFIED_HTOD, UNIFIED_DTOH, UNIFIED_CPU_FAULT, UNIFIED_GPU_FAULT, UNIFIED_DTOD};
    enum { COUNTERS = sizeof counters / sizeof *counters };
    _Alignas(8) struct unified_setting settings[COUNTERS];
    for (int i = 0; i < COUNTERS; i++)
        settings[i] = (struct unified_setting){SCOPE_ONE_DEVICE, counters[i], 0, 1};
    if (TRY(NO_UNIFIED, ActivityConfigureUnifiedMemoryCounter, settings, COUNTERS))
        succeeds(NO_UNIFIED, "ActivityEnable", enable(ACTIVITY_UNIFIED));
}

/* gputrace's probes have seen the same call. The thread and a moment inside it are enough to find it. */
static void send_call(uint32_t correlation) {
    static __thread uint32_t thread, last_correlation;
    if (!thread)
        thread = syscall(SYS_gettid);
    if (correlation != last_correlation)
        ring_send((struct record){.kind = CALL, .correlation = correlation, .thread = thread, .start = now_ns()}, NULL);
    last_correlation = correlation;
}

static void on_call(void *user, uint32_t domain, uint32_t id, const void *data) {
    (void)user;
    static _Atomic bool has_unified_memory;
    const struct api_callback *call = data;
    if (!ring_is_open())
        return;
    if (domain == DOMAIN_RESOURCE) {
        if (id == CALLBACK_INIT_FINISHED && !atomic_exchange(&has_unified_memory, true))
            enable_unified_memory();
    } else if (call->site == SITE_ENTER) {
        if (domain == DOMAIN_RUNTIME && id == CALLBACK_DEVICE_RESET)
            cupti.ActivityFlushAll(0);
        else
            send_call(call->correlation);
    }
}

static void enable_callbacks(void) {
    for (uint32_t domain = DOMAIN_DRIVER; domain <= DOMAIN_RUNTIME; domain++)
        for (uint32_t id = 1; id < CALLBACK_IDS; id++) {
            const char *name = NULL;
            if (!cupti.GetCallbackName(domain, id, &name) && name &&
                (strstr(name, "Launch") || strstr(name, "Memcpy") || strstr(name, "Memset")))
                cupti.EnableCallback(1, subscriber, domain, id);
        }
    cupti.EnableCallback(1, subscriber, DOMAIN_RUNTIME, CALLBACK_DEVICE_RESET);
    TRY(NO_UNIFIED, EnableCallback, 1, subscriber, DOMAIN_RESOURCE, CALLBACK_INIT_FINISHED);
}

static void release_cupti(void) {
    for (size_t i = 0; i < sizeof timed / sizeof *timed; i++)
        disable(timed[i]);
    disable(ACTIVITY_UNIFIED);
    cupti.Unsubscribe(subscriber);
}

/* By itself CUPTI hands over only full buffers. With nobody left to read them, the target stops paying for records. */
static void *flush_regularly(void *unused) {
    for (bool done = false; !done;) {
        nanosleep(&(struct timespec){0, FLUSH_NS}, NULL);
        pthread_mutex_lock(&flushing);
        if (!stopped && ring_has_reader()) {
            if (is_sharing)
                compare_clocks();
            cupti.ActivityFlushAll(0);
        } else if (!stopped) {
            release_cupti();
            stopped = true;
        }
        done = stopped;
        pthread_mutex_unlock(&flushing);
    }
    return unused;
}

/* The thread takes none of the target's signals. */
static void start_flushing(void) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    if (!pthread_create(&thread, NULL, flush_regularly, NULL)) {
        pthread_setname_np(thread, "gputrace-timing");
        pthread_detach(thread);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void flush_at_exit(void *unused) {
    (void)unused;
    struct timespec limit;
    clock_gettime(CLOCK_REALTIME, &limit);
    limit.tv_sec += 2;
    /* If a signal handler calls exit, the flush that holds the lock may be waiting for this very thread. */
    if (!ring_is_open() || pthread_mutex_timedlock(&flushing, &limit))
        return;
    if (!stopped && !cupti.ActivityFlushAll(FLUSH_FORCED))
        ring_mark_flushed();
    stopped = true;
    pthread_mutex_unlock(&flushing);
}

static bool start_activities(void) {
    bool works = TRY(FAILED, ActivityRegisterTimestampCallback, now_ns) &&
                 TRY(FAILED, ActivityRegisterCallbacks, on_request, on_complete);
    /* Without them the delays are unknown, and the rest still holds. */
    if (works)
        cupti.ActivityEnableLatencyTimestamps(1);
    for (size_t i = 0; works && i < sizeof timed / sizeof *timed; i++)
        works = TRY(FAILED, ActivityEnable, timed[i]);
    return works;
}

/* Subscribes so that other tools can too. It says nothing if that fails, since CUPTI may still serve one subscriber. */
static bool start_sharing(void) {
    struct subscriber_settings settings = {.size = sizeof settings, .name = "gputrace", .allows_others = 1};
    if (cupti.Subscribe_v2(&subscriber, on_call, NULL, &settings))
        return false;
    is_sharing = true;
    bool works = compare_clocks() && !cupti.ActivityRegisterCallbacks_v2(subscriber, on_own_request, on_own_complete);
    if (works)
        cupti.ActivitySetAttribute_v2(subscriber, ATTRIBUTE_LATENCY_TIMESTAMPS, &(size_t){1}, &(uint8_t){1});
    for (size_t i = 0; works && i < sizeof timed / sizeof *timed; i++)
        works = !enable(timed[i]);
    if (!works) {
        release_cupti();
        cupti_lead_ns = 0;
    }
    return is_sharing = works;
}

static bool start_alone(void) {
    if (!TRY(FAILED, Subscribe, &subscriber, on_call, NULL))
        return false;
    bool works = start_activities();
    if (!works)
        release_cupti();
    return works;
}

static void start(void) {
    uint32_t version = 0;
    if (!ring_open() || !find_cupti(&cupti) || !TRY(FAILED, GetVersion, &version))
        return;
    if (version < OLDEST_VERSION || version >= FIRST_UNKNOWN_VERSION) {
        ring_say(FAILED, "CUPTI has version %u, and only the records of CUDA 11.8 to 13 are known", version);
        return;
    }
    read_clock_offset();
    bool can_share = version >= FIRST_SHARING_VERSION && cupti.has_sharing_functions;
    if (!(can_share && start_sharing()) && !start_alone())
        return;
    ring_send((struct record){.kind = STARTED}, NULL);
    enable_callbacks();
    __cxa_atexit(flush_at_exit, NULL, NULL);
    start_flushing();
}

/* It always succeeds: whatever goes wrong, the target runs. */
__attribute__((visibility("default"))) int InitializeInjection(void) {
    static _Atomic bool started;
    int error = errno;
    if (!atomic_exchange(&started, true))
        start();
    errno = error;
    return 1;
}

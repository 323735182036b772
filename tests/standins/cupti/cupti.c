/* CUPTI's callbacks and activity records, for the work that the stand-in driver reports. tests/README.md has the times
 * that it makes up. As in the real one, buffers are handed over when they are full or flushed. */
#include <cupti.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <time.h>

#include "../machine.h"
#include "observer.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
#define API __attribute__((visibility("default"))) CUptiResult
#define CAN_SHARE (CUPTI_API_VERSION >= 130300)

#if CUPTI_API_VERSION >= 130000
typedef CUpti_ActivityKernel13 kernel_record;
typedef CUpti_ActivityMemcpy7 copy_record;
typedef CUpti_ActivityMemset5 fill_record;
#else
typedef CUpti_ActivityKernel9 kernel_record;
typedef CUpti_ActivityMemcpy6 copy_record;
typedef CUpti_ActivityMemset4 fill_record;
#endif
typedef CUpti_ActivityUnifiedMemoryCounter3 unified_record;

enum { QUEUED_NS = 2000, SUBMITTED_NS = 3000, BYTES_PER_NS = 16, PAGEABLE_BYTES_PER_NS = 4, FAULT_GROUPS = 3 };

static const struct {
    CUpti_CallbackId id;
    const char *name;
} calls[] = {
    [WORK_KERNEL] = {CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel, "cuLaunchKernel"},
    [WORK_COPY] = {CUPTI_DRIVER_TRACE_CBID_cuMemcpyAsync, "cuMemcpyAsync"},
    [WORK_FILL] = {CUPTI_DRIVER_TRACE_CBID_cuMemsetD8Async, "cuMemsetD8Async"},
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static CUpti_TimestampCallbackFunc timestamp;
static bool initialized, has_counters;
/* Whether the subscribers allow each other. Then the functions that name no subscriber are refused. */
static bool is_shared;
static struct CUpti_Subscriber_st {
    _Atomic bool is_live, kinds[CUPTI_ACTIVITY_KIND_COUNT], driver_calls[CUPTI_DRIVER_TRACE_CBID_SIZE];
    bool tells_of_init, has_delays;
    CUpti_CallbackFunc callback;
    CUpti_BuffersCallbackRequestFunc request;
    CUpti_BuffersCallbackCompleteFunc complete;
#if CAN_SHARE
    CUpti_BuffersCallbackRequestFunc_v2 own_request;
    CUpti_BuffersCallbackCompleteFunc_v2 own_complete;
#endif
    uint8_t *buffer;
    size_t capacity, used;
    _Atomic size_t dropped;
} subscribers[4];

#define EACH_SUBSCRIBER(s)                                                                                             \
    for (CUpti_SubscriberHandle s = subscribers; s < subscribers + sizeof subscribers / sizeof *subscribers; s++)
#define ONLY_ALONE                                                                                                     \
    if (is_shared)                                                                                                     \
    return CUPTI_ERROR_NOT_COMPATIBLE

static void hand_over(CUpti_SubscriberHandle s) {
    if (s->buffer && s->complete)
        s->complete(NULL, 0, s->buffer, s->capacity, s->used);
#if CAN_SHARE
    else if (s->buffer)
        s->own_complete(s->buffer, s->capacity, s->used, &(CUpti_BufferCallbackCompleteInfo){0});
#endif
    s->buffer = NULL;
    s->capacity = s->used = 0;
}

static void ask_for_buffer(CUpti_SubscriberHandle s) {
    size_t max_records;
    if (s->request)
        s->request(&s->buffer, &s->capacity, &max_records);
#if CAN_SHARE
    else
        s->own_request(&s->buffer, &s->capacity, &max_records, &(CUpti_BufferCallbackRequestInfo){0});
#endif
}

static size_t size_of(const CUpti_Activity *record) {
    return record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL ? sizeof(kernel_record)
           : record->kind == CUPTI_ACTIVITY_KIND_MEMCPY          ? sizeof(copy_record)
           : record->kind == CUPTI_ACTIVITY_KIND_MEMSET          ? sizeof(fill_record)
                                                                 : sizeof(unified_record);
}

static void add_for(CUpti_SubscriberHandle s, const void *record) {
    size_t size = size_of(record);
    if (!s->kinds[((const CUpti_Activity *)record)->kind])
        return;
    pthread_mutex_lock(&lock);
    if (s->used + size > s->capacity) {
        hand_over(s);
        ask_for_buffer(s);
    }
    if (s->used + size <= s->capacity) {
        memcpy(s->buffer + s->used, record, size);
        s->used += size;
    } else {
        s->dropped++;
    }
    pthread_mutex_unlock(&lock);
}

static void add(const void *record) { EACH_SUBSCRIBER(s) add_for(s, record); }

static uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return timestamp ? timestamp() : now.tv_sec * 1000000000ull + now.tv_nsec;
}

#define TIMED(duration_ns)                                                                                             \
    .start = start, .end = start + (duration_ns), .deviceId = work->device, .streamId = work->stream,                  \
    .correlationId = correlation

static void add_kernel(const struct work *work, uint64_t start, uint32_t correlation) {
    kernel_record kernel = {.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, TIMED(work->duration_ns), .name = work->name};
    kernel.gridX = work->grid[0], kernel.gridY = work->grid[1], kernel.gridZ = work->grid[2];
    kernel.blockX = work->block[0], kernel.blockY = work->block[1], kernel.blockZ = work->block[2];
    kernel.dynamicSharedMemory = work->shared_bytes;
    EACH_SUBSCRIBER(s) {
        kernel.submitted = s->has_delays ? start - SUBMITTED_NS : 0;
        kernel.queued = s->has_delays ? kernel.submitted - QUEUED_NS : 0;
        add_for(s, &kernel);
    }
}

static void add_copy(const struct work *work, uint64_t start, uint32_t correlation) {
    static const uint8_t memory[] = {CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE, CUPTI_ACTIVITY_MEMORY_KIND_PINNED,
                                     CUPTI_ACTIVITY_MEMORY_KIND_DEVICE, CUPTI_ACTIVITY_MEMORY_KIND_MANAGED};
    static const uint8_t directions[2][2] = {{CUPTI_ACTIVITY_MEMCPY_KIND_HTOH, CUPTI_ACTIVITY_MEMCPY_KIND_HTOD},
                                             {CUPTI_ACTIVITY_MEMCPY_KIND_DTOH, CUPTI_ACTIVITY_MEMCPY_KIND_DTOD}};
    uint64_t speed = work->to == IN_PAGEABLE || work->from == IN_PAGEABLE ? PAGEABLE_BYTES_PER_NS : BYTES_PER_NS;
    add(&(copy_record){.kind = CUPTI_ACTIVITY_KIND_MEMCPY, TIMED(work->bytes / speed), .bytes = work->bytes,
                       .copyKind = directions[work->from >= IN_DEVICE][work->to >= IN_DEVICE],
                       .srcKind = memory[work->from], .dstKind = memory[work->to]});
}

#define COUNTER(name)                                                                                                  \
    .kind = CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER,                                                                \
    .counterKind = CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_##name, .start = start

static void add_fill(const struct work *work, uint64_t start, uint32_t correlation) {
    uint64_t duration_ns = work->bytes / BYTES_PER_NS, end = start + duration_ns;
    add(&(fill_record){.kind = CUPTI_ACTIVITY_KIND_MEMSET, TIMED(duration_ns), .bytes = work->bytes});
    if (work->to != IN_MANAGED)
        return;
    add(&(unified_record){COUNTER(CPU_PAGE_FAULT_COUNT), .value = (uintptr_t)add_fill, .srcId = -1, .dstId = -1});
    add(&(unified_record){COUNTER(GPU_PAGE_FAULT), .end = end, .value = FAULT_GROUPS, .srcId = work->device});
    add(&(unified_record){COUNTER(BYTES_TRANSFER_HTOD), .end = end, .value = work->bytes, .srcId = -1,
                          .dstId = work->device});
}

static void observe(const struct work *work) {
    static _Atomic uint32_t correlations;
    if (work->kind == WORK_INITIALIZED) {
        initialized = true;
        EACH_SUBSCRIBER(s)
        if (s->is_live && s->tells_of_init)
            s->callback(NULL, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_CU_INIT_FINISHED, &(CUpti_ResourceData){0});
        return;
    }
    CUpti_CallbackData call = {.functionName = calls[work->kind].name, .correlationId = ++correlations};
    EACH_SUBSCRIBER(s)
    for (int exits = 0; exits < 2 && s->is_live && s->driver_calls[calls[work->kind].id]; exits++) {
        call.callbackSite = exits ? CUPTI_API_EXIT : CUPTI_API_ENTER;
        s->callback(NULL, CUPTI_CB_DOMAIN_DRIVER_API, calls[work->kind].id, &call);
    }
    (work->kind == WORK_KERNEL ? add_kernel
     : work->kind == WORK_COPY ? add_copy
                               : add_fill)(work, now_ns() + QUEUED_NS + SUBMITTED_NS, call.correlationId);
}

API cuptiGetVersion(uint32_t *version) {
    *version = env_number("STANDIN_CUPTI_VERSION", CUPTI_API_VERSION);
    return CUPTI_SUCCESS;
}

API cuptiGetResultString(CUptiResult result, const char **text) {
    *text = result == CUPTI_ERROR_UM_PROFILING_NOT_SUPPORTED ? "CUPTI_ERROR_UM_PROFILING_NOT_SUPPORTED" : NULL;
    return *text ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_PARAMETER;
}

API cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char **name) {
    for (int kind = WORK_KERNEL; kind <= WORK_FILL; kind++)
        if (domain == CUPTI_CB_DOMAIN_DRIVER_API && calls[kind].id == id) {
            *name = calls[kind].name;
            return CUPTI_SUCCESS;
        }
    return CUPTI_ERROR_INVALID_PARAMETER;
}

static CUptiResult subscribe(CUpti_SubscriberHandle *subscriber, CUpti_CallbackFunc function, bool allows_others) {
    CUpti_SubscriberHandle unused = NULL;
    EACH_SUBSCRIBER(s) {
        if (s->is_live && !(is_shared && allows_others))
            return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
        unused = unused ?: s->is_live ? NULL : s;
    }
    if (!unused)
        return CUPTI_ERROR_MAX_LIMIT_REACHED;
    is_shared = allows_others;
    unused->callback = function;
    unused->is_live = true;
    *subscriber = unused;
    standin_observe(observe);
    return CUPTI_SUCCESS;
}

API cuptiSubscribe(CUpti_SubscriberHandle *subscriber, CUpti_CallbackFunc function, void *user) {
    return subscribe(subscriber, function, false);
}

API cuptiUnsubscribe(CUpti_SubscriberHandle subscriber) {
    subscriber->is_live = false;
    return CUPTI_SUCCESS;
}

API cuptiEnableCallback(uint32_t enable, CUpti_SubscriberHandle subscriber, CUpti_CallbackDomain domain,
                        CUpti_CallbackId id) {
    if (!subscriber || !subscriber->is_live)
        return CUPTI_ERROR_INVALID_PARAMETER;
    if (domain == CUPTI_CB_DOMAIN_DRIVER_API && id < CUPTI_DRIVER_TRACE_CBID_SIZE)
        subscriber->driver_calls[id] = enable;
    if (domain == CUPTI_CB_DOMAIN_RESOURCE && id == CUPTI_CBID_RESOURCE_CU_INIT_FINISHED)
        subscriber->tells_of_init = enable;
    return CUPTI_SUCCESS;
}

API cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc function) {
    ONLY_ALONE;
    timestamp = function;
    return CUPTI_SUCCESS;
}

API cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc on_request,
                                   CUpti_BuffersCallbackCompleteFunc on_complete) {
    ONLY_ALONE;
    subscribers->request = on_request;
    subscribers->complete = on_complete;
    return CUPTI_SUCCESS;
}

API cuptiActivityEnableLatencyTimestamps(uint8_t enable) {
    ONLY_ALONE;
    subscribers->has_delays = enable && !initialized;
    return CUPTI_SUCCESS;
}

API cuptiActivityConfigureUnifiedMemoryCounter(CUpti_ActivityUnifiedMemoryCounterConfig *settings, uint32_t count) {
    if (!initialized)
        return CUPTI_ERROR_NOT_INITIALIZED;
    has_counters = !env_number("STANDIN_CUPTI_NO_UNIFIED", 0);
    return has_counters ? CUPTI_SUCCESS : CUPTI_ERROR_UM_PROFILING_NOT_SUPPORTED;
}

static CUptiResult switch_kind(CUpti_SubscriberHandle s, CUpti_ActivityKind kind, bool on) {
    if (kind >= CUPTI_ACTIVITY_KIND_COUNT || (kind == CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER && !has_counters))
        return CUPTI_ERROR_NOT_COMPATIBLE;
    s->kinds[kind] = on;
    return CUPTI_SUCCESS;
}

API cuptiActivityEnable(CUpti_ActivityKind kind) {
    ONLY_ALONE;
    return switch_kind(subscribers, kind, true);
}

API cuptiActivityDisable(CUpti_ActivityKind kind) {
    ONLY_ALONE;
    return switch_kind(subscribers, kind, false);
}

API cuptiActivityFlushAll(uint32_t flags) {
    pthread_mutex_lock(&lock);
    EACH_SUBSCRIBER(s) hand_over(s);
    pthread_mutex_unlock(&lock);
    return CUPTI_SUCCESS;
}

static CUptiResult next_record(uint8_t *records, size_t valid, CUpti_Activity **record) {
    uint8_t *next = *record ? (uint8_t *)*record + size_of(*record) : records;
    if (next >= records + valid)
        return CUPTI_ERROR_MAX_LIMIT_REACHED;
    *record = (CUpti_Activity *)next;
    return CUPTI_SUCCESS;
}

API cuptiActivityGetNextRecord(uint8_t *records, size_t valid, CUpti_Activity **record) {
    ONLY_ALONE;
    return next_record(records, valid, record);
}

API cuptiActivityGetNumDroppedRecords(CUcontext context, uint32_t stream, size_t *count) {
    ONLY_ALONE;
    *count = atomic_exchange(&subscribers->dropped, 0);
    return CUPTI_SUCCESS;
}

#if CAN_SHARE
API cuptiSubscribe_v2(CUpti_SubscriberHandle *subscriber, CUpti_CallbackFunc function, void *user,
                      CUpti_SubscriberParams *settings) {
    if (settings && settings->structSize != CUpti_SubscriberParams_STRUCT_SIZE)
        return CUPTI_ERROR_INVALID_PARAMETER;
    bool allows_others = settings && settings->allowMultipleSubscribers;
    if (allows_others && env_number("STANDIN_CUPTI_OLD_DRIVER", 0))
        return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
    return subscribe(subscriber, function, allows_others);
}

API cuptiGetTimestamp_v2(CUpti_SubscriberHandle subscriber, uint64_t *time) {
    *time = now_ns();
    return CUPTI_SUCCESS;
}

API cuptiActivityRegisterCallbacks_v2(CUpti_SubscriberHandle subscriber, CUpti_BuffersCallbackRequestFunc_v2 on_request,
                                      CUpti_BuffersCallbackCompleteFunc_v2 on_complete) {
    subscriber->own_request = on_request;
    subscriber->own_complete = on_complete;
    return CUPTI_SUCCESS;
}

API cuptiActivitySetAttribute_v2(CUpti_SubscriberHandle subscriber, CUpti_ActivityAttribute attribute, size_t *size,
                                 void *value) {
    if (attribute != CUPTI_ACTIVITY_ATTR_ENABLE_KERNEL_LATENCY_TIMESTAMPS || *size != 1)
        return CUPTI_ERROR_NOT_SUPPORTED;
    subscriber->has_delays = *(uint8_t *)value && !initialized;
    return CUPTI_SUCCESS;
}

API cuptiActivityEnable_v2(CUpti_SubscriberHandle subscriber, CUpti_ActivityKind kind, CUpti_ActivityConfig *settings) {
    return switch_kind(subscriber, kind, true);
}

API cuptiActivityDisable_v2(CUpti_SubscriberHandle subscriber, CUpti_ActivityKind kind, CUpti_ActivityConfig *settings) {
    return switch_kind(subscriber, kind, false);
}

API cuptiActivityGetNextRecord_v2(CUpti_SubscriberHandle subscriber, uint8_t *records, size_t valid,
                                  CUpti_Activity **record) {
    return next_record(records, valid, record);
}

API cuptiActivityGetNumDroppedRecords_v2(CUpti_SubscriberHandle subscriber, CUcontext context, uint32_t stream,
                                         size_t *count) {
    *count = atomic_exchange(&subscriber->dropped, 0);
    return CUPTI_SUCCESS;
}
#endif

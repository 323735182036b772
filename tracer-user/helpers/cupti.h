/* The part of CUPTI's interface that the helper uses, so that building needs no NVIDIA header. A struct is declared up
 * to the last field that is read; later releases have only added fields after those. A test compares all of it with the
 * headers of CUDA 11, 12 and 13. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* What cuptiGetVersion gives for CUDA 11.8, and will for CUDA 14. */
enum { OLDEST_VERSION = 18, FIRST_UNKNOWN_VERSION = 140000 };

/* The first that can serve several subscribers, given driver 610 or later. */
enum { FIRST_SHARING_VERSION = 130300, ATTRIBUTE_LATENCY_TIMESTAMPS = 15 };

enum { RESULT_END_OF_BUFFER = 12, RESULT_TAKEN = 39 };
enum { DOMAIN_DRIVER = 1, DOMAIN_RUNTIME = 2, DOMAIN_RESOURCE = 3 };
enum { CALLBACK_INIT_FINISHED = 5, CALLBACK_DEVICE_RESET = 164, CALLBACK_IDS = 2048 };
enum { SITE_ENTER = 0, FLUSH_FORCED = 1, MEMORY_PAGEABLE = 1, SCOPE_ONE_DEVICE = 1 };
enum { ACTIVITY_COPY = 1, ACTIVITY_MEMSET = 2, ACTIVITY_KERNEL = 10, ACTIVITY_PEER_COPY = 22, ACTIVITY_UNIFIED = 25 };
enum { COPY_HTOD = 1, COPY_DTOH, COPY_HTOA, COPY_ATOH, COPY_ATOA, COPY_ATOD, COPY_DTOA, COPY_DTOD, COPY_HTOH, COPY_PTOP };
enum { UNIFIED_HTOD = 1, UNIFIED_DTOH, UNIFIED_CPU_FAULT, UNIFIED_GPU_FAULT, UNIFIED_DTOD = 8 };

struct api_callback {
    uint32_t site;
    uint64_t unread[7];
    uint32_t correlation;
};

struct kernel_activity {
    uint32_t kind, unread_1[3];
    uint64_t start, end, unread_2;
    uint32_t device, context, stream, grid[3], block[3], static_shared, dynamic_shared, unread_3[2], correlation;
    uint64_t unread_4;
    const char *name;
    uint64_t unread_5, queued, submitted;
};

struct copy_activity {
    uint32_t kind;
    uint8_t direction, from, to, flags;
    uint64_t bytes, start, end;
    uint32_t device, context, stream, correlation;
};

struct peer_copy_activity {
    uint32_t kind, unread_1;
    uint64_t bytes, start, end;
    uint32_t device, context, stream, unread_2[4], correlation;
};

struct memset_activity {
    uint32_t kind, value;
    uint64_t bytes, start, end;
    uint32_t device, context, stream, correlation;
};

struct unified_activity {
    uint32_t kind, counter;
    uint64_t value, start, end, address;
    uint32_t from, to;
};

struct unified_setting {
    uint32_t scope, counter, device, enable;
};

struct subscriber_settings {
    size_t size;
    const char *name;
    char *unread_1;
    size_t unread_2;
    uint8_t allows_others, unread_3[7];
};

typedef void api_function(void *user, uint32_t domain, uint32_t id, const void *data);
typedef void request_function(uint8_t **buffer, size_t *size, size_t *max_records);
typedef void complete_function(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t valid);
typedef void own_request_function(uint8_t **buffer, size_t *size, size_t *max_records, void *details);
typedef void own_complete_function(uint8_t *buffer, size_t size, size_t valid, void *details);

/* Each is exported with the prefix `cupti`, and returns 0 for success. */
#define CUPTI_FUNCTIONS(X)                                                                                             \
    X(GetVersion, (uint32_t * version))                                                                                \
    X(GetResultString, (uint32_t result, const char **text))                                                           \
    X(GetCallbackName, (uint32_t domain, uint32_t id, const char **name))                                              \
    X(Subscribe, (void **subscriber, api_function *callback, void *user))                                              \
    X(Unsubscribe, (void *subscriber))                                                                                 \
    X(EnableCallback, (uint32_t enable, void *subscriber, uint32_t domain, uint32_t id))                               \
    X(ActivityRegisterTimestampCallback, (uint64_t(*clock)(void)))                                                     \
    X(ActivityRegisterCallbacks, (request_function * request, complete_function * complete))                           \
    X(ActivityEnableLatencyTimestamps, (uint8_t enable))                                                               \
    X(ActivityConfigureUnifiedMemoryCounter, (struct unified_setting * settings, uint32_t count))                      \
    X(ActivityEnable, (uint32_t kind))                                                                                 \
    X(ActivityDisable, (uint32_t kind))                                                                                \
    X(ActivityFlushAll, (uint32_t flags))                                                                              \
    X(ActivityGetNextRecord, (uint8_t * buffer, size_t valid, void **record))                                          \
    X(ActivityGetNumDroppedRecords, (void *context, uint32_t stream, size_t *dropped))

/* Those that act for one subscriber among several. CUPTI refuses a mix of these and their forerunners. */
#define CUPTI_SHARING_FUNCTIONS(X)                                                                                     \
    X(Subscribe_v2, (void **subscriber, api_function *callback, void *user, struct subscriber_settings *settings))     \
    X(GetTimestamp_v2, (void *subscriber, uint64_t *time))                                                             \
    X(ActivityRegisterCallbacks_v2, (void *subscriber, own_request_function *request, own_complete_function *complete))\
    X(ActivitySetAttribute_v2, (void *subscriber, uint32_t attribute, size_t *size, void *value))                      \
    X(ActivityEnable_v2, (void *subscriber, uint32_t kind, void *settings))                                            \
    X(ActivityDisable_v2, (void *subscriber, uint32_t kind, void *settings))                                           \
    X(ActivityGetNextRecord_v2, (void *subscriber, uint8_t *buffer, size_t valid, void **record))                      \
    X(ActivityGetNumDroppedRecords_v2, (void *subscriber, void *context, uint32_t stream, size_t *dropped))

#define CUPTI_MEMBER(name, parameters) uint32_t(*name) parameters;
struct cupti {
    CUPTI_FUNCTIONS(CUPTI_MEMBER)
    CUPTI_SHARING_FUNCTIONS(CUPTI_MEMBER)
    int has_sharing_functions;
};

/* find_cupti.c. Returns whether all of CUPTI_FUNCTIONS were found, having told gputrace if not. */
int find_cupti(struct cupti *cupti);

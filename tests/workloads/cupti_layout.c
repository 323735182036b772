/* Compares the helper's declarations with CUPTI's headers. No arguments. Prints:
 *
 *   version  that of the headers
 *   values   {NVIDIA's name: [the helper's value, NVIDIA's]}; a field's is 100 times its offset, plus its size */
#include <cupti.h>
#include <stdio.h>

#include "../../tracer-user/helpers/cupti.h"

#define SAME(ours, theirs) printf("\"%s\":[%ld,%ld],", #theirs, (long)(ours), (long)(theirs))
#define PLACE(type, field) (100 * offsetof(type, field) + sizeof((type *)0)->field)
#define FIELD(ours, field, theirs, name) SAME(PLACE(struct ours, field), PLACE(theirs, name))

#define TIMES(ours, theirs)                                                                                            \
    FIELD(ours, kind, theirs, kind), FIELD(ours, start, theirs, start), FIELD(ours, end, theirs, end),                 \
        FIELD(ours, device, theirs, deviceId), FIELD(ours, stream, theirs, streamId),                                  \
        FIELD(ours, correlation, theirs, correlationId)
#define KERNEL(theirs)                                                                                                 \
    TIMES(kernel_activity, theirs), FIELD(kernel_activity, name, theirs, name),                                        \
        FIELD(kernel_activity, grid[0], theirs, gridX), FIELD(kernel_activity, grid[1], theirs, gridY),                \
        FIELD(kernel_activity, grid[2], theirs, gridZ), FIELD(kernel_activity, block[0], theirs, blockX),              \
        FIELD(kernel_activity, block[1], theirs, blockY), FIELD(kernel_activity, block[2], theirs, blockZ),            \
        FIELD(kernel_activity, dynamic_shared, theirs, dynamicSharedMemory),                                           \
        FIELD(kernel_activity, queued, theirs, queued), FIELD(kernel_activity, submitted, theirs, submitted)
#define COPY(theirs)                                                                                                   \
    TIMES(copy_activity, theirs), FIELD(copy_activity, bytes, theirs, bytes),                                          \
        FIELD(copy_activity, direction, theirs, copyKind), FIELD(copy_activity, from, theirs, srcKind),                \
        FIELD(copy_activity, to, theirs, dstKind)
#define PEER_COPY(theirs) TIMES(peer_copy_activity, theirs), FIELD(peer_copy_activity, bytes, theirs, bytes)
#define MEMSET(theirs) TIMES(memset_activity, theirs), FIELD(memset_activity, bytes, theirs, bytes)
#define UNIFIED(theirs)                                                                                                \
    FIELD(unified_activity, counter, theirs, counterKind), FIELD(unified_activity, value, theirs, value),              \
        FIELD(unified_activity, start, theirs, start), FIELD(unified_activity, end, theirs, end),                      \
        FIELD(unified_activity, from, theirs, srcId), FIELD(unified_activity, to, theirs, dstId)
#define SETTING(field, name) FIELD(unified_setting, field, CUpti_ActivityUnifiedMemoryCounterConfig, name)
#define DIRECTION(name) SAME(COPY_##name, CUPTI_ACTIVITY_MEMCPY_KIND_##name)
#define COUNTER(ours, theirs) SAME(UNIFIED_##ours, CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_##theirs)
#define DECLARED(name, parameters) SAME(1, !!sizeof &cupti##name);

/* The headers of a release also have the records of the earlier ones. */
static void records(void) {
    KERNEL(CUpti_ActivityKernel8), COPY(CUpti_ActivityMemcpy5), PEER_COPY(CUpti_ActivityMemcpyPtoP4);
    MEMSET(CUpti_ActivityMemset4), UNIFIED(CUpti_ActivityUnifiedMemoryCounter2);
#if CUPTI_API_VERSION > 18
    KERNEL(CUpti_ActivityKernel9), COPY(CUpti_ActivityMemcpy6), UNIFIED(CUpti_ActivityUnifiedMemoryCounter3);
#endif
#if CUPTI_API_VERSION >= 130000
    KERNEL(CUpti_ActivityKernel10), KERNEL(CUpti_ActivityKernel11), KERNEL(CUpti_ActivityKernel12);
    KERNEL(CUpti_ActivityKernel13), COPY(CUpti_ActivityMemcpy7), PEER_COPY(CUpti_ActivityMemcpyPtoP5);
    MEMSET(CUpti_ActivityMemset5);
#endif
    FIELD(api_callback, site, CUpti_CallbackData, callbackSite);
    FIELD(api_callback, correlation, CUpti_CallbackData, correlationId);
    SETTING(scope, scope), SETTING(counter, kind), SETTING(device, deviceId), SETTING(enable, enable);
    SAME(sizeof(struct unified_setting), sizeof(CUpti_ActivityUnifiedMemoryCounterConfig));
}

static void constants(void) {
    SAME(RESULT_END_OF_BUFFER, CUPTI_ERROR_MAX_LIMIT_REACHED);
    SAME(RESULT_TAKEN, CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED);
    SAME(DOMAIN_DRIVER, CUPTI_CB_DOMAIN_DRIVER_API), SAME(DOMAIN_RUNTIME, CUPTI_CB_DOMAIN_RUNTIME_API);
    SAME(DOMAIN_RESOURCE, CUPTI_CB_DOMAIN_RESOURCE), SAME(CALLBACK_INIT_FINISHED, CUPTI_CBID_RESOURCE_CU_INIT_FINISHED);
    SAME(CALLBACK_DEVICE_RESET, CUPTI_RUNTIME_TRACE_CBID_cudaDeviceReset_v3020);
    SAME(1, (int)CUPTI_DRIVER_TRACE_CBID_SIZE <= CALLBACK_IDS && (int)CUPTI_RUNTIME_TRACE_CBID_SIZE <= CALLBACK_IDS);
    SAME(1, CUPTI_API_VERSION >= OLDEST_VERSION && CUPTI_API_VERSION < FIRST_UNKNOWN_VERSION);
    SAME(0, CUPTI_TIMESTAMP_UNKNOWN), SAME(SITE_ENTER, CUPTI_API_ENTER);
    SAME(FLUSH_FORCED, CUPTI_ACTIVITY_FLAG_FLUSH_FORCED), SAME(MEMORY_PAGEABLE, CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE);
    SAME(SCOPE_ONE_DEVICE, CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_SCOPE_PROCESS_SINGLE_DEVICE);
    SAME(ACTIVITY_COPY, CUPTI_ACTIVITY_KIND_MEMCPY), SAME(ACTIVITY_MEMSET, CUPTI_ACTIVITY_KIND_MEMSET);
    SAME(ACTIVITY_KERNEL, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL), SAME(ACTIVITY_PEER_COPY, CUPTI_ACTIVITY_KIND_MEMCPY2);
    SAME(ACTIVITY_UNIFIED, CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER);
    DIRECTION(HTOD), DIRECTION(DTOH), DIRECTION(HTOA), DIRECTION(ATOH), DIRECTION(ATOA);
    DIRECTION(ATOD), DIRECTION(DTOA), DIRECTION(DTOD), DIRECTION(HTOH), DIRECTION(PTOP);
    COUNTER(HTOD, BYTES_TRANSFER_HTOD), COUNTER(DTOH, BYTES_TRANSFER_DTOH), COUNTER(DTOD, BYTES_TRANSFER_DTOD);
    COUNTER(CPU_FAULT, CPU_PAGE_FAULT_COUNT), COUNTER(GPU_FAULT, GPU_PAGE_FAULT);
    CUPTI_FUNCTIONS(DECLARED)
#if CUPTI_API_VERSION >= 130300
    CUPTI_SHARING_FUNCTIONS(DECLARED)
    SAME(ATTRIBUTE_LATENCY_TIMESTAMPS, CUPTI_ACTIVITY_ATTR_ENABLE_KERNEL_LATENCY_TIMESTAMPS);
    SAME(sizeof(struct subscriber_settings), CUpti_SubscriberParams_STRUCT_SIZE);
    FIELD(subscriber_settings, size, CUpti_SubscriberParams, structSize);
    FIELD(subscriber_settings, name, CUpti_SubscriberParams, subscriberName);
    FIELD(subscriber_settings, allows_others, CUpti_SubscriberParams, allowMultipleSubscribers);
#endif
}

int main(void) {
    printf("{\"values\":{");
    records();
    constants();
    printf("\"CUptiResult\":[4,%zu]},\"version\":%d}\n", sizeof(CUptiResult), CUPTI_API_VERSION);
}

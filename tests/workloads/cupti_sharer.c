/* cupti_sharer [--first]
 *
 * A program with a profiler of its own, which subscribes to CUPTI so that others can too. It launches `work` 5 times.
 * Prints {launches, subscribed, records}: what cuptiSubscribe_v2 gave, and the kernel records that its profiler got.
 *
 *   --first  subscribes before cuInit, and so before an injected tool */
#include <cuda.h>
#include <cupti.h>

#include "workload.h"

enum { LAUNCHES = 5, BUFFER_BYTES = 1 << 16 };

static CUpti_SubscriberHandle subscriber;
static _Atomic int records;

static void on_request(uint8_t **buffer, size_t *size, size_t *max_records, CUpti_BufferCallbackRequestInfo *info) {
    (void)info;
    *buffer = malloc(*size = BUFFER_BYTES);
    *max_records = 0;
}

static void on_complete(uint8_t *buffer, size_t size, size_t valid, CUpti_BufferCallbackCompleteInfo *info) {
    (void)size, (void)info;
    for (CUpti_Activity *record = NULL; !cuptiActivityGetNextRecord_v2(subscriber, buffer, valid, &record);)
        records++;
    free(buffer);
}

static int subscribe(void) {
    CUpti_SubscriberParams settings = {.structSize = CUpti_SubscriberParams_STRUCT_SIZE, .allowMultipleSubscribers = 1};
    CUptiResult result = cuptiSubscribe_v2(&subscriber, NULL, NULL, &settings);
    if (!result) {
        CHECK(cuptiActivityRegisterCallbacks_v2(subscriber, on_request, on_complete));
        CHECK(cuptiActivityEnable_v2(subscriber, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, NULL));
    }
    return result;
}

int main(int argc, char **argv) {
    bool is_first = has_flag(argc, argv, "--first");
    int subscribed = is_first ? subscribe() : 0;
    CUcontext context;
    CUmodule module;
    CUfunction kernel;
    CHECK(cuInit(0));
    subscribed = is_first ? subscribed : subscribe();
    CHECK(cuDevicePrimaryCtxRetain(&context, 0));
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuModuleLoadData(&module, "image"));
    CHECK(cuModuleGetFunction(&kernel, module, "work"));
    for (int i = 0; i < LAUNCHES; i++)
        CHECK(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
    CHECK(cuptiActivityFlushAll(0));
    printf("{\"launches\":%d,\"subscribed\":%d,\"records\":%d}\n", LAUNCHES, subscribed, records);
}

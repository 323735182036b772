/* Ways in which the driver can differ from what gputrace assumes, chosen by STANDIN_LIE, for the selftest to catch. */
#include "driver.h"

bool lies_about(const char *topic) {
    const char *chosen = getenv("STANDIN_LIE");
    return chosen && !strcmp(chosen, topic);
}

static CUresult allocate_unseen(CUdeviceptr *address, size_t bytes) { return arena_allocate(DEVICE, bytes, address); }

/* With `lookup`, cuGetProcAddress gives a function that no probe on an export sees. */
void *private_function(const char *name) {
    return !strcmp(name, "cuMemAlloc") && lies_about("lookup") ? allocate_unseen : NULL;
}

/* It is the UUID that the stand-in NVML gives, unless the lie is `uuid`. */
DRIVER_V2(cuDeviceGetUuid, (CUuuid *uuid, CUdevice device)) {
    TRY(check_device(device));
    *uuid = (CUuuid){.bytes = {[0] = lies_about("uuid"), [15] = usage->gpus[device]}};
    return CUDA_SUCCESS;
}

/* The driver's record of each block. The real one must keep a block's address, to answer cuMemGetAddressRange, and a
 * pointer scan finds it there. STANDIN_RECORDS says where the stand-in keeps it. */
#include "driver.h"

enum { NOWHERE, IN_HEAP, IN_DATA };

#define DATA_RECORDS 1024

static volatile CUdeviceptr data_records[DATA_RECORDS];

/* The arena's lock is held. Null stands for no record. */
volatile CUdeviceptr *record_new(CUdeviceptr address) {
    volatile CUdeviceptr *record = settings.records == IN_HEAP ? malloc(sizeof *record) : NULL;
    for (size_t i = 0; settings.records == IN_DATA && !record && i < DATA_RECORDS; i++)
        if (!data_records[i])
            record = &data_records[i];
    if (record)
        *record = address;
    return record;
}

void record_delete(volatile CUdeviceptr *record) {
    if (record)
        *record = 0;
    if (settings.records == IN_HEAP)
        free((void *)record);
}

DRIVER(cuMemGetAddressRange_v2, (CUdeviceptr *base, size_t *bytes, CUdeviceptr address)) {
    TRY(check_context());
    CUdeviceptr start;
    size_t size;
    if (!arena_extent(address, &start, &size))
        return CUDA_ERROR_NOT_FOUND;
    if (base)
        *base = start;
    if (bytes)
        *bytes = size;
    return CUDA_SUCCESS;
}

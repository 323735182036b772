/* Makes the one call into the real CUPTI 12.9 that leaks a byte. No arguments, and no totals. */
#include "workload.h"

int cuptiMetricGetIdFromName(int device, const char *name, uint32_t *id);

int main(void) {
    uint32_t id;
    cuptiMetricGetIdFromName(0, "ipc", &id);
    return 0;
}

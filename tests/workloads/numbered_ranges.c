/* numbered_ranges
 *
 * Makes 20,000 steps, each in an NVTX range named `step N`, with a range `forward` and a range `backward` inside.
 * Prints {steps}. */
#include <nvtx3/nvToolsExt.h>

#include "workload.h"

enum { STEPS = 20000 };

int main(void) {
    workload_ready();
    for (int step = 0; step < STEPS; step++) {
        char name[32];
        snprintf(name, sizeof name, "step %d", step);
        nvtxRangePushA(name);
        nvtxRangePushA("forward");
        nvtxRangePop();
        nvtxRangePushA("backward");
        nvtxRangePop();
        nvtxRangePop();
    }
    printf("{\"steps\":%d}\n", STEPS);
    workload_done();
}

/* Is linked to the driver, which is therefore mapped before `main`, and calls it once. */
#include <cuda.h>

#include "workload.h"

int main(void) {
    workload_ready();
    /* Without a GPU the real driver refuses, and that will do. */
    cuInit(0);
    workload_done();
}

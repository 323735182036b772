/* found_kernels ONE MANY SYMBOL
 *
 * Launches kernels that it does not look up in a library by name. ONE is a cubin of one kernel, and MANY one of several,
 * among them SYMBOL. It launches, by the number of blocks:
 *
 *   1  the kernel of ONE, which it enumerates again before each of 20 launches
 *   2  the first kernel of MANY, under the handle that the other had
 *   3  the second kernel of MANY, after asking for its name
 *   4  SYMBOL, from the module of MANY
 *
 * Prints {asked}, the name that it was told. */
#include <cuda.h>

#include "workload.h"

static void launch(CUkernel kernel, int blocks) {
    CUfunction function;
    CHECK(cuKernelGetFunction(&function, kernel));
    CHECK(cuLaunchKernel(function, blocks, 1, 1, 64, 1, 1, 0, NULL, NULL, NULL));
}

int main(int argc, char **argv) {
    CUcontext context;
    CUlibrary library;
    CUkernel kernels[2];
    REQUIRE(argc == 4);
    CHECK(cuInit(0));
    CHECK(cuDevicePrimaryCtxRetain(&context, 0));
    CHECK(cuCtxSetCurrent(context));
    workload_ready();

    CHECK(cuLibraryLoadFromFile(&library, argv[1], NULL, NULL, 0, NULL, NULL, 0));
    for (int i = 0; i < 20; i++) {
        CHECK(cuLibraryEnumerateKernels(kernels, 1, library));
        launch(kernels[0], 1);
    }
    CUkernel unloaded = kernels[0];
    CHECK(cuLibraryUnload(library));

    const char *name;
    CHECK(cuLibraryLoadFromFile(&library, argv[2], NULL, NULL, 0, NULL, NULL, 0));
    CHECK(cuLibraryEnumerateKernels(kernels, 2, library));
    REQUIRE(kernels[0] == unloaded);
    launch(kernels[0], 2);
    CHECK(cuKernelGetName(&name, kernels[1]));
    launch(kernels[1], 3);

    CUmodule module;
    CUfunction function;
    CHECK(cuLibraryGetModule(&module, library));
    CHECK(cuModuleGetFunction(&function, module, argv[3]));
    CHECK(cuLaunchKernel(function, 4, 1, 1, 64, 1, 1, 0, NULL, NULL, NULL));
    printf("{\"asked\":\"%s\"}\n", name);
    workload_done();
}

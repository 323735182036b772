/* late_load LIBRARY [--delay-ms N] [--pause] [--unload]
 *
 * After `ready`, loads a libcudart or a libcuda, waits N milliseconds (0), and asks for five blocks in allocate_late.
 * With --pause the wait also takes a second line of input. With --unload it then closes the library.
 * Prints {function, calls, failures, bytes, unloaded}.
 *
 * late_load plugins A B [--delay-ms N]
 *
 * Loads plugin A, waits, leaks a block through it, waits, unloads it, and does the same with B.
 * Prints {a_bytes, b_bytes, same_address}. */
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include "workload.h"

#define CALLS 5
#define BLOCK_BYTES ((size_t)100000)
#define A_BYTES ((size_t)111000)
#define B_BYTES ((size_t)222000)

#define FIND(library, function) ((__typeof__(function) *)dlsym(library, #function))

static long delay_us;

static void *load(const char *path) {
    void *library = dlopen(path, RTLD_NOW);
    if (!library) {
        fprintf(stderr, "%s\n", dlerror());
        exit(1);
    }
    return library;
}

FRAME int allocate_late(void *library, bool is_runtime) {
    void *block;
    CUdeviceptr address;
    return is_runtime ? FIND(library, cudaMalloc)(&block, BLOCK_BYTES) != cudaSuccess
                      : FIND(library, cuMemAlloc_v2)(&address, BLOCK_BYTES) != CUDA_SUCCESS;
}

static void use_library(const char *path, bool pause, bool unload) {
    void *library = load(path);
    if (pause)
        workload_ready();
    sleep_us(delay_us);
    bool is_runtime = FIND(library, cudaMalloc);
    CUcontext context;
    if (!is_runtime && !FIND(library, cuInit)(0) && !FIND(library, cuDevicePrimaryCtxRetain)(&context, 0))
        CHECK(FIND(library, cuCtxSetCurrent)(context));
    int failures = 0;
    for (volatile int i = 0; i < CALLS; i++)
        failures += allocate_late(library, is_runtime);
    if (unload)
        CHECK(dlclose(library));
    bool unloaded = unload && !dlopen(path, RTLD_NOW | RTLD_NOLOAD);
    printf("{\"function\":\"%s\",\"calls\":%d,\"failures\":%d,\"bytes\":%zu,\"unloaded\":%s}\n",
           is_runtime ? "cudaMalloc" : "cuMemAlloc", CALLS, failures, CALLS * BLOCK_BYTES, unloaded ? "true" : "false");
}

/* Returns the address that the plugin's entry point had. */
FRAME uintptr_t use_plugin(const char *path, size_t bytes) {
    void *plugin = load(path);
    int (*run)(size_t) = dlsym(plugin, "plugin_run");
    sleep_us(delay_us);
    CHECK(run(bytes));
    sleep_us(delay_us);
    CHECK(dlclose(plugin));
    return (uintptr_t)run;
}

static void use_plugins(char **paths) {
    /* One allocation beforehand makes all of the stand-ins' mappings, so that none takes the place of A. */
    void *runtime = load("libcudart.so.13"), *block;
    CHECK(FIND(runtime, cudaMalloc)(&block, 1));
    CHECK(FIND(runtime, cudaFree)(block));
    workload_ready();
    uintptr_t addresses[2];
    for (volatile int i = 0; i < 2; i++)
        addresses[i] = use_plugin(paths[i], i ? B_BYTES : A_BYTES);
    printf("{\"a_bytes\":%zu,\"b_bytes\":%zu,\"same_address\":%s}\n", A_BYTES, B_BYTES,
           addresses[0] == addresses[1] ? "true" : "false");
}

int main(int argc, char **argv) {
    REQUIRE(argc >= 2);
    delay_us = number_option(argc, argv, "--delay-ms", 0) * 1000;
    if (!strcmp(argv[1], "plugins")) {
        REQUIRE(argc >= 4);
        use_plugins(argv + 2);
    } else {
        workload_ready();
        use_library(argv[1], has_flag(argc, argv, "--pause"), has_flag(argc, argv, "--unload"));
    }
    workload_done();
}

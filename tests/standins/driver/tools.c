/* Profilers: the library that CUDA_INJECTION64_PATH names, and the stand-in CUPTI. */
#include <dlfcn.h>

#include "driver.h"

static void (*observer)(const struct work *);

void standin_observe(void (*function)(const struct work *)) { observer = function; }

void load_tool(void) {
    const char *path = getenv("CUDA_INJECTION64_PATH");
    void *library = path ? dlopen(path, RTLD_NOW) : NULL;
    int (*initialize)(void) = library ? dlsym(library, "InitializeInjection") : NULL;
    if (initialize)
        initialize();
    if (observer)
        observer(&(struct work){.kind = WORK_INITIALIZED});
}

void report_work(struct work work, CUstream stream) {
    if (!observer)
        return;
    work.device = current_context()->device;
    work.stream = stream ? 13 : 7;
    struct object *graph = capturing_graph(stream);
    if (graph)
        add_node(graph, work);
    else
        observer(&work);
}

static enum memory_kind place_of(CUdeviceptr address) {
    enum space space;
    CUdevice device;
    if (!arena_find(address, &space, &device))
        return IN_PAGEABLE;
    return space == PINNED ? IN_PINNED : space == MANAGED ? IN_MANAGED : IN_DEVICE;
}

struct work kernel_work(CUfunction function, const unsigned grid[3], const unsigned block[3], unsigned shared_bytes) {
    struct object *kernel = object_of(function, KERNEL) ?: object_of(function, FUNCTION);
    struct work work = {.kind = WORK_KERNEL, .name = kernel ? kernel->name : NULL, .shared_bytes = shared_bytes};
    work.duration_ns = settings.block_ns * grid[0] * grid[1] * grid[2];
    memcpy(work.grid, grid, sizeof work.grid);
    memcpy(work.block, block, sizeof work.block);
    return work;
}

struct work copy_work(CUdeviceptr to, CUdeviceptr from, uint64_t bytes) {
    return (struct work){.kind = WORK_COPY, .to = place_of(to), .from = place_of(from), .bytes = bytes};
}

struct work fill_work(CUdeviceptr to, uint64_t bytes) {
    return (struct work){.kind = WORK_FILL, .to = place_of(to), .bytes = bytes};
}

void report_kernel(CUfunction function, const unsigned grid[3], const unsigned block[3], unsigned shared_bytes,
                   CUstream stream) {
    if (observer)
        report_work(kernel_work(function, grid, block, shared_bytes), stream);
}

void report_copy(CUdeviceptr to, CUdeviceptr from, uint64_t bytes, CUstream stream) {
    if (observer)
        report_work(copy_work(to, from, bytes), stream);
}

void report_fill(CUdeviceptr to, uint64_t bytes, CUstream stream) {
    if (observer)
        report_work(fill_work(to, bytes), stream);
}

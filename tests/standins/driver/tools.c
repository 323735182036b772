/* Profilers: the library that CUDA_INJECTION64_PATH names, and the stand-in CUPTI. */
#include <dlfcn.h>

#include "../cupti/observer.h"
#include "driver.h"

static void (*observer)(const struct work *);

/* Graphs share these, so none is ever changed or freed. */
struct captured {
    struct work work;
    const struct captured *earlier;
};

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

static void report(struct work work, CUstream stream) {
    work.device = current_context()->device;
    work.stream = stream ? 13 : 7;
    struct object *graph = capturing_graph(stream);
    struct captured *latest = graph ? malloc(sizeof *latest) : NULL;
    if (latest) {
        *latest = (struct captured){work, graph->work};
        graph->work = latest;
    } else {
        observer(&work);
    }
}

void report_replay(const struct captured *work, CUstream stream) {
    if (work) {
        report_replay(work->earlier, stream);
        report(work->work, stream);
    }
}

static enum place place_of(CUdeviceptr address) {
    enum space space;
    CUdevice device;
    if (!arena_find(address, &space, &device))
        return IN_PAGEABLE;
    return space == PINNED ? IN_PINNED : space == MANAGED ? IN_MANAGED : IN_DEVICE;
}

void report_kernel(CUfunction function, const unsigned grid[3], const unsigned block[3], unsigned shared_bytes,
                   CUstream stream) {
    if (!observer)
        return;
    struct object *kernel = object_of(function, KERNEL) ?: object_of(function, FUNCTION);
    struct work work = {.kind = WORK_KERNEL, .name = kernel->name, .shared_bytes = shared_bytes};
    work.duration_ns = settings.block_ns * grid[0] * grid[1] * grid[2];
    memcpy(work.grid, grid, sizeof work.grid);
    memcpy(work.block, block, sizeof work.block);
    report(work, stream);
}

void report_copy(CUdeviceptr to, CUdeviceptr from, uint64_t bytes, CUstream stream) {
    if (observer)
        report((struct work){.kind = WORK_COPY, .to = place_of(to), .from = place_of(from), .bytes = bytes}, stream);
}

void report_fill(CUdeviceptr to, uint64_t bytes, CUstream stream) {
    if (observer)
        report((struct work){.kind = WORK_FILL, .to = place_of(to), .bytes = bytes}, stream);
}

/* What the parts of the stand-in libcuda.so.1 share. */
#pragma once

#include <pthread.h>
#include <string.h>

#include "../cuda_symbols.h"
#include "../cupti/observer.h"
#include "../export.h"
#include "../machine.h"

/* The real driver's exports first compare a global with this value, and return CUDA_ERROR_DEINITIALIZED. */
#ifdef __aarch64__
#define UNLESS_SHUT_DOWN(code)                                                                                         \
    "adrp x9, driver_state\n ldr w9, [x9, #:lo12:driver_state]\n mov w10, #0xba00\n movk w10, #0x321c, lsl #16\n"      \
    "cmp w9, w10\n b.eq 1f\n" code "1: mov w0, #4\n ret\n"
#else
#define UNLESS_SHUT_DOWN(code) "cmpl $0x321cba00, driver_state(%rip)\n je 1f\n" code "1: mov $4, %eax\n ret\n"
#endif
#define ENTRY(name, body) SAME_TYPE(name, body) ASM_FUNCTION(name, UNLESS_SHUT_DOWN(CALL_BODY(body)))

/* Each begins a definition; the last three add a second export with that suffix. */
#define DRIVER(name, parameters) ENTRY(name, name) BODY(CUresult, name, parameters)
#define DRIVER_V2(name, parameters) ENTRY(name##_v2, name) DRIVER(name, parameters)
#define DRIVER_PTDS(name, parameters) ENTRY(name##_ptds, name) DRIVER(name, parameters)
#define DRIVER_PTSZ(name, parameters) ENTRY(name##_ptsz, name) DRIVER(name, parameters)

/* init.c */
extern struct settings {
    int devices, records;
    bool doubles_blocks;
    uint64_t capacity, sync_ns, free_ns, block_ns, copy_bytes_per_us;
} settings;
extern struct process_usage *usage;
/* Returns how many there are. */
int choose_devices(uint8_t gpus[MAX_DEVICES]);
CUresult check_initialized(void);
CUresult check_device(CUdevice device);
void map_device(void);
void run_hook(void);
uint64_t now_ns(void);
void sleep_ns(uint64_t duration);
void *reserve(size_t bytes, int protection, uintptr_t hint);

/* objects.c */
enum kind {
    UNUSED,
    CONTEXT,
    GREEN_CONTEXT,
    STREAM,
    EVENT,
    MODULE,
    LIBRARY,
    FUNCTION,
    KERNEL,
    GLOBAL,
    ARRAY,
    MIPMAP,
    GRAPH,
    GRAPH_NODE,
    GRAPH_EXEC,
    POOL
};
struct object {
    enum kind kind;
    CUdevice device;
    struct object *next;           /* in the free list, or among the members of a module */
    struct object *members;        /* of a module or library */
    char *name;                    /* of a member */
    CUdeviceptr storage;           /* of an array or a global */
    size_t element, pitch, height; /* of an array */
    struct node *nodes;            /* of a graph, for the stand-in CUPTI */
    struct node *node;             /* of a graph node */
    uint64_t capture;              /* of an event: the id of the capture in which it was last recorded */
    size_t kernels;                /* of a graph: how many launches were captured into it */
};
struct object *object_new(enum kind kind);
void object_delete(struct object *object);
struct object *object_of(const void *handle, enum kind kind);
void *handle_of(const struct object *object);
CUresult handle_create(void *result, enum kind kind);
CUresult handle_check(const void *handle, enum kind kind);
CUresult handle_destroy(const void *handle, enum kind kind);

/* context.c */
struct object *current_context(void);
CUresult check_context(void);

/* arena.c */
enum space { DEVICE, DEVICE_32, MANAGED, PINNED, SPACES };
CUresult arena_allocate(enum space space, size_t bytes, CUdeviceptr *address);
/* The bytes in the live blocks of a pool, and the most that there have been. */
struct pool_usage {
    _Atomic uint64_t bytes, peak;
};
CUresult arena_allocate_at(CUmemLocation location, size_t bytes, struct pool_usage *pool, CUdeviceptr *address);
CUresult arena_free(CUdeviceptr address, bool pinned);
void arena_release(const struct object *context);
char *arena_contents(CUdeviceptr address, size_t bytes, bool host_allowed);
bool arena_find(CUdeviceptr address, enum space *space, CUdevice *device);
bool arena_extent(CUdeviceptr address, CUdeviceptr *start, size_t *bytes);

/* records.c */
volatile CUdeviceptr *record_new(CUdeviceptr address);
void record_delete(volatile CUdeviceptr *record);

/* lies.c */
bool lies_about(const char *topic);
void *private_function(const char *name);

/* memory.c */
bool is_registered(CUdeviceptr address);

/* pools.c */
CUresult pool_allocate(CUmemoryPool pool, size_t bytes, CUdeviceptr *address);

/* virtual.c */
bool virtual_contents(CUdeviceptr address, char **contents);
CUresult close_import(CUdeviceptr address);

/* streams.c */
CUresult check_stream(CUstream stream);
void queue_work(uint64_t duration_ns);
void wait_for_work(void);
CUresult synchronize(void);

/* launch.c */
CUresult check_function(CUfunction function);

/* graphs.c */
struct object *capturing_graph(CUstream stream);
CUresult capture_event(CUstream stream, struct object *event);
CUresult join_capture(CUstream stream, const struct object *event);

/* nodes.c */
struct node {
    struct node *next;
    const struct node *original; /* in an executable graph: the node that it is a copy of */
    struct work work;            /* WORK_INITIALIZED for none */
    struct object *moved;        /* a child graph that was moved into the node */
    struct node *children;       /* the nodes of any other child graph */
    bool is_disabled;
};
struct node *add_node(struct object *graph, struct work work);
struct node *copy_nodes(const struct node *nodes);
void update_nodes(struct node *nodes, const struct node *with);
void replay_nodes(const struct node *nodes, CUstream stream);

/* tools.c */
void load_tool(void);
void report_kernel(CUfunction function, const unsigned grid[3], const unsigned block[3], unsigned shared_bytes,
                   CUstream stream);
void report_work(struct work work, CUstream stream);
struct work kernel_work(CUfunction function, const unsigned grid[3], const unsigned block[3], unsigned shared_bytes);
struct work copy_work(CUdeviceptr to, CUdeviceptr from, uint64_t bytes);
struct work fill_work(CUdeviceptr to, uint64_t bytes);
void report_copy(CUdeviceptr to, CUdeviceptr from, uint64_t bytes, CUstream stream);
void report_fill(CUdeviceptr to, uint64_t bytes, CUstream stream);

/* Larger copies and fills are checked, but move no data and take no time. */
#define LARGEST_TRANSFER (1ull << 30)

/* modern_memory CASE
 *
 *   virtual    reserves 1 TiB, maps handles twice, releases them before unmapping, and grows and shrinks a segment
 *   pools      allocates from the default pool and from one of its own
 *   current    makes pools current by their location (CUDA 13)
 *   contexts   destroys a context, and releases the primary one, with blocks in them
 *   failures   runs out of memory, frees a block twice, and frees the inside of another
 *   copies     from pageable, pinned, registered and managed memory
 *   places     names another device or the host, and copies between devices (stand-ins only)
 *   sharing    exports and imports (stand-ins only, which let a process import from itself)
 *
 * Prints:
 *
 *   report         the fields that a tracer's report must have; a stack is given as a function that it passes through
 *   driver_growth  for `virtual`, by how much the free memory that the driver reports has fallen */
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <unistd.h>

#include "workload.h"

/* The granularity of physical memory. */
#define G (2 * MIB)
#define TIB (1024 * GIB)
/* Prints JSON that is written with single quotes. */
#define SAY(...) ({ char text_[4096]; snprintf(text_, sizeof text_, __VA_ARGS__); say(text_); })
#define ON_DEVICE(device) ((CUmemLocation){.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device})
#define ON_HOST ((CUmemLocation){.type = CU_MEM_LOCATION_TYPE_HOST_NUMA, .id = 0})

/* Defines a function with a frame of its own around a statement. */
#define SITE(name, parameters, ...)                                                                                    \
    FRAME static void name parameters {                                                                                \
        __VA_ARGS__;                                                                                                   \
        KEEP_FRAME();                                                                                                  \
    }

typedef CUmemGenericAllocationHandle Handle;

static void say(const char *text) {
    for (; *text; text++)
        putchar(*text == '\'' ? '"' : *text);
}

static CUresult create_at(Handle *handle, size_t bytes, CUmemLocation location) {
    return cuMemCreate(handle, bytes, &(CUmemAllocationProp){CU_MEM_ALLOCATION_TYPE_PINNED, .location = location}, 0);
}

static void map(CUdeviceptr address, size_t bytes, Handle handle) {
    CHECK(cuMemMap(address, bytes, 0, handle, 0));
    CHECK(cuMemSetAccess(address, bytes, &(CUmemAccessDesc){ON_DEVICE(0), CU_MEM_ACCESS_FLAGS_PROT_READWRITE}, 1));
}

static size_t free_bytes(void) {
    size_t available, total;
    CHECK(cuMemGetInfo(&available, &total));
    return available;
}

SITE(still_mapped, (Handle *handle), CHECK(create_at(handle, 8 * G, ON_DEVICE(0))))
SITE(all_undone, (Handle *handle), CHECK(create_at(handle, 4 * G, ON_DEVICE(0))))
SITE(never_mapped, (Handle *handle), CHECK(create_at(handle, 2 * G, ON_DEVICE(0))))
SITE(segment_page, (Handle *handle), CHECK(create_at(handle, 10 * G, ON_DEVICE(0))))
SITE(from_default_pool, (void **block, size_t bytes), CHECK(cudaMallocAsync(block, bytes, NULL)))
SITE(from_current_pool, (void **block, size_t bytes), CHECK(cudaMallocAsync(block, bytes, NULL)))
SITE(from_named_pool, (void **block, size_t bytes, cudaMemPool_t pool),
     CHECK(cudaMallocFromPoolAsync(block, bytes, pool, NULL)))

static void virtual(void) {
    CUdeviceptr base;
    Handle kept, undone, retained, idle, pages[6];
    size_t before = free_bytes();
    CHECK(cuMemAddressReserve(&base, TIB, 0, 0, 0));

    still_mapped(&kept);
    map(base, 8 * G, kept);
    map(base + GIB, 8 * G, kept);
    CHECK(cuMemRelease(kept));
    CHECK(cuMemUnmap(base, 8 * G));

    all_undone(&undone);
    map(base, 4 * G, undone);
    map(base + 4 * G, 4 * G, undone);
    CHECK(cuMemRelease(undone));
    CHECK(cuMemRetainAllocationHandle(&retained, (void *)(base + 5 * G)));
    CHECK(cuMemUnmap(base, 4 * G));
    CHECK(cuMemUnmap(base + 4 * G, 4 * G));
    never_mapped(&idle);

    /* As PyTorch's expandable segments: a handle for each page, mapped side by side and unmapped together. */
    CUdeviceptr segment = base + 2 * GIB;
    for (volatile int page = 0; page < 6; page++) {
        segment_page(&pages[page]);
        map(segment + page * 10 * G, 10 * G, pages[page]);
    }
    static char host[4 * KIB];
    memset(host, 1, sizeof host);
    CHECK(cudaMemcpy((void *)(segment + 25 * G), host, sizeof host, cudaMemcpyDefault));
    CHECK(cudaDeviceSynchronize());
    CHECK(cuMemUnmap(segment + 40 * G, 20 * G));
    CHECK(cuMemRelease(pages[4]));
    CHECK(cuMemRelease(pages[5]));
    CHECK(cuMemRelease(retained));

    SAY("{'driver_growth':%zu,'report':{'memory':{'device':{'allocs':9,'frees':3,'bytes_allocated':%zu,'peak_bytes':%zu,"
        "'live_bytes':%zu}},'leaks':[{'stack':'segment_page','blocks':4,'bytes':%zu,'allocator':'cuMemCreate','device':0},"
        "{'stack':'still_mapped','bytes':%zu},{'stack':'never_mapped','bytes':%zu}],"
        "'virtual_memory':[{'reserved_bytes':%zu,'mapped_bytes':%zu,'mappings':5,'kept_by_mapping_bytes':%zu}],"
        "'copies':[{'direction':'HtoD','count':1}],",
        before - free_bytes(), 74 * G, 74 * G, 50 * G, 40 * G, 8 * G, 2 * G, TIB, 48 * G, 8 * G);
}

static cudaMemPool_t new_pool(CUmemLocation location) {
    CUmemoryPool pool;
    CHECK(cuMemPoolCreate(&pool, &(CUmemPoolProps){CU_MEM_ALLOCATION_TYPE_PINNED, .location = location}));
    return pool;
}

static void pools(void) {
    void *first, *second;
    cudaMemPool_t standard, own = new_pool(ON_DEVICE(0));
    CHECK(cudaDeviceGetDefaultMemPool(&standard, 0));
    CHECK(cudaMemPoolSetAttribute(standard, cudaMemPoolAttrReleaseThreshold, &(uint64_t){32 * G}));
    CHECK(cudaMemPoolSetAttribute(standard, cudaMemPoolReuseAllowOpportunistic, &(int){1}));
    from_named_pool(&first, 5 * G, own);
    CHECK(cudaDeviceSetMemPool(0, own));
    from_current_pool(&second, 3 * G);
    CHECK(cudaFreeAsync(first, NULL));
    CHECK(cudaDeviceSynchronize());
    CHECK(cudaMemPoolDestroy(own));
    from_default_pool(&first, G);
    SAY("{'report':{'memory':{'device':{'allocs':3,'frees':1,'peak_bytes':%zu,'live_bytes':%zu}},"
        "'leaks':[{'stack':'from_current_pool','bytes':%zu,'device':0},{'stack':'from_default_pool','bytes':%zu}],"
        "'pools':[{'origin':'created','destroyed':true,'allocs':2,'peak_bytes':%zu,'live_bytes':%zu,"
        "'release_threshold':0},{'origin':'default','device':0,'live_bytes':%zu,'release_threshold':%zu}],",
        8 * G, 4 * G, 3 * G, G, 8 * G, 3 * G, G, 32 * G);
}

static void current(void) {
#if CUDA_VERSION >= 13000
    void *block;
    CUmemoryPool managed;
    CHECK(cuMemPoolCreate(&managed, &(CUmemPoolProps){CU_MEM_ALLOCATION_TYPE_MANAGED, .location = ON_DEVICE(0)}));
    CHECK(cuMemSetMemPool(&ON_DEVICE(0), CU_MEM_ALLOCATION_TYPE_PINNED, new_pool(ON_DEVICE(0))));
    from_current_pool(&block, 3 * G);
    /* These two have the id 0 as well, and leave the device's pool as it is. */
    CHECK(cuMemSetMemPool(&ON_HOST, CU_MEM_ALLOCATION_TYPE_PINNED, new_pool(ON_HOST)));
    CHECK(cuMemSetMemPool(&ON_DEVICE(0), CU_MEM_ALLOCATION_TYPE_MANAGED, managed));
    from_current_pool(&block, 2 * G);
    struct cudaMemLocation device = {.type = cudaMemLocationTypeDevice};
    CHECK(cudaMemSetMemPool(&device, cudaMemAllocationTypePinned, new_pool(ON_DEVICE(0))));
    from_current_pool(&block, G);
#endif
    SAY("{'report':{'pools':[{'origin':'created','space':'device','device':0,'allocs':2,'live_bytes':%zu},"
        "{'origin':'created','space':'device','device':0,'allocs':1,'live_bytes':%zu}],",
        5 * G, G);
}

SITE(in_own_context, (CUdeviceptr *block), CHECK(cuMemAlloc(block, 7 * G)))
SITE(in_primary_context, (CUdeviceptr *block), CHECK(cuMemAlloc(block, 5 * G)))
SITE(after_one_release, (CUdeviceptr *block), CHECK(cuMemAlloc(block, 3 * G)))

/* Through the driver alone: the runtime would hold the primary context too. */
static void contexts(void) {
    CUcontext own, primary;
    CUdeviceptr block, freed;
    Handle survivor;
    CHECK(cuDevicePrimaryCtxRetain(&primary, 0));
    CHECK(cuDevicePrimaryCtxRetain(&primary, 0));
    CHECK(cuCtxSetCurrent(primary));
    CHECK(cuMemAlloc(&freed, G));
    in_primary_context(&block);
#if CUDA_VERSION >= 13000
    CHECK(cuCtxCreate(&own, NULL, 0, 0));
#else
    CHECK(cuCtxCreate(&own, 0, 0));
#endif
    in_own_context(&block);
    never_mapped(&survivor);
    CHECK(cuCtxDestroy(own));
    CHECK(cuDevicePrimaryCtxRelease(0));
    CHECK(cuMemFree(freed));
    after_one_release(&block);
    CHECK(cuDevicePrimaryCtxRelease(0));
    SAY("{'report':{'memory':{'device':{'frees':1,'released_bytes':%zu,'live_bytes':%zu}},"
        "'leaks':[{'stack':'in_own_context','released_by':'cuCtxDestroy'},"
        "{'stack':'in_primary_context','released_by':'cuDevicePrimaryCtxRelease'},"
        "{'stack':'after_one_release','released_by':'cuDevicePrimaryCtxRelease'},"
        "{'stack':'never_mapped','released_by':null}],",
        15 * G, 2 * G);
}

SITE(large_holder, (void **block), CHECK(cudaMalloc(block, 16 * G)))
SITE(small_holder, (void **block), CHECK(cudaMalloc(block, 4 * G)))
SITE(freed_twice, (void **block), CHECK(cudaMalloc(block, G)))
SITE(asks_too_much, (size_t bytes), void *block; EXPECT(cudaErrorMemoryAllocation, cudaMalloc(&block, bytes)))

static void failures(void) {
    void *large, *small, *twice;
    large_holder(&large);
    for (volatile int round = 1; round <= 3; round++) {
        /* Only the last failure sees it. */
        if (round == 3)
            small_holder(&small);
        asks_too_much(round * TIB);
    }
    EXPECT(cudaErrorInvalidValue, cudaFree((char *)large + KIB));
    freed_twice(&twice);
    CHECK(cudaFree(twice));
    EXPECT(cudaErrorInvalidValue, cudaFree(twice));
    CHECK(cudaFree(large));
    CHECK(cudaFree(small));
    SAY("{'report':{'leaks':[],'memory':{'device':{'allocs':3,'frees':3}},'out_of_memory':[{'name':'cudaMalloc',"
        "'stack':'asks_too_much','count':3,'error':'cudaErrorMemoryAllocation','requested_bytes':%zu,'live_bytes':%zu,"
        "'live_blocks':2,'holders':[{'stack':'large_holder','bytes':%zu},{'stack':'small_holder','bytes':%zu}]}],"
        "'bad_frees':[{'kind':'double','name':'cudaFree','count':1,'address':'%p','bytes':%zu,"
        "'block':{'stack':'freed_twice'}},{'kind':'interior','block':{'stack':'large_holder'}}],",
        3 * TIB, 20 * G, 16 * G, 4 * G, twice, G);
}

static void say_transfer(const char *direction, const char *memory, bool waits, int count, size_t bytes) {
    SAY("{'direction':'%s','host_memory':%s,'synchronous':%s,'count':%d,'bytes':%zu%s}", direction, memory,
        waits ? "true" : "false", count, bytes, waits && *memory == '\'' ? "" : ",'bytes_per_second':null");
}

static void copies(void) {
    char *device, *pinned, *managed, *pageable = calloc(1, 8 * G), *registered = aligned_alloc(4 * KIB, 8 * G);
    CHECK(cudaMalloc((void **)&device, 16 * G));
    CHECK(cudaMallocHost((void **)&pinned, 8 * G));
    CHECK(cudaMallocManaged((void **)&managed, G, cudaMemAttachGlobal));
    CHECK(cudaHostRegister(registered, 8 * G, 0));

    CHECK(cudaMemcpy(device, pinned, 8 * G, cudaMemcpyHostToDevice));
    CHECK(cuMemcpyHtoD((CUdeviceptr)device, registered + G, 4 * G));
    CHECK(cudaMemcpy(device, pageable, 7 * G, cudaMemcpyHostToDevice));
    CHECK(cudaHostUnregister(registered));
    CHECK(cudaMemcpy(device, registered, 4 * G, cudaMemcpyHostToDevice));
    CHECK(cuMemcpy2D(&(CUDA_MEMCPY2D){.srcMemoryType = CU_MEMORYTYPE_DEVICE, .srcDevice = (CUdeviceptr)device,
                                      .dstMemoryType = CU_MEMORYTYPE_HOST, .dstHost = pinned, .srcPitch = MIB,
                                      .dstPitch = MIB, .WidthInBytes = MIB, .Height = 12}));
    CHECK(cudaMemcpy(device, device + 8 * G, 5 * G, cudaMemcpyDeviceToDevice));
    CHECK(cudaMemcpy(managed, device, G, cudaMemcpyDeviceToHost));
    for (int i = 0; i < 100; i++)
        CHECK(cudaMemcpyAsync(pageable, device, 8, cudaMemcpyDeviceToHost, NULL));
    CHECK(cudaDeviceSynchronize());

    SAY("{'report':{'copies':[{'direction':'HtoD','sizes':[{'min':%zu,'count':3},{'min':%zu,'count':1}]},"
        "{'direction':'DtoH','sizes':[{'min':8,'max':15,'count':100},{'min':%zu,'count':1},{'min':%zu,'count':1}]},"
        "{'direction':'DtoD','bytes_per_second':null}],'transfers':[",
        4 * G, 8 * G, G, 4 * G);
    say_transfer("HtoD", "'pinned'", true, 2, 12 * G), say(",");
    say_transfer("HtoD", "'pageable'", true, 2, 11 * G), say(",");
    say_transfer("DtoH", "'pinned'", true, 1, 6 * G), say(",");
    say_transfer("DtoD", "null", true, 1, 5 * G), say(",");
    say_transfer("DtoH", "'managed'", true, 1, G), say(",");
    say_transfer("DtoH", "'pageable'", false, 100, 800), say("],");
}

SITE(on_other_device, (Handle *handle), CHECK(create_at(handle, 9 * G, ON_DEVICE(1))))
SITE(on_the_host, (Handle *handle), CHECK(create_at(handle, 6 * G, ON_HOST)))
SITE(from_host_pool, (void **block, cudaMemPool_t pool), CHECK(cudaMallocFromPoolAsync(block, 4 * G, pool, NULL)))

static void places(void) {
    Handle handle;
    void *near, *far, *host;
    on_other_device(&handle);
    on_the_host(&handle);
    from_named_pool(&far, 5 * G, new_pool(ON_DEVICE(1)));
    from_host_pool(&host, new_pool(ON_HOST));
    CHECK(cudaMalloc(&near, G));
    CHECK(cudaMemcpyPeer(far, 1, near, 0, 4 * KIB));
    CHECK(cudaMemcpyAsync(near, far, 2 * KIB, cudaMemcpyDeviceToDevice, NULL));
    CHECK(cudaMemcpy(near, host, KIB, cudaMemcpyDefault));
    CHECK(cudaFree(near));
    SAY("{'report':{'leaks':[{'stack':'on_other_device','space':'device','device':1},"
        "{'stack':'on_the_host','space':'pinned','device':null},{'stack':'from_named_pool','space':'device','device':1},"
        "{'stack':'from_host_pool','space':'pinned'}],"
        "'transfers':[{'direction':'PtoP','from_device':0,'to_device':1,'bytes':4096,'bytes_per_second':null},"
        "{'direction':'PtoP','from_device':1,'to_device':0,'bytes':2048},{'direction':'HtoD','host_memory':'pinned'}],");
}

static void sharing(void) {
    void *block, *first, *again;
    cudaIpcMemHandle_t token;
    small_holder(&block);
    CHECK(cudaIpcGetMemHandle(&token, block));
    CHECK(cudaIpcOpenMemHandle(&first, token, cudaIpcMemLazyEnablePeerAccess));
    CHECK(cudaIpcOpenMemHandle(&again, token, cudaIpcMemLazyEnablePeerAccess));
    CHECK(cudaIpcCloseMemHandle(first));

    Handle own, imported;
    CUdeviceptr base;
    int file;
    never_mapped(&own);
    CHECK(cuMemExportToShareableHandle(&file, own, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0));
    CHECK(cuMemImportFromShareableHandle(&imported, (void *)(intptr_t)file, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
    close(file);
    CHECK(cuMemAddressReserve(&base, 2 * G, 0, 0, 0));
    map(base, 2 * G, imported);
    CHECK(cuMemRelease(imported));
    SAY("{'report':{'memory':{'device':{'allocs':2,'frees':0,'live_bytes':%zu}},"
        "'virtual_memory':[{'exports':2,'imports':3,'open_imports':2,'imported_bytes':%zu,'kept_by_mapping_bytes':0}],",
        6 * G, 2 * G);
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(void);
    } cases[] = {{"virtual", virtual}, {"pools", pools},   {"contexts", contexts}, {"failures", failures},
                 {"copies", copies},   {"places", places}, {"sharing", sharing},
                 {"current", current}};
    size_t at = 0;
    while (at < sizeof cases / sizeof *cases && !has_flag(argc, argv, cases[at].name))
        at++;
    REQUIRE(at < sizeof cases / sizeof *cases);
    setenv("STANDIN_DEVICES", "2", false);
    CHECK(cuInit(0));
    if (cases[at].run != contexts)
        CHECK(cudaFree(NULL));
    workload_ready();
    cases[at].run();
    say("'quality':{'complete':true,'unknown_frees':0}}}\n");
    workload_done();
}

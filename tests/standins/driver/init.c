/* Start-up, settings, and the look-up of entry points. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "driver.h"

int driver_state;
struct settings settings;
static struct process_usage private_usage, *shared_usage;
struct process_usage *usage = &private_usage;
static bool initialized, is_fork;
static int device_file = -1;
static void (*hook)(void);

uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}

void sleep_ns(uint64_t duration) {
    struct timespec left = {duration / 1000000000, duration % 1000000000};
    while (duration && nanosleep(&left, &left) && errno == EINTR) {
    }
}

void *reserve(size_t bytes, int protection, uintptr_t hint) {
    void *area = mmap((void *)hint, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (area == MAP_FAILED) {
        perror("stand-in driver: cannot reserve address space");
        abort();
    }
    madvise(area, bytes, MADV_DONTDUMP);
    return area;
}

__attribute__((visibility("default"))) void standin_set_hook(void (*function)(void)) { hook = function; }

void run_hook(void) {
    if (hook)
        hook();
}

static void claim_usage(void) {
    private_usage = *usage;
    usage = &private_usage;
    for (struct process_usage *slot = shared_usage; slot < shared_usage + MAX_PROCESSES; slot++) {
        int32_t owner = slot->pid;
        private_usage.pid = getpid();
        if ((owner == getpid() || !is_running(owner)) && __sync_bool_compare_and_swap(&slot->pid, owner, getpid())) {
            *slot = private_usage;
            usage = slot;
            return;
        }
    }
}

static void share_usage(const char *path) {
    size_t bytes = MAX_PROCESSES * sizeof *shared_usage;
    int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0644);
    if (file < 0 || ftruncate(file, bytes) ||
        (shared_usage = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)) == MAP_FAILED) {
        perror("stand-in driver: STANDIN_STATE");
        abort();
    }
    close(file);
    claim_usage();
}

/* As with the real driver, a fork of an initialised process can make no call, and NVML does not list it. */
static void disable_in_fork(void) {
    initialized = false;
    is_fork = true;
    usage = &private_usage;
}

/* The real driver opens /dev/nvidia-uvm in cuInit, and maps it for each context. Forks inherit only the descriptor. */
void map_device(void) {
    void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, device_file, 0);
    if (page != MAP_FAILED)
        madvise(page, 4096, MADV_DONTFORK);
}

static void open_device(void) {
    device_file = memfd_create("/dev/nvidia-uvm", MFD_CLOEXEC);
    if (device_file < 0 || ftruncate(device_file, 4096))
        perror("stand-in driver: cannot make its device file");
    pthread_atfork(NULL, NULL, disable_in_fork);
}

/* From here on every export returns CUDA_ERROR_DEINITIALIZED, also to the exit handlers that run later. */
static void shut_down(void) { driver_state = 0x321cba00; }

static void initialize(void) {
    atexit(shut_down);
    settings = (struct settings){
        .devices = choose_devices(usage->gpus),
        .records = env_number("STANDIN_RECORDS", 1),
        .doubles_blocks = lies_about("size"),
        .capacity = machine_capacity(),
        .sync_ns = env_number("STANDIN_SYNC_US", 0) * 1000,
        .free_ns = env_number("STANDIN_FREE_US", 0) * 1000,
        .block_ns = env_number("STANDIN_BLOCK_NS", 0),
        .copy_bytes_per_us = env_number("STANDIN_COPY_BYTES_PER_US", 0),
    };
    const char *state = getenv("STANDIN_STATE");
    if (state)
        share_usage(state);
    initialized = settings.devices > 0;
    if (initialized)
        open_device();
    load_tool();
}

CUresult check_initialized(void) { return initialized ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED; }

CUresult check_device(CUdevice device) {
    TRY(check_initialized());
    return device >= 0 && device < settings.devices ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

DRIVER(cuInit, (unsigned flags)) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (flags)
        return CUDA_ERROR_INVALID_VALUE;
    if (is_fork)
        return CUDA_ERROR_NOT_INITIALIZED;
    pthread_once(&once, initialize);
    return initialized ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

/* The release from which a name means its _vN symbol. */
static int introduced_in(const char *name, int revision) {
    static const struct {
        const char *name;
        int revision, release;
    } later[] = {
        {"cuCtxCreate", 3, 11040},          {"cuCtxCreate", 4, 12050},      {"cuCtxSynchronize", 2, 13000},
        {"cuCtxGetDevice", 2, 13000},       {"cuGetProcAddress", 2, 12000}, {"cuMemcpyBatchAsync", 2, 13000},
        {"cuMemcpy3DBatchAsync", 2, 13000}, {"cuLaunchHostFunc", 2, 13010},
    };
    for (size_t i = 0; i < sizeof later / sizeof *later; i++)
        if (later[i].revision == revision && !strcmp(later[i].name, name))
            return later[i].release;
    return revision > 1 ? 3020 : 0;
}

static void *find_export(const char *name, int release, cuuint64_t flags) {
    static const char *const revisions[] = {"", "_v2", "_v3", "_v4"}, *const streams[] = {"_ptds", "_ptsz", ""};
    void *self = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD), *found = private_function(name);
    for (int revision = 4; revision >= 1 && !found; revision--) {
        if (release < introduced_in(name, revision))
            continue;
        for (int i = flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM ? 0 : 2; i < 3 && !found; i++) {
            char symbol[128];
            snprintf(symbol, sizeof symbol, "%s%s%s", name, revisions[revision - 1], streams[i]);
            found = dlsym(self, symbol);
        }
    }
    dlclose(self);
    return found;
}

DRIVER(cuGetProcAddress, (const char *name, void **function, int release, cuuint64_t flags)) {
    *function = find_export(name, release, flags);
    return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

DRIVER(cuGetProcAddress_v2,
       (const char *name, void **function, int release, cuuint64_t flags, CUdriverProcAddressQueryResult *status)) {
    *function = find_export(name, release, flags);
    if (status)
        *status = *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return CUDA_SUCCESS;
}

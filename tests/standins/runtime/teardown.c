/* As the process exits, the real runtime unloads its libraries and releases its context. The driver has shut down by
 * then, and answers each call with CUDA_ERROR_DEINITIALIZED. */
#include "runtime.h"

#define MAX_LIBRARIES 4096

static __typeof__(cuCtxGetCurrent) *get_context;
static __typeof__(cuLibraryUnload) *unload;
static __typeof__(cuDevicePrimaryCtxRelease_v2) *release;
static bool is_due;
static CUlibrary libraries[MAX_LIBRARIES];
static _Atomic size_t library_count;

static void cancel(void) { is_due = false; }

/* A driver that has shut down gives out no more addresses. */
void prepare_teardown(void) {
    get_context = driver_function("cuCtxGetCurrent");
    unload = driver_function("cuLibraryUnload");
    release = driver_function("cuDevicePrimaryCtxRelease");
    is_due = get_context && unload && release && !pthread_atfork(NULL, NULL, cancel);
}

void unload_at_exit(CUlibrary library) {
    size_t at = library_count++;
    if (at < MAX_LIBRARIES)
        libraries[at] = library;
}

/* It does nothing in a fork, or when the runtime is unloaded and the process goes on. */
__attribute__((destructor)) static void tear_down(void) {
    CUcontext context;
    if (!is_due || get_context(&context) != CUDA_ERROR_DEINITIALIZED)
        return;
    for (size_t i = 0; i < library_count && i < MAX_LIBRARIES; i++)
        unload(libraries[i]);
    release(0);
}

/* Loads the driver on the first call that needs it, and keeps each thread's last error. */
#include <dlfcn.h>
#include <stdio.h>

#include "runtime.h"

static __typeof__(cuGetProcAddress_v2) *get_proc_address;
static cudaError_t load_error = cudaErrorInsufficientDriver;
static __thread cudaError_t last_error;

cudaError_t remember(cudaError_t error) {
    if (error && error != cudaErrorNotReady)
        last_error = error;
    return error;
}

/* cuGetProcAddress takes a name without its _vN, and picks the revision by release. */
void *driver_function(const char *symbol) {
    char name[64];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(symbol, "_"), symbol);
    void *function = NULL;
    get_proc_address(name, &function, CUDA_VERSION, CU_GET_PROC_ADDRESS_DEFAULT, NULL);
    return function;
}

static void open_driver(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    get_proc_address = driver ? dlsym(driver, "cuGetProcAddress_v2") : NULL;
    __typeof__(cuInit) *init = get_proc_address ? driver_function("cuInit") : NULL;
    if (init)
        load_error = (cudaError_t)init(0);
    if (!load_error)
        prepare_teardown();
}

cudaError_t load_driver(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_driver);
    return remember(load_error);
}

RUNTIME_PTSZ(cudaGetDriverEntryPointByVersion,
             (const char *name, void **function, unsigned release, unsigned long long flags,
              enum cudaDriverEntryPointQueryResult *status)) {
    TRY(load_driver());
    return (cudaError_t)get_proc_address(name, function, release, flags, (CUdriverProcAddressQueryResult *)status);
}

RUNTIME_PTSZ(cudaGetDriverEntryPoint, (const char *name, void **function, unsigned long long flags,
                                       enum cudaDriverEntryPointQueryResult *status)) {
    return body_cudaGetDriverEntryPointByVersion(name, function, CUDA_VERSION, flags, status);
}

RUNTIME(cudaPeekAtLastError, (void)) { return last_error; }

RUNTIME(cudaGetLastError, (void)) {
    cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

#define NAME(error) [error] = #error

RETURNING(const char *, cudaGetErrorName, (cudaError_t error)) {
    static const char *const names[cudaErrorUnknown + 1] = {
        NAME(cudaSuccess),
        NAME(cudaErrorInvalidValue),
        NAME(cudaErrorMemoryAllocation),
        NAME(cudaErrorInvalidSymbol),
        NAME(cudaErrorInvalidMemcpyDirection),
        NAME(cudaErrorInsufficientDriver),
        NAME(cudaErrorCallRequiresNewerDriver),
        NAME(cudaErrorMissingConfiguration),
        NAME(cudaErrorNoDevice),
        NAME(cudaErrorInvalidDevice),
        NAME(cudaErrorFileNotFound),
        NAME(cudaErrorInvalidResourceHandle),
        NAME(cudaErrorNotReady),
        NAME(cudaErrorHostMemoryAlreadyRegistered),
        NAME(cudaErrorHostMemoryNotRegistered),
    };
    return (unsigned)error <= cudaErrorUnknown && names[error] ? names[error] : "unrecognized error code";
}

RETURNING(const char *, cudaGetErrorString, (cudaError_t error)) { return body_cudaGetErrorName(error); }

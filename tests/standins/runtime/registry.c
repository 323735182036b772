/* The kernels and variables that a program registers at start-up. Their code is loaded, and their names are read,
 * only on first use. */
#include "runtime.h"

#define BUCKETS 4093

struct binary {
    const void *image;
    CUlibrary library;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct symbol {
    const void *host_address;
    const char *name;
    struct binary *binary;
    CUkernel kernel;
    struct symbol *next;
} *buckets[BUCKETS];

static struct symbol **bucket_of(const void *host_address) { return &buckets[address_of(host_address) % BUCKETS]; }

static void add(void **binary, const void *host_address, const char *name) {
    struct symbol *symbol = malloc(sizeof *symbol);
    if (!symbol)
        abort();
    pthread_mutex_lock(&lock);
    *symbol = (struct symbol){host_address, name, (struct binary *)binary, NULL, *bucket_of(host_address)};
    *bucket_of(host_address) = symbol;
    pthread_mutex_unlock(&lock);
}

static struct symbol *find(const void *host_address) {
    struct symbol *symbol = *bucket_of(host_address);
    while (symbol && !(symbol->host_address == host_address && symbol->binary->image))
        symbol = symbol->next;
    return symbol;
}

static cudaError_t load(struct binary *binary) {
    if (!binary->library) {
        TRY(IN_CONTEXT(cuLibraryLoadData, &binary->library, binary->image, NULL, NULL, 0, NULL, NULL, 0));
        unload_at_exit(binary->library);
    }
    return cudaSuccess;
}

/* Whatever is not a registered stub is left for the driver to judge as a handle. */
cudaError_t kernel_for(const void *stub_or_handle, CUkernel *kernel) {
    pthread_mutex_lock(&lock);
    struct symbol *symbol = find(stub_or_handle);
    cudaError_t error = cudaSuccess;
    if (symbol && !symbol->kernel)
        error =
            load(symbol->binary) ?: CALL(cuLibraryGetKernel, &symbol->kernel, symbol->binary->library, symbol->name);
    *kernel = symbol ? symbol->kernel : (CUkernel)stub_or_handle;
    pthread_mutex_unlock(&lock);
    return error;
}

cudaError_t variable_address(const void *host_address, CUdeviceptr *address) {
    pthread_mutex_lock(&lock);
    struct symbol *symbol = find(host_address);
    cudaError_t error = symbol ? load(symbol->binary) : remember(cudaErrorInvalidSymbol);
    if (!error)
        error = IN_CONTEXT(cuLibraryGetGlobal, address, NULL, symbol->binary->library, symbol->name);
    pthread_mutex_unlock(&lock);
    return error;
}

RETURNING(void **, __cudaRegisterFatBinary, (void *image)) {
    struct binary *binary = malloc(sizeof *binary);
    if (!binary)
        abort();
    *binary = (struct binary){.image = image};
    return (void **)binary;
}

RETURNING(void, __cudaRegisterFatBinaryEnd, (void **binary)) {}
RETURNING(void, __cudaUnregisterFatBinary, (void **binary)) { ((struct binary *)binary)->image = NULL; }
RETURNING(char, __cudaInitModule, (void **binary)) { return load((struct binary *)binary) == cudaSuccess; }

RETURNING(void, __cudaRegisterFunction,
          (void **binary, const char *stub, char *device_function, const char *name, int thread_limit, uint3 *thread,
           uint3 *block, dim3 *block_dim, dim3 *grid_dim, int *warp_size)) {
    add(binary, stub, name);
}

RETURNING(void, __cudaRegisterVar,
          (void **binary, char *host_variable, char *device_address, const char *name, int external, size_t size,
           int constant, int global)) {
    add(binary, host_variable, name);
}

RUNTIME(__cudaGetKernel, (cudaKernel_t *kernel, const void *stub)) { return kernel_for(stub, kernel); }
RUNTIME(cudaGetKernel, (cudaKernel_t *kernel, const void *stub)) { return kernel_for(stub, kernel); }

RUNTIME(cudaGetFuncBySymbol, (cudaFunction_t *function, const void *stub)) {
    CUkernel kernel;
    TRY(kernel_for(stub, &kernel));
    return IN_CONTEXT(cuKernelGetFunction, function, kernel);
}

#define LOAD_OPTIONS                                                                                                   \
    enum cudaJitOption *jit, void **jit_values, unsigned jit_count, enum cudaLibraryOption *options, void **values,    \
        unsigned count
#define DRIVER_OPTIONS (CUjit_option *)jit, jit_values, jit_count, (CUlibraryOption *)options, values, count

RUNTIME(cudaLibraryLoadData, (cudaLibrary_t *library, const void *image, LOAD_OPTIONS)) {
    return CALL(cuLibraryLoadData, library, image, DRIVER_OPTIONS);
}

RUNTIME(cudaLibraryLoadFromFile, (cudaLibrary_t *library, const char *path, LOAD_OPTIONS)) {
    return CALL(cuLibraryLoadFromFile, library, path, DRIVER_OPTIONS);
}

RUNTIME(cudaLibraryUnload, (cudaLibrary_t library)) { return CALL(cuLibraryUnload, library); }

RUNTIME(cudaLibraryGetKernel, (cudaKernel_t *kernel, cudaLibrary_t library, const char *name)) {
    return CALL(cuLibraryGetKernel, kernel, library, name);
}

RUNTIME(cudaLibraryEnumerateKernels, (cudaKernel_t *kernels, unsigned count, cudaLibrary_t library)) {
    return CALL(cuLibraryEnumerateKernels, kernels, count, library);
}

/* Modules and libraries. Images are not parsed: each has a kernel, and a global, of whatever name is asked for. */
#include <stdio.h>
#include <unistd.h>

#include "driver.h"

#define GLOBAL_BYTES (64 << 10)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static CUresult load_image(void *result, enum kind kind, const void *image) {
    return image ? handle_create(result, kind) : CUDA_ERROR_INVALID_VALUE;
}

static CUresult load_file(void *result, enum kind kind, const char *path) {
    return path && access(path, R_OK) == 0 ? handle_create(result, kind) : CUDA_ERROR_FILE_NOT_FOUND;
}

static void delete_with_members(struct object *owner) {
    for (struct object *member = owner->members, *next; member; member = next) {
        next = member->next;
        if (member->storage)
            arena_free(member->storage, false);
        delete_with_members(member);
    }
    object_delete(owner);
}

static CUresult unload(void *handle, enum kind kind) {
    TRY(handle_check(handle, kind));
    delete_with_members(object_of(handle, kind));
    return CUDA_SUCCESS;
}

/* Gives the same handle for the same name. */
static CUresult find_member(void *result, enum kind kind, void *handle, enum kind owner_kind, const char *name) {
    TRY(handle_check(handle, owner_kind));
    if (!result || !name)
        return CUDA_ERROR_INVALID_VALUE;
    pthread_mutex_lock(&lock);
    struct object **link = &object_of(handle, owner_kind)->members;
    while (*link && ((*link)->kind != kind || strcmp((*link)->name, name)))
        link = &(*link)->next;
    if (!*link && (*link = object_new(kind)))
        (*link)->name = strdup(name);
    void *member = handle_of(*link);
    pthread_mutex_unlock(&lock);
    memcpy(result, &member, sizeof member);
    return member ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

DRIVER(cuModuleLoad, (CUmodule *module, const char *path)) { return load_file(module, MODULE, path); }
DRIVER(cuModuleLoadData, (CUmodule *module, const void *image)) { return load_image(module, MODULE, image); }
DRIVER(cuModuleLoadFatBinary, (CUmodule *module, const void *image)) { return load_image(module, MODULE, image); }

DRIVER(cuModuleLoadDataEx,
       (CUmodule *module, const void *image, unsigned count, CUjit_option *options, void **values)) {
    return load_image(module, MODULE, image);
}

DRIVER(cuModuleUnload, (CUmodule module)) { return unload(module, MODULE); }

DRIVER(cuModuleGetFunction, (CUfunction *function, CUmodule module, const char *name)) {
    return find_member(function, FUNCTION, module, MODULE, name);
}

#define LOAD_OPTIONS                                                                                                   \
    CUjit_option *jit, void **jit_values, unsigned jit_count, CUlibraryOption *options, void **values, unsigned count

DRIVER(cuLibraryLoadData, (CUlibrary *library, const void *image, LOAD_OPTIONS)) {
    return load_image(library, LIBRARY, image);
}
DRIVER(cuLibraryLoadFromFile, (CUlibrary *library, const char *path, LOAD_OPTIONS)) {
    return load_file(library, LIBRARY, path);
}
DRIVER(cuLibraryUnload, (CUlibrary library)) { return unload(library, LIBRARY); }

DRIVER(cuLibraryGetKernel, (CUkernel *kernel, CUlibrary library, const char *name)) {
    return find_member(kernel, KERNEL, library, LIBRARY, name);
}

DRIVER(cuKernelGetFunction, (CUfunction *function, CUkernel kernel)) {
    return find_member(function, FUNCTION, kernel, KERNEL, "");
}

DRIVER(cuLibraryGetModule, (CUmodule *module, CUlibrary library)) {
    return find_member(module, MODULE, library, LIBRARY, "");
}

/* There are as many kernels as are asked for, named by their number. */
static CUresult enumerate(void *results, enum kind kind, unsigned count, void *owner, enum kind owner_kind) {
    for (unsigned i = 0; i < count; i++) {
        char name[32];
        snprintf(name, sizeof name, "enumerated_%u", i);
        TRY(find_member((void **)results + i, kind, owner, owner_kind, name));
    }
    return CUDA_SUCCESS;
}

DRIVER(cuLibraryEnumerateKernels, (CUkernel *kernels, unsigned count, CUlibrary library)) {
    return enumerate(kernels, KERNEL, count, library, LIBRARY);
}

DRIVER(cuModuleEnumerateFunctions, (CUfunction *functions, unsigned count, CUmodule module)) {
    return enumerate(functions, FUNCTION, count, module, MODULE);
}

static CUresult get_name(const char **name, void *handle, enum kind kind) {
    TRY(handle_check(handle, kind));
    *name = object_of(handle, kind)->name;
    return CUDA_SUCCESS;
}

DRIVER(cuKernelGetName, (const char **name, CUkernel kernel)) { return get_name(name, kernel, KERNEL); }
DRIVER(cuFuncGetName, (const char **name, CUfunction function)) { return get_name(name, function, FUNCTION); }

DRIVER(cuLibraryGetGlobal, (CUdeviceptr *address, size_t *bytes, CUlibrary library, const char *name)) {
    void *handle;
    TRY(find_member(&handle, GLOBAL, library, LIBRARY, name));
    struct object *global = object_of(handle, GLOBAL);
    if (!global->storage)
        TRY(arena_allocate(DEVICE, GLOBAL_BYTES, &global->storage));
    if (address)
        *address = global->storage;
    if (bytes)
        *bytes = GLOBAL_BYTES;
    return CUDA_SUCCESS;
}

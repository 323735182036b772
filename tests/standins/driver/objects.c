/* Handles. They point into memory that cannot be read, and a destroyed one is the next to be handed out. */
#include <sys/mman.h>

#include "driver.h"

#define MAX_OBJECTS (1 << 20)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct object *objects, *handles, *unused;
static size_t count;

struct object *object_new(enum kind kind) {
    pthread_mutex_lock(&lock);
    if (!objects) {
        objects = reserve(MAX_OBJECTS * sizeof *objects, PROT_READ | PROT_WRITE, 0);
        handles = reserve(MAX_OBJECTS * sizeof *objects, PROT_NONE, 0);
    }
    struct object *object = unused;
    if (object)
        unused = object->next;
    else if (count < MAX_OBJECTS)
        object = &objects[count++];
    if (object)
        *object = (struct object){.kind = kind};
    pthread_mutex_unlock(&lock);
    return object;
}

void object_delete(struct object *object) {
    free(object->name);
    pthread_mutex_lock(&lock);
    *object = (struct object){.kind = UNUSED, .next = unused};
    unused = object;
    pthread_mutex_unlock(&lock);
}

struct object *object_of(const void *handle, enum kind kind) {
    size_t offset = (uintptr_t)handle - (uintptr_t)handles, index = offset / sizeof *objects;
    return index < count && offset % sizeof *objects == 0 && objects[index].kind == kind ? &objects[index] : NULL;
}

void *handle_of(const struct object *object) { return object ? handles + (object - objects) : NULL; }

CUresult handle_create(void *result, enum kind kind) {
    TRY(check_initialized());
    if (!result)
        return CUDA_ERROR_INVALID_VALUE;
    void *handle = handle_of(object_new(kind));
    memcpy(result, &handle, sizeof handle);
    return handle ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult handle_check(const void *handle, enum kind kind) {
    TRY(check_initialized());
    return object_of(handle, kind) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult handle_destroy(const void *handle, enum kind kind) {
    TRY(handle_check(handle, kind));
    object_delete(object_of(handle, kind));
    return CUDA_SUCCESS;
}

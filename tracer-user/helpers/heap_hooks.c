/* Stands in front of the functions of the C library that can take calls away from the heap helper. Each ends in a jump to
 * the real one, since the loader searches for a library according to who has called it. */
#include <dlfcn.h>

#include "heap.h"

/* A jump may come from a signal handler, where `dlsym` is not safe, so the real function is looked up at the start.
 * Another library's constructor can come earlier still. */
#define REAL(name)                                                                                                     \
    static void *_Atomic found_##name;                                                                                 \
    static void *real_##name(void) { return found_##name ?: (found_##name = dlsym(RTLD_NEXT, #name)); }                \
    static __attribute__((constructor)) void find_##name(void) {                                                       \
        if (!real_##name())                                                                                            \
            dlerror();                                                                                                 \
    }

/* A signal handler that has interrupted a call may never return to it. */
#define JUMP(name)                                                                                                     \
    REAL(name) EXPORT void name(void *target, int value) {                                                             \
        abandon_call();                                                                                                \
        ((void (*)(void *, int))real_##name())(target, value);                                                         \
    }
JUMP(longjmp)
JUMP(_longjmp)
JUMP(siglongjmp)
JUMP(__longjmp_chk)

/* A library with RTLD_DEEPBIND finds the C library's allocator before the helper's. One in another namespace has a C
 * library of its own. */
static void check_load(Lmid_t namespace, const char *file, int flags) {
    if (file && !(flags & RTLD_NOLOAD) && (flags & RTLD_DEEPBIND || namespace != LM_ID_BASE))
        note_bypass();
}

REAL(dlopen)
EXPORT void *dlopen(const char *file, int flags) {
    check_load(LM_ID_BASE, file, flags);
    return ((__typeof__(&dlopen))real_dlopen())(file, flags);
}

REAL(dlmopen)
EXPORT void *dlmopen(Lmid_t namespace, const char *file, int flags) {
    check_load(namespace, file, flags);
    __typeof__(&dlmopen) real = real_dlmopen();
    return real ? real(namespace, file, flags) : NULL;
}

/* The helper of `run --nvtx`. NVTX is usually inlined, which leaves no function to probe, but it calls whatever this
 * library puts into its tables. So these are NVTX's functions under their ordinary names, and they do no work. */
#include <stddef.h>
#include <stdint.h>

#include "probe_site.h"

#define EXPORT __attribute__((visibility("default")))

enum { TABLE_OF_CALLBACKS = 1, MODULE_CORE = 1, MODULE_DOMAINS = 5 };

/* What a push or a pop returns when nothing keeps track of the depth. */
#define NO_DEPTH -2

/* For ranges and registered strings, which the probes tell apart by it. */
static uint64_t new_handle(void) {
    static _Atomic uint64_t handles;
    return ++handles;
}

/* Domains of one name are one domain. `width` is that of a character. */
static uint64_t handle_of(const void *name, size_t width) {
    uint64_t hash = 0xcbf29ce484222325;
    for (const char *at = name; at; at += width) {
        uint32_t character = width == 1 ? *(const uint8_t *)at : *(const uint32_t *)at;
        if (!character)
            break;
        hash = (hash ^ character) * 0x100000001b3;
    }
    return hash | 1;
}

/* The number of each in its module's table, its name, and its result. */
#define CORE(X)                                                                                                        \
    X(1, MarkEx, 0)                                                                                                    \
    X(2, MarkA, 0)                                                                                                     \
    X(3, MarkW, 0)                                                                                                     \
    X(4, RangeStartEx, new_handle())                                                                                   \
    X(5, RangeStartA, new_handle())                                                                                    \
    X(6, RangeStartW, new_handle())                                                                                    \
    X(7, RangeEnd, 0)                                                                                                  \
    X(8, RangePushEx, NO_DEPTH)                                                                                        \
    X(9, RangePushA, NO_DEPTH)                                                                                         \
    X(10, RangePushW, NO_DEPTH)                                                                                        \
    X(11, RangePop, NO_DEPTH)

#define DOMAINS(X)                                                                                                     \
    X(1, DomainMarkEx, 0)                                                                                              \
    X(2, DomainRangeStartEx, new_handle())                                                                             \
    X(3, DomainRangeEnd, 0)                                                                                            \
    X(4, DomainRangePushEx, NO_DEPTH)                                                                                  \
    X(5, DomainRangePop, NO_DEPTH)                                                                                     \
    X(10, DomainRegisterStringA, new_handle())                                                                         \
    X(11, DomainRegisterStringW, new_handle())                                                                         \
    X(12, DomainCreateA, handle_of(first, 1))                                                                          \
    X(13, DomainCreateW, handle_of(first, sizeof(wchar_t)))                                                            \
    X(14, DomainDestroy, 0)

/* The probe site also keeps functions with one body from sharing an address. */
#define DEFINE(id, name, result)                                                                                       \
    EXPORT int64_t nvtx##name(const void *first) {                                                                     \
        __asm__ volatile(PROBE_SITE " /* " #name " */" ::: PROBE_CLOBBERS);                                            \
        (void)first;                                                                                                   \
        return result;                                                                                                 \
    }
CORE(DEFINE)
DOMAINS(DEFINE)

typedef int64_t (*function)(const void *);

struct callbacks {
    size_t size;
    int (*get_table)(int module, function ***table, unsigned *highest_id);
};

#define INSTALL(id, name, result)                                                                                      \
    if (id <= highest_id && table[id])                                                                                 \
        *table[id] = nvtx##name;

/* Each copy of NVTX in the process calls this once. */
EXPORT int InitializeInjectionNvtx2(const void *(*get_export_table)(uint32_t id)) {
    const struct callbacks *callbacks = get_export_table(TABLE_OF_CALLBACKS);
    function **table;
    unsigned highest_id;
    if (!callbacks || !callbacks->get_table(MODULE_CORE, &table, &highest_id))
        return 0;
    CORE(INSTALL)
    if (callbacks->get_table(MODULE_DOMAINS, &table, &highest_id)) {
        DOMAINS(INSTALL)
    }
    return 1;
}

// Every form of `new` and `delete`, and a `new` that throws. It runs on any allocator.
//
// `leak_with_new` leaves 4 blocks of 24 + 400 + 48 + 256 = 728 bytes, `pair_up` leaves none of its 400, and
// `leak_after_throwing` leaves one of 77 bytes. Prints {"thrown": N}.
#include <new>

#include "workload.h"

struct Small {
    char bytes[24];
};
struct Medium {
    char bytes[48];
};
struct alignas(256) Aligned {
    char bytes[256];
};

static void *volatile kept;
static volatile size_t too_large = SIZE_MAX / 4;

template <typename T> static T *keep(T *block) {
    kept = block;
    return static_cast<T *>(kept);
}

extern "C" FRAME void leak_with_new() {
    keep(new Small);
    keep(new int[100]);
    keep(new (std::nothrow) Medium);
    keep(new Aligned);
}

extern "C" FRAME void pair_up() {
    for (int i = 0; i < 100; i++) {
        delete keep(new Small);
        delete[] keep(new int[100]);
        delete keep(new (std::nothrow) Medium);
        delete keep(new Aligned);
    }
}

extern "C" FRAME int throw_bad_alloc() {
    try {
        keep(new char[too_large]);
    } catch (const std::bad_alloc &) {
        return 1;
    }
    return 0;
}

extern "C" FRAME void leak_after_throwing() { keep(static_cast<char *>(malloc(77))); }

int main(int argc, char **argv) {
    workload_ready();
    leak_with_new();
    pair_up();
    int thrown = 0;
    for (long i = number_option(argc, argv, "--throws", 20); i > 0; i--)
        thrown += throw_bad_alloc();
    leak_after_throwing();
    printf("{\"thrown\": %d}\n", thrown);
    workload_done();
}

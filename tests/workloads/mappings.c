/* Anonymous mappings, whole and in part, with and without libc's wrappers.
 *
 * Prints the bytes that each function named `*_case` leaves mapped: {"CASE": BYTES, ...} */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "workload.h"

#define PAGE ((size_t)getpagesize())
#define CASE(name) FRAME static size_t name##_case(void)

static char *map_at(void *address, size_t bytes, int protection, int flags, int file) {
    void *mapping = mmap(address, bytes, protection, flags | MAP_PRIVATE, file, 0);
    REQUIRE(mapping != MAP_FAILED);
    return mapping;
}

static char *map(size_t bytes) { return map_at(NULL, bytes, PROT_READ | PROT_WRITE, MAP_ANONYMOUS, -1); }

CASE(rounded) {
    map(3 * PAGE + 1);
    return 4 * PAGE;
}

CASE(unmapped) {
    CHECK(munmap(map(5 * PAGE), 5 * PAGE));
    return 0;
}

CASE(partial) {
    char *mapping = map(20 * PAGE);
    CHECK(munmap(mapping, PAGE));
    CHECK(munmap(mapping + 5 * PAGE, 2 * PAGE));
    CHECK(munmap(mapping + 17 * PAGE, 3 * PAGE));
    EXPECT(-1, munmap(mapping + PAGE + 1, PAGE));
    return 14 * PAGE;
}

CASE(remapped) {
    char *mapping = mremap(map(2 * PAGE), 2 * PAGE, 500 * PAGE, MREMAP_MAYMOVE);
    REQUIRE(mapping != MAP_FAILED);
    REQUIRE(mremap(mapping, 500 * PAGE, 300 * PAGE, 0) == mapping);
    return 300 * PAGE;
}

CASE(replaced) {
    int file = open("/proc/self/exe", O_RDONLY);
    map_at(map(9 * PAGE) + PAGE, 2 * PAGE, PROT_READ, MAP_FIXED, file);
    map_at(NULL, PAGE, PROT_READ, 0, file);
    return 7 * PAGE;
}

CASE(reserved) {
    map_at(NULL, GIB, PROT_NONE, MAP_ANONYMOUS | MAP_NORESERVE, -1);
    REQUIRE(mmap(NULL, SIZE_MAX / 2, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED);
    return 0;
}

CASE(unwrapped) {
    size_t bytes = 11 * PAGE;
#ifdef __aarch64__
    register long result __asm__("x0") = 0, length __asm__("x1") = bytes, protection __asm__("x2") = PROT_READ;
    register long flags __asm__("x3") = MAP_PRIVATE | MAP_ANONYMOUS, file __asm__("x4") = -1, offset __asm__("x5") = 0;
    register long number __asm__("x8") = SYS_mmap;
    __asm__ volatile("svc #0"
                     : "+r"(result)
                     : "r"(length), "r"(protection), "r"(flags), "r"(file), "r"(offset), "r"(number)
                     : "memory");
#else
    register long flags __asm__("r10") = MAP_PRIVATE | MAP_ANONYMOUS, file __asm__("r8") = -1, offset __asm__("r9") = 0;
    long result = SYS_mmap;
    __asm__ volatile("syscall"
                     : "+a"(result)
                     : "D"(0L), "S"(bytes), "d"((long)PROT_READ), "r"(flags), "r"(file), "r"(offset)
                     : "rcx", "r11", "memory");
#endif
    REQUIRE(result > 0);
    return bytes;
}

#define RUN(name, after) printf("\"%s_case\": %zu%s", #name, name##_case(), after)

int main(void) {
    workload_ready();
    putchar('{');
    RUN(rounded, ", ");
    RUN(unmapped, ", ");
    RUN(partial, ", ");
    RUN(remapped, ", ");
    RUN(replaced, ", ");
    RUN(reserved, ", ");
    RUN(unwrapped, "}\n");
    workload_done();
}

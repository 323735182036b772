// Loses one block through each kind of allocator, each of a size of its own.

#include <cstdlib>
#include <cstring>

static void *volatile sink;

namespace losing {

__attribute__((noinline)) void by_new() { sink = new long long; }
__attribute__((noinline)) void by_array_new() { sink = new char[1001]; }
__attribute__((noinline)) void by_malloc() { sink = malloc(1002); }
__attribute__((noinline)) void by_calloc() { sink = calloc(1, 1003); }
__attribute__((noinline)) void by_realloc() { sink = realloc(malloc(1), 1004); }
__attribute__((noinline)) void by_strdup(const char *text) { sink = strdup(text); }

}  // namespace losing

int main() {
    losing::by_new();
    losing::by_array_new();
    losing::by_malloc();
    losing::by_calloc();
    losing::by_realloc();
    losing::by_strdup("four");
    sink = nullptr;
}

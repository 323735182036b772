/* A stripped library without frame pointers. It puts three frames under its callback, of which one has a name. */
#define FRAME __attribute__((noipa))

FRAME static int inner(void (*callback)(void)) {
    volatile char padding[200] = {0};
    callback();
    return padding[0];
}

FRAME static int outer(void (*callback)(void)) { return inner(callback) + 1; }

FRAME int pass_through(void (*callback)(void)) { return outer(callback) + 1; }

/* A library to preload, which moves the program's text before `main`. */
#include "parts/move_text.h"

/* Under `gputrace run`, gputrace itself has the library too. */
__attribute__((constructor)) static void start(void) {
    if (strcmp(program_invocation_short_name, "gputrace"))
        move_text();
}

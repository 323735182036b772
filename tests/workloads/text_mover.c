/* A library to preload or link, which moves text before `main`. */
#include "parts/move_text.h"

/* Under `gputrace run`, gputrace itself has a preloaded library too. */
__attribute__((constructor)) static void start(void) {
    if (strcmp(program_invocation_short_name, "gputrace")) {
        if (getenv("MOVE_AFTER_US"))
            sleep_us(atoi(getenv("MOVE_AFTER_US")));
        move_text();
    }
}

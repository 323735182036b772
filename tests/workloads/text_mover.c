/* A library to preload or link, which moves text before `main`.
 *
 * With MOVE_WHEN_UNPROBED=1 it first gives a tracer time to take its breakpoints out. */
#include <fcntl.h>

#include "parts/move_text.h"

/* Whether the code of a large library differs from that in its file. */
static int has_breakpoints(struct dl_phdr_info *file, size_t size, void *unused) {
    (void)size, (void)unused;
    bool differs = false;
    for (const ElfW(Phdr) *segment = file->dlpi_phdr; segment < file->dlpi_phdr + file->dlpi_phnum; segment++) {
        if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_X) || segment->p_memsz < HUGE_PAGE_BYTES)
            continue;
        int fd = open(file->dlpi_name, O_RDONLY);
        size_t end = segment->p_offset + segment->p_filesz;
        char *saved = mmap(NULL, end, PROT_READ, MAP_SHARED, fd, 0);
        REQUIRE(saved != MAP_FAILED);
        differs |= memcmp(saved + segment->p_offset, (char *)file->dlpi_addr + segment->p_vaddr, segment->p_filesz) != 0;
        CHECK(munmap(saved, end) || close(fd));
    }
    return differs;
}

/* Under `gputrace run`, gputrace itself has a preloaded library too. */
__attribute__((constructor)) static void start(void) {
    if (!strcmp(program_invocation_short_name, "gputrace"))
        return;
    /* Perf links are closed at some ten a second. */
    for (int seconds = 0; env_is_set("MOVE_WHEN_UNPROBED") && seconds < 100; seconds++) {
        sleep_us(1000000);
        if (!dl_iterate_phdr(has_breakpoints, NULL))
            break;
    }
    move_text();
}

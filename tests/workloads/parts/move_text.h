/* Moves the text of the program and of its large libraries to anonymous memory, as is done to have it on huge pages. */
#pragma once

#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../workload.h"

#define PAGE_BYTES ((uintptr_t)getpagesize())
#define HUGE_PAGE_BYTES (2 * MIB)

FRAME static int move_file(struct dl_phdr_info *file, size_t size, void *unused) {
    (void)size, (void)unused;
    for (const ElfW(Phdr) *segment = file->dlpi_phdr; segment < file->dlpi_phdr + file->dlpi_phnum; segment++) {
        bool is_worth_it = !*file->dlpi_name || segment->p_memsz >= HUGE_PAGE_BYTES;
        if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_X) || !is_worth_it)
            continue;
        uintptr_t address = file->dlpi_addr + segment->p_vaddr;
        char *start = (char *)(address & -PAGE_BYTES);
        size_t bytes = (address + segment->p_memsz - (uintptr_t)start + PAGE_BYTES - 1) & -PAGE_BYTES;
        char *copy = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        REQUIRE(copy != MAP_FAILED);
        memcpy(copy, start, bytes);
        CHECK(mprotect(copy, bytes, PROT_READ | PROT_EXEC));
        REQUIRE(mremap(copy, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, start) == start);
    }
    return 0;
}

static void move_text(void) { dl_iterate_phdr(move_file, NULL); }

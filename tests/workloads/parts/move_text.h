/* Moves the program's text to anonymous memory, as programs do to have it on huge pages. */
#pragma once

#include <link.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#include "../workload.h"

#define PAGE_BYTES ((uintptr_t)4096)

FRAME static void move_text(void) {
    const ElfW(Phdr) *segments = (const void *)getauxval(AT_PHDR);
    uintptr_t bias = 0;
    for (const ElfW(Phdr) *segment = segments; segment < segments + getauxval(AT_PHNUM); segment++) {
        if (segment->p_type == PT_PHDR)
            bias = (uintptr_t)segments - segment->p_vaddr;
        if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_X))
            continue;
        char *start = (char *)((bias + segment->p_vaddr) & -PAGE_BYTES);
        size_t bytes = (bias + segment->p_vaddr + segment->p_memsz - (uintptr_t)start + PAGE_BYTES - 1) & -PAGE_BYTES;
        char *copy = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        REQUIRE(copy != MAP_FAILED);
        memcpy(copy, start, bytes);
        CHECK(mprotect(copy, bytes, PROT_READ | PROT_EXEC));
        REQUIRE(mremap(copy, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, start) == start);
    }
}

/* For workloads whose lost blocks must have no pointer left over in a register or in a slot of a later frame. */
#pragma once

#include "../workload.h"

/* Hides a pointer from a scan, or brings it back. */
#define DISGUISE(pointer) (~(uintptr_t)(pointer))
/* Makes the compiler believe that a value is used. */
#define USE(value) __asm__ volatile("" ::"r"(value) : "memory")

#ifdef __aarch64__
/* Clears the registers that a call may overwrite. It must preserve the lower halves of v8 to v15. */
static FRAME __attribute__((unused)) void wipe_registers(void) {
    __asm__ volatile(".irp n, 0,1,2,3,4,5,6,7,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
                     "movi v\\n\\().2d, #0\n"
                     ".endr\n"
                     ".irp n, 8,9,10,11,12,13,14,15\n"
                     "mov v\\n\\().d[1], xzr\n"
                     ".endr\n"
                     ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18\n"
                     "mov x\\n, #0\n"
                     ".endr");
}

/* Clears those, and the stack that the caller's next calls will use. */
static FRAME __attribute__((unused)) void wipe(void) {
    __asm__ volatile("mov x9, #1024; 1: stp xzr, xzr, [sp, #-16]!; subs x9, x9, #1; b.ne 1b; add sp, sp, #16384"
                     :
                     :
                     : "x9", "cc", "memory");
    wipe_registers();
}
#else
/* Clears the registers that a call may overwrite. */
static FRAME __attribute__((unused)) void wipe_registers(void) {
    if (__builtin_cpu_supports("avx512f"))
        __asm__ volatile(".irp n, 16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
                         "vpxord %zmm\\n, %zmm\\n, %zmm\\n\n"
                         ".endr");
    if (__builtin_cpu_supports("avx"))
        __asm__ volatile("vzeroall");
    __asm__ volatile(".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n"
                     "pxor %xmm\\n, %xmm\\n\n"
                     ".endr\n"
                     ".irp r, rax,rcx,rdx,rsi,rdi,r8,r9,r10,r11\n"
                     "xor %\\r, %\\r\n"
                     ".endr");
}

/* Clears those, and the stack that the caller's next calls will use. */
static FRAME __attribute__((unused)) void wipe(void) {
    __asm__ volatile("sub $16384, %%rsp; mov %%rsp, %%rdi; mov $2048, %%ecx; xor %%eax, %%eax; rep stosq;"
                     "add $16384, %%rsp"
                     :
                     :
                     : "rax", "rcx", "rdi", "memory");
    wipe_registers();
}
#endif

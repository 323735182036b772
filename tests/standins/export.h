/* Exports are written in assembly, so that they begin as NVIDIA's do whatever the compiler. Each calls a C body,
 * which must have the type that NVIDIA's header gives the export. */
#pragma once

/* A body keeps the parameters of its export, needed or not. */
#pragma GCC diagnostic ignored "-Wunused-parameter"

#ifdef STATIC_RUNTIME
#define VISIBILITY(name) ".hidden " #name "\n"
#else
#define VISIBILITY(name)
#endif

#define ASM_FUNCTION(name, code)                                                                                       \
    __asm__(".pushsection .text\n .p2align 4\n .globl " #name                                                          \
            "\n" VISIBILITY(name) ".type " #name ", %function\n" #name ":\n .cfi_startproc\n" code                     \
                                  ".cfi_endproc\n .size " #name ", . - " #name "\n .popsection");

/* CALL_BODY passes on eight words of stack arguments, which is more than any CUDA function has. JUMP_TO makes a frame
 * and leaves it again, so that both functions are entered with the same stack pointer and return address. */
#ifdef __aarch64__
#define ENTER_FRAME                                                                                                    \
    "stp x29, x30, [sp, #-16]!\n .cfi_def_cfa_offset 16\n .cfi_offset 29, -16\n .cfi_offset 30, -8\n"                  \
    "mov x29, sp\n .cfi_def_cfa_register 29\n"
#define LEAVE_FRAME "mov sp, x29\n ldp x29, x30, [sp], #16\n .cfi_def_cfa sp, 0\n .cfi_restore 29\n .cfi_restore 30\n"
#define CALL_BODY(name)                                                                                                \
    ENTER_FRAME ".irp at, 64, 48, 32, 16\n ldp x9, x10, [x29, #\\at]\n stp x9, x10, [sp, #-16]!\n .endr\n"             \
                "bl body_" #name "\n" LEAVE_FRAME "ret\n"
#define JUMP_TO(name) ENTER_FRAME LEAVE_FRAME "b " #name "\n"
#else
#define ENTER_FRAME                                                                                                    \
    "push %rbp\n .cfi_def_cfa_offset 16\n .cfi_offset %rbp, -16\n mov %rsp, %rbp\n .cfi_def_cfa_register %rbp\n"
#define FRAME_LEFT ".cfi_def_cfa %rsp, 8\n .cfi_restore %rbp\n"
#define CALL_BODY(name)                                                                                                \
    ENTER_FRAME ".irp at, 72, 64, 56, 48, 40, 32, 24, 16\n push \\at(%rbp)\n .endr\n"                                  \
                "call body_" #name "\n leave\n" FRAME_LEFT "ret\n"
#define JUMP_TO(name) ENTER_FRAME "pop %rbp\n" FRAME_LEFT "jmp " #name "\n"
#endif

#define BODY(type, name, parameters)                                                                                   \
    static __typeof__(name) body_##name __attribute__((used));                                                         \
    static type body_##name parameters

#define SAME_TYPE(a, b)                                                                                                \
    _Static_assert(__builtin_types_compatible_p(__typeof__(a), __typeof__(b)), #a " differs from " #b);

/* Returns a failed result to the caller. */
#define TRY(call)                                                                                                      \
    do {                                                                                                               \
        int failure_ = (call);                                                                                         \
        if (failure_)                                                                                                  \
            return failure_;                                                                                           \
    } while (0)

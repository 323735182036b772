// Runtime functions whose first instructions tempt a probe to the wrong place. Each returns success.
.macro function name
    .p2align 4
    .globl \name
    .type \name, %function
\name:
    .cfi_startproc
.endm

.macro end name
    mov w0, #0
    ret
    .cfi_endproc
    .size \name, . - \name
.endm

.text

// It compares, and branches. It has two names.
function cudaDeviceSynchronize
    cmp x29, #1
    b.eq 1f
1:
end cudaDeviceSynchronize
.globl cudaThreadSynchronize
.set cudaThreadSynchronize, cudaDeviceSynchronize

// It signs its return address.
function cudaFree
    paciasp
    .cfi_negate_ra_state
    adr x9, .
    autiasp
    .cfi_negate_ra_state
end cudaFree

// It overwrites a register that is none of its arguments.
function cudaSetDevice
    mov w1, #0
    adr x9, .
end cudaSetDevice

// It loops back into its prologue, as many times as its argument says.
function cudaEventSynchronize
    mov x9, x0
1:  subs x9, x9, #1
    b.ne 1b
end cudaEventSynchronize

// It overwrites its size.
function cudaMemset
    mov w2, #1
    adr x9, .
end cudaMemset

// It moves the stack pointer, and overwrites the link register.
function cudaMemcpy2D
    stp x29, x30, [sp, #-32]!
    .cfi_adjust_cfa_offset 32
    .cfi_offset 29, -32
    .cfi_offset 30, -24
    mov x30, #0
    adr x9, .
    ldp x29, x30, [sp], #32
    .cfi_adjust_cfa_offset -32
    .cfi_restore 29
    .cfi_restore 30
end cudaMemcpy2D

// Another function jumps into it from afar, as mempcpy does into memcpy.
function cudaMemcpy
    mov x9, x0
.Lshared:
    cmp x2, #1
    b.eq 1f
1:
end cudaMemcpy

.skip 8192

function not_a_copy
    b .Lshared
end not_a_copy

.section .note.GNU-stack, "", %progbits

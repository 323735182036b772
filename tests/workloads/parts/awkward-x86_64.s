# Runtime functions whose first instructions tempt a probe to the wrong place. Each returns success.
.macro function name
    .p2align 4
    .globl \name
    .type \name, @function
\name:
    .cfi_startproc
.endm

.macro end name
    xor %eax, %eax
    ret
    .cfi_endproc
    .size \name, . - \name
.endm

.text

# As the driver's exports begin. It has two names.
function cudaDeviceSynchronize
    cmp $1, %rsp
    je 1f
1:
end cudaDeviceSynchronize
.globl cudaThreadSynchronize
.set cudaThreadSynchronize, cudaDeviceSynchronize

function cudaFree
    endbr64
    nop
end cudaFree

# It overwrites a register that is none of its arguments.
function cudaSetDevice
    xor %esi, %esi
    nop
end cudaSetDevice

# It loops back into its prologue, as many times as its argument says.
function cudaEventSynchronize
    mov %rdi, %rax
1:  dec %rax
    jnz 1b
end cudaEventSynchronize

# It overwrites its size.
function cudaMemset
    mov $1, %edx
    nop
end cudaMemset

# It moves the stack pointer, above which is its direction.
function cudaMemcpy2D
    sub $24, %rsp
    .cfi_adjust_cfa_offset 24
    nop
    add $24, %rsp
    .cfi_adjust_cfa_offset -24
end cudaMemcpy2D

# Another function jumps into it from afar, as mempcpy does into memcpy.
function cudaMemcpy
    mov %rdi, %rax
.Lshared:
    cmp $1, %rdx
    je 1f
1:
end cudaMemcpy

.skip 8192, 0xcc

function not_a_copy
    jmp .Lshared
end not_a_copy

.section .note.GNU-stack, "", @progbits

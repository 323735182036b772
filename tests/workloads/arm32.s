// A whole ELF file for 32-bit ARM: it prints `ready`, waits for input or its end, and exits with 0.
    .equ BASE, 0x10000
header:
    .ascii "\177ELF"
    .byte 1, 1, 1               // 32 bits, little-endian, version 1
    .skip 9
    .hword 2, 40                // ET_EXEC, EM_ARM
    .word 1, BASE + start - header, segment - header, 0
    .word 0x05000000            // EABI 5
    .hword segment - header, start - segment, 1, 0, 0, 0
segment:
    .word 1, 0, BASE, BASE      // PT_LOAD
    .word end - header, end - header
    .word 7, 0x10000            // readable, writable and executable
start:
    .word 0xe3a07004            // mov r7, #4 (write)
    .word 0xe3a00001            // mov r0, #1
    .word 0xe28f1000 + ready - . - 8 // adr r1, ready
    .word 0xe3a02006            // mov r2, #6
    .word 0xef000000            // svc #0
    .word 0xe3a07003            // mov r7, #3 (read)
    .word 0xe3a00000            // mov r0, #0
    .word 0xef000000            // svc #0
    .word 0xe3a07001            // mov r7, #1 (exit)
    .word 0xe3a00000            // mov r0, #0
    .word 0xef000000            // svc #0
ready:
    .ascii "ready\n"
end:

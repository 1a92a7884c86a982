/* The stubs through which the program's MPI calls go.
 *
 * Each has `note_call` look at the arguments, and then jumps to the real function with the
 * registers and the stack as they were. So it needs no mpi.h, and leaves no frame.
 * A stub is 32 bytes long. It ends in a mark and the distance to its binding, by which
 * collectors/target/recorder_stubs.py sees through it.
 */
#define BINDINGS 512
#define BINDING_BYTES 32

    .text
    .hidden stubs, bindings, note_call
    .globl stubs
    .type stubs, %function
    .balign 32
stubs:
    .cfi_startproc
    .set offset, 0
    .rept BINDINGS
#if defined(__x86_64__)
    .byte 0xf3, 0x0f, 0x1e, 0xfa /* endbr64 */
    lea bindings+offset(%rip), %r11
    jmp note_and_jump
#elif defined(__aarch64__)
    hint 34 /* bti c */
    adrp x17, bindings+offset
    add x17, x17, :lo12:bindings+offset
    b note_and_jump
#else
#error "The recorder runs on x86-64 and aarch64."
#endif
    .org stubs + offset / BINDING_BYTES * 32 + 24
    .ascii "stub"
    .long bindings + offset - .
    .set offset, offset + BINDING_BYTES
    .endr
    .cfi_endproc
    .size stubs, . - stubs

/* Lays out `struct saved`. */
    .type note_and_jump, %function
note_and_jump:
    .cfi_startproc
#if defined(__x86_64__)
    sub $72, %rsp
    .cfi_adjust_cfa_offset 72
    mov %rdi, 0(%rsp)
    mov %rsi, 8(%rsp)
    mov %rdx, 16(%rsp)
    mov %rcx, 24(%rsp)
    mov %r8, 32(%rsp)
    mov %r9, 40(%rsp)
    mov %rax, 48(%rsp)
    mov (%r11), %rax
    mov %rax, 56(%rsp)
    mov %rbp, 64(%rsp)
    mov %r11, %rdi
    mov %rsp, %rsi
    call note_call
    mov 0(%rsp), %rdi
    mov 8(%rsp), %rsi
    mov 16(%rsp), %rdx
    mov 24(%rsp), %rcx
    mov 32(%rsp), %r8
    mov 40(%rsp), %r9
    mov 48(%rsp), %rax
    mov 56(%rsp), %r11
    add $72, %rsp
    .cfi_adjust_cfa_offset -72
    jmp *%r11
#else
    sub sp, sp, 96
    .cfi_adjust_cfa_offset 96
    stp x0, x1, [sp]
    stp x2, x3, [sp, 16]
    stp x4, x5, [sp, 32]
    stp x6, x7, [sp, 48]
    ldr x16, [x17]
    stp x8, x16, [sp, 64]
    stp x29, x30, [sp, 80]
    .cfi_offset x30, -8
    mov x0, x17
    mov x1, sp
    bl note_call
    ldp x0, x1, [sp]
    ldp x2, x3, [sp, 16]
    ldp x4, x5, [sp, 32]
    ldp x6, x7, [sp, 48]
    ldp x8, x16, [sp, 64]
    ldr x30, [sp, 88]
    .cfi_restore x30
    add sp, sp, 96
    .cfi_adjust_cfa_offset -96
    br x16
#endif
    .cfi_endproc
    .size note_and_jump, . - note_and_jump

    .section .note.GNU-stack, "", %progbits

/* The stubs through which the program's MPI calls go.
 *
 * Each has `note_call` look at the arguments, and then jumps to the real function with the
 * registers and the stack as they were. So it needs no mpi.h, and leaves no frame.
 * A stub is 32 bytes long. It ends in a mark and the distance to its binding, by which
 * collectors/target/recorder_stubs.py sees through it.
 */
#define BINDINGS 512
#define BINDING_BYTES 32
#define SHORTCUTS 1024
/* Offsets in a binding, a tally and the record. notes.c checks them. */
#define NUMBER 24
#define IS_PLAIN 29
#define CALL 8
#define BY_FIRST_THREAD 40
#define WHEN 56
#define CALLS 8
#define FIRST_THREAD 48
#define RECENT_CALLS 64

    .text
    .hidden stubs, bindings, note_call, record, shortcuts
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
    /* A send lies on the path of every message. So where the first thread repeats a plain send or
     * receive, this does what `note_message` and `add_to_recent` would, with nothing saved. */
    cmpb $0, IS_PLAIN(%r11)
    je 1f
    mov (%rsp), %r10
    imul $37, %r8d, %eax
    lea (%rax, %rcx, 8), %eax
    add %r10d, %eax
    and $SHORTCUTS - 1, %eax
    lea shortcuts(%rip), %r10
    mov (%r10, %rax, 8), %rax
    test %rax, %rax
    jz 1f
    mov (%rsp), %r10
    cmp %r10, CALL(%rax)
    jne 1f
    cmp %r9d, CALL + 8(%rax)
    jne 1f
    cmp %ecx, CALL + 16(%rax)
    jne 1f
    cmp %r8d, CALL + 20(%rax)
    jne 1f
    movzwl NUMBER(%r11), %r10d
    cmp %r10d, CALL + 24(%rax)
    jne 1f
    mov %fs:0, %r10
    cmp %r10, record + FIRST_THREAD(%rip)
    jne 1f
    movups CALL(%rax), %xmm14
    movups CALL + 16(%rax), %xmm15
    incq BY_FIRST_THREAD(%rax)
    mov record + CALLS(%rip), %r10
    inc %r10
    mov %r10, WHEN(%rax)
    mov %r10, record + CALLS(%rip)
    dec %r10
    movzbl %r10b, %eax
    shl $5, %eax
    lea record + RECENT_CALLS(%rip), %r10
    movups %xmm14, (%r10, %rax)
    movups %xmm15, 16(%r10, %rax)
    jmp *(%r11)
1:  sub $72, %rsp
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

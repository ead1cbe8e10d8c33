//! The image's entry points (`pagelab_frontend::EntryPoint`).

use core::arch::global_asm;
use core::mem::offset_of;
use core::sync::atomic::AtomicU32;

use pagelab_frontend::{SERVED_CALLS, UFFDIO_REGISTER};

use crate::Frame;

/// Calls are served on stacks of our own, with signals blocked. One that a fork finds taken stays
/// taken in the child, so there are many; an untouched one costs only address space.
const STACKS: usize = 32;
const STACK_BITS: usize = 15;

#[repr(C, align(4096))]
struct Stacks([[u8; 1 << STACK_BITS]; STACKS]);

static mut STACK_SPACE: Stacks = Stacks([[0; 1 << STACK_BITS]; STACKS]);
static TAKEN_STACKS: AtomicU32 = AtomicU32::new(0);
static ALL_SIGNALS: u64 = u64::MAX;

const CALL_NUMBERS: usize = 512;
static IS_SERVED: [bool; CALL_NUMBERS] = {
    let (mut table, mut index) = ([false; CALL_NUMBERS], 0);
    while index < SERVED_CALLS.len() {
        table[SERVED_CALLS[index] as usize] = true;
        index += 1;
    }
    table
};

/// The program may keep data this far below its stack pointer.
const RED_ZONE: usize = 128;
/// In r11, this tells the tracer that a call has been here already. `tracer/redirect.c` agrees.
pub const PASSED_ON: u32 = 0x7061_6765;
pub const SYSCALL_LEN: u64 = 2;

// A `syscall` instruction changes only rax, rcx and r11, and so does its handler, but for the
// arithmetic flags. The image is compiled for SSE2, whose state `fxsave` covers.
global_asm!(
    ".macro load_call offset",
    "    mov rax, [rsp + \\offset]",
    "    mov rdi, [rsp + \\offset + 8]",
    "    mov rsi, [rsp + \\offset + 16]",
    "    mov rdx, [rsp + \\offset + 24]",
    "    mov r10, [rsp + \\offset + 32]",
    "    mov r8, [rsp + \\offset + 40]",
    "    mov r9, [rsp + \\offset + 48]",
    ".endm",
    ".macro set_signal_mask",
    "    mov eax, {rt_sigprocmask}",
    "    mov edi, {sig_setmask}",
    "    mov r10d, 8",
    "    syscall",
    ".endm",
    ".globl pagelab_entries",
    ".hidden pagelab_entries",
    ".balign 8",
    "pagelab_entries:",
    "    jmp .Lstart",
    ".balign 8",
    "    jmp .Lsystem_call",
    ".balign 8",
    "    jmp {serve}",
    ".balign 8",
    "    jmp {fork}",

    ".Lstart:",
    "    mov rbx, rcx",
    // All relocations are relative ones. They are found through DT_RELA and DT_RELASZ.
    "    lea r8, [rip + __ehdr_start]",
    "    lea rax, [rip + _DYNAMIC]",
    "    xor esi, esi",
    "    xor edi, edi",
    "2:  mov rcx, [rax]",
    "    cmp rcx, 7",
    "    cmove rsi, [rax + 8]",
    "    cmp rcx, 8",
    "    cmove rdi, [rax + 8]",
    "    add rax, 16",
    "    test rcx, rcx",
    "    jnz 2b",
    "    add rsi, r8",
    "3:  sub rdi, 24",
    "    jb 4f",
    "    mov rax, [rsi + rdi]",
    "    mov rcx, [rsi + rdi + 16]",
    "    add rcx, r8",
    "    mov [r8 + rax], rcx",
    "    jmp 3b",
    "4:  mov rdi, rsp",
    "    call {start}",
    // A program takes rdx for a function to run at exit.
    "    xor edx, edx",
    "    jmp rbx",

    ".Lto_tracer:",
    "    mov r11, [rip + {gate}]",
    "    test r11, r11",
    "    jz .Lpass_on",
    "    jmp r11",
    ".Lpass_on:",
    "    mov r11d, {passed_on}",
    "    jmp rcx",

    ".Lsystem_call:",
    "    cmp rax, {call_numbers}",
    "    jae .Lpass_on",
    "    lea r11, [rip + {is_served}]",
    "    cmp byte ptr [r11 + rax], 0",
    "    je .Lpass_on",
    // Other requests may wait for ever, which a call with its signals blocked must not.
    "    cmp eax, {ioctl}",
    "    jne 2f",
    "    cmp esi, {uffdio_register}",
    "    jne .Lpass_on",
    // A child that shares memory could not return through here.
    "2:  cmp eax, {clone3}",
    "    je .Lto_tracer",
    "    cmp eax, {clone}",
    "    jne 2f",
    "    test edi, {clone_thread}",
    "    jnz .Lto_tracer",
    "    test edi, {clone_vm}",
    "    jnz .Lpass_on",
    "2:  mov r11, rsp",
    "    lea rsp, [rsp - {frame_space}]",
    "    mov [rsp + {stack_pointer}], r11",
    "    mov [rsp], rax",
    "    mov [rsp + 8], rdi",
    "    mov [rsp + 16], rsi",
    "    mov [rsp + 24], rdx",
    "    mov [rsp + 32], r10",
    "    mov [rsp + 40], r8",
    "    mov [rsp + 48], r9",
    "    mov [rsp + {site}], rcx",
    "    mov qword ptr [rsp + {is_in_exec}], 0",
    ".Lhandle:",
    "    lea rsi, [rip + {all_signals}]",
    "    lea rdx, [rsp + {signal_mask}]",
    "    set_signal_mask",
    "2:  xor edx, edx",
    "3:  lock bts dword ptr [rip + {taken}], edx",
    "    jnc 4f",
    "    inc edx",
    "    cmp edx, {stacks}",
    "    jb 3b",
    "    mov eax, {sched_yield}",
    "    syscall",
    "    jmp 2b",
    "4:  mov rdi, rsp",
    "    lea eax, [rdx + 1]",
    "    shl eax, {stack_bits}",
    "    lea rsi, [rip + {stack_space}]",
    "    lea rsp, [rsi + rax - 528]",
    "    mov [rsp + 512], rdi",
    "    mov [rsp + 520], rdx",
    "    fxsave64 [rsp]",
    "    call {handle}",
    "    fxrstor64 [rsp]",
    "    mov rdx, [rsp + 520]",
    "    mov rsp, [rsp + 512]",
    "    lock btr dword ptr [rip + {taken}], edx",
    "    lea rsi, [rsp + {signal_mask}]",
    "    xor edx, edx",
    "    set_signal_mask",
    "    cmp qword ptr [rsp + {is_in_exec}], 0",
    "    je 5f",
    "    load_call {attempt}",
    "    syscall",
    "    mov [rsp + {attempt}], rax",
    "    jmp .Lhandle",
    "5:  load_call 0",
    "    mov rcx, [rsp + {site}]",
    "    mov r11, [rsp + {mark}]",
    "    mov rsp, [rsp + {stack_pointer}]",
    "    jmp rcx",

    start = sym crate::start,
    handle = sym crate::handle,
    fork = sym crate::fork,
    serve = sym pagelab_in_process::serve,
    gate = sym pagelab_in_process::tracing::GATE,
    stack_space = sym STACK_SPACE,
    taken = sym TAKEN_STACKS,
    all_signals = sym ALL_SIGNALS,
    is_served = sym IS_SERVED,
    call_numbers = const CALL_NUMBERS,
    stacks = const STACKS,
    stack_bits = const STACK_BITS,
    passed_on = const PASSED_ON,
    frame_space = const RED_ZONE + size_of::<Frame>(),
    site = const offset_of!(Frame, site),
    stack_pointer = const offset_of!(Frame, stack_pointer),
    mark = const offset_of!(Frame, mark),
    signal_mask = const offset_of!(Frame, signal_mask),
    is_in_exec = const offset_of!(Frame, is_in_exec),
    attempt = const offset_of!(Frame, attempt),
    ioctl = const libc::SYS_ioctl,
    uffdio_register = const UFFDIO_REGISTER,
    clone = const libc::SYS_clone,
    clone3 = const libc::SYS_clone3,
    clone_thread = const libc::CLONE_THREAD,
    clone_vm = const libc::CLONE_VM,
    rt_sigprocmask = const libc::SYS_rt_sigprocmask,
    sig_setmask = const libc::SIG_SETMASK,
    sched_yield = const libc::SYS_sched_yield,
);

pagelab_in_process::freestanding_functions!();

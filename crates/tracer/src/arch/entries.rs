//! The ways from the program's own code into the tracer, and two ways out.

use core::arch::{asm, global_asm, naked_asm};

use pagelab_in_process::Call;

use super::context::Context;

pub(super) static ALL_SIGNALS: u64 = u64::MAX;
/// The program may keep data this far below its stack pointer.
const RED_ZONE: u64 = 128;

/// What the gate leaves on the program's stack.
#[repr(C)]
pub struct Saved {
    pub(super) signal_mask: u64,
    pub(super) registers: [u64; 16],
    pub(super) flags: u64,
}

impl Saved {
    pub(super) fn stack_pointer(&self) -> u64 {
        &raw const *self as u64 + size_of::<Self>() as u64 + RED_ZONE
    }
}

global_asm!(
    ".globl pagelab_start",
    ".hidden pagelab_start",
    "pagelab_start:",
    "    jmp {start}",
    start = sym crate::start,
);

macro_rules! set_signal_mask {
    () => {
        "mov eax, 14\n mov edi, 2\n mov r10d, 8\n syscall"
    };
}

/// A jump here stands in for one to the `syscall` instruction at rcx.
pub fn gate() -> u64 {
    #[unsafe(naked)]
    unsafe extern "C" fn gate() {
        naked_asm!(
            "lea rsp, [rsp - {red_zone}]",
            "pushfq",
            ".irp register, r15, r14, r13, r12, r11, r10, r9, r8, rdi, rsi, rbp, rsp, rbx, rdx, rcx, rax, rax",
            "push \\register",
            ".endr",
            "lea rsi, [rip + {all}]",
            "mov rdx, rsp",
            set_signal_mask!(),
            "mov rbx, rsp",
            "sub rsp, 512",
            "and rsp, -16",
            "fxsave64 [rsp]",
            "push 0",
            "popfq",
            "mov rdi, rbx",
            "call {enter}",
            "fxrstor64 [rsp]",
            "test rax, rax",
            "jz 2f",
            "jmp rax",
            "2: mov rsp, rbx",
            "mov rsi, rsp",
            "xor edx, edx",
            set_signal_mask!(),
            ".irp register, rax, rax, rcx, rdx, rbx, rbp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15",
            "pop \\register",
            ".endr",
            "popfq",
            "lea rsp, [rsp + {red_zone}]",
            "jmp rcx",
            red_zone = const RED_ZONE,
            all = sym ALL_SIGNALS,
            enter = sym crate::dispatch::enter,
        )
    }
    gate as *const () as u64
}

/// The handler that the kernel calls. It sets the mask that `signals::route` answers, and jumps to
/// the address, so the program's handler finds its arguments and its frame as the kernel made them.
pub fn signal_entry() -> usize {
    #[unsafe(naked)]
    unsafe extern "C" fn entry() {
        naked_asm!(
            "push rdi",
            "push rsi",
            "push rdx",
            "call {route}",
            "test rax, rax",
            "jz 2f",
            "push rax",
            "push rdx",
            "mov rsi, rsp",
            "xor edx, edx",
            set_signal_mask!(),
            "pop rdx",
            "pop rcx",
            "pop rdx",
            "pop rsi",
            "pop rdi",
            "jmp rcx",
            "2: add rsp, 24",
            "ret",
            route = sym crate::signals::route,
        )
    }
    entry as *const () as usize
}

pub fn signal_restorer() -> usize {
    #[unsafe(naked)]
    unsafe extern "C" fn restorer() {
        naked_asm!("mov rax, {number}", "syscall", number = const libc::SYS_rt_sigreturn)
    }
    restorer as *const () as usize
}

/// # Safety
/// A signal's frame must lie at `stack_pointer`, and nothing on our stack be needed again.
pub unsafe fn return_from_signal(stack_pointer: u64) -> ! {
    // SAFETY: the caller vouches for the frame.
    unsafe {
        asm!(
            "mov rsp, {}", "syscall",
            in(reg) stack_pointer, in("rax") libc::SYS_rt_sigreturn,
            options(noreturn),
        )
    }
}

/// Makes a call like `clone`. The child notes any new stack in `context`, and jumps to `start`.
///
/// # Safety
/// `start` must not use the stack that it finds.
pub unsafe fn spawn(call: &Call, context: *mut Context, start: u64) -> i64 {
    let result;
    // SAFETY: the parent only makes the program's call, and the child never comes back here.
    unsafe {
        asm!(
            "mov r14, rsp",
            "syscall",
            "test rax, rax",
            "jnz 3f",
            "cmp r14, rsp",
            "je 2f",
            "mov [r12], rsp",
            "2: jmp r13",
            "3:",
            inlateout("rax") call.number => result,
            in("rdi") call.args[0], in("rsi") call.args[1], in("rdx") call.args[2],
            in("r10") call.args[3], in("r8") call.args[4], in("r9") call.args[5],
            in("r12") (*context).stack_pointer(), in("r13") start,
            out("r14") _, out("rcx") _, out("r11") _,
            options(nostack),
        );
    }
    result
}

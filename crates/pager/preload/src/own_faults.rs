//! A range can have one userfaultfd, so the pager gives up what the program registers with its own.

use pagelab_glibc::syscall;
use pagelab_in_process::Call;
use pagelab_pager_protocol::{Notice, Request, UFFDIO_REGISTER};

use crate::calls::Pager;
use crate::filter;
use crate::link::{self, with_turn};

/// Serves `ioctl`.
pub fn serve(call: &Call) -> i64 {
    let [_, request, argument, ..] = call.args;
    // A signal could end the wait for the pager, where the kernel would have known no `EINTR`.
    let is_settled = link::uses_move() && link::notices().has(Notice::NoFrames);
    let result = if is_settled { filter::make_vetted(*call) } else { call.pass_on() };
    if request as u32 != UFFDIO_REGISTER || result != (-libc::EBUSY).into() {
        return result;
    }
    // SAFETY: the kernel has just read the structure, which starts with a range and a mode.
    let range = unsafe { (argument as *const [u64; 3]).read_unaligned() };
    with_turn(|turn| turn.ask(Request::DISOWN, range));
    call.pass_on()
}

#[unsafe(no_mangle)]
extern "C" fn ioctl(file: u64, request: u64, argument: u64) -> i32 {
    syscall::<Pager>(libc::SYS_ioctl, file, request, argument, 0, 0, 0) as i32
}

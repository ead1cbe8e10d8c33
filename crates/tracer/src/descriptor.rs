//! Keeps the stream's descriptor from a program that closes all those that it does not know.

use pagelab_in_process::Call;

use crate::calls::Served;
use crate::stream::Stream;

pub const CALLS: [i64; 4] =
    [libc::SYS_close, libc::SYS_close_range, libc::SYS_dup2, libc::SYS_dup3];
/// A program that closes until `/proc` lists no more would otherwise never end.
const MOST_REFUSALS: u32 = 100;

/// Answers as if the descriptor were not open.
pub fn serve(stream: &mut Stream, call: &Call) -> Served {
    let [first, second] = [0, 1].map(|it| u64::from(call.args[it] as u32));
    match call.number {
        libc::SYS_close if stream.lies_in(first..=first).is_some() => {
            stream.refusals += 1;
            if stream.refusals <= MOST_REFUSALS {
                return Served::Done((-libc::EBADF).into());
            }
        }
        libc::SYS_close_range => {
            if let Some(ours) = stream.lies_in(first..=second) {
                let close = |(first, last)| {
                    let mut part = *call;
                    part.args[..2].copy_from_slice(&[first, last]);
                    part.pass_on()
                };
                let below = (first < ours).then(|| (first, ours - 1));
                let above = (ours < second).then_some((ours + 1, second));
                return Served::Done(below.into_iter().chain(above).map(close).min().unwrap_or(0));
            }
        }
        libc::SYS_dup2 | libc::SYS_dup3 if stream.lies_in(second..=second).is_some() => {
            stream.make_way()
        }
        _ => {}
    }
    Served::Plain
}

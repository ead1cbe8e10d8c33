//! Everything that depends on the instruction set.

mod assembler;
mod context;
mod decode;
mod dependence;
mod entries;
mod record;
mod sites;
mod stubs;
mod translate;
mod unwind;

pub use assembler::{Assembler, JUMP_LEN};
pub use context::{COUNT_LIMIT, Context, EXTRA_SHIFT, ROOM_UNIT, interrupted_at, resume_at};
pub use decode::Decoder;
pub use dependence::mark_independent_loads;
pub use entries::{Saved, gate, return_from_signal, signal_entry, signal_restorer, spawn};
pub use sites::divert_calls;
pub use stubs::Stubs;
pub use translate::{Refusal, require_translatable, translate};
pub use unwind::{Frame, Unwinder};

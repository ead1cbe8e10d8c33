//! Everything that depends on the instruction set.

mod entries;
mod registers;
mod sites;
mod trampoline;

pub use registers::Registers;
pub use sites::{find_sites, find_syscall};
pub use trampoline::TRAMPOLINE_LEN;

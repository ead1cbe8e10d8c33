//! What runs inside the program, whichever front end brought it there.
//!
//! It serves mapping calls from the pool engine, follows fork and exec, and surveys what the kernel
//! really backed. It uses no libc, which the program may not have.

#![no_std]

#[cfg(not(all(target_arch = "x86_64", target_os = "linux")))]
compile_error!("pagelab supports x86-64 Linux only");

extern crate alloc;

mod account;
mod arch;
mod calls;
mod changes;
mod evidence;
pub mod exec;
pub mod file;
mod freeze;
mod growth;
pub mod kernel;
pub mod lock;
mod log;
mod marking;
mod objects;
mod obstacles;
mod own_hugetlb;
pub mod page_cache;
mod process;
mod promises;
mod record;
mod runtime;
mod segments;
pub mod signals;
mod stack;
mod start;
mod survey;
pub mod tracing;
mod witness;

pub use arch::thread_pointer;
pub use calls::{Call, serve};
pub use process::{fork, has_pools, unmap_after_exit};
pub use runtime::{PageAllocator, die};
pub use stack::{Strings, code_segments};
pub use start::{is_emulated, start};

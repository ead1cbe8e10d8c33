//! What pagelab, the launcher and the code inside the program agree on.
//!
//! pagelab writes a [`plan`], which every process of the run reads, and the processes append their
//! evidence to a [`log`]. A [`request`] tells the launcher what to exec. Python takes all three
//! formats from here, through `pagelab._native`.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

pub mod changes;
pub mod log;
pub mod plan;
pub mod request;

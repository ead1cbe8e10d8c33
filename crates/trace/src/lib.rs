//! Traces of a program's memory accesses: their events, their file format and their recorder.
//!
//! `docs/formats.md` specifies the file and the stream that the tracer sends.

mod codec;
mod event;
mod file;
mod recorder;

pub use event::{Access, AccessKind, Block, Detail, Notice, Totals};
pub use file::{Error, Reader, Writer};
pub use recorder::{Recorder, Recording};

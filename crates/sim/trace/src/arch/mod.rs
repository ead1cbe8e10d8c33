//! The loops that need vectors.

mod groups;
mod ranks;

pub(crate) use groups::{Recent, encode_groups};
pub(crate) use ranks::look_up;

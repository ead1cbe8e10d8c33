//! Why a trace cannot be read. Each message completes "cannot read FILE: ".

use std::{fmt, io};

use crate::Format;

pub(crate) const FETCH_AGAIN: &str = "copy or record the trace again";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The system or the sink failed; the content is not to blame.
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("at {place}, {cause}; {remedy}")]
    Damaged { place: Place, cause: String, remedy: &'static str },
    #[error("its content does not settle its format; if it is one, name it with {}", flags(.0))]
    Ambiguous(Vec<Format>),
    #[error("{0}")]
    Unsupported(String),
    #[error("in its file {name}: {error}")]
    InFile { name: String, error: Box<Error> },
}

impl Error {
    pub(crate) fn damaged(place: Place, cause: impl Into<String>) -> Self {
        Self::Damaged { place, cause: cause.into(), remedy: FETCH_AGAIN }
    }

    pub(crate) fn unsupported(message: impl Into<String>) -> Self {
        Self::Unsupported(message.into())
    }
}

fn flags(formats: &[Format]) -> String {
    formats.iter().map(|format| format!("--format {format}")).collect::<Vec<_>>().join(" or ")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub offset: u64,
    /// Counted from 1, in text.
    pub line: Option<u64>,
    /// The offset counts bytes after decompression, or after conversion from UTF-16.
    pub is_decoded: bool,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (offset, of) = (self.offset, if self.is_decoded { " of the decoded data" } else { "" });
        match self.line {
            Some(line) => write!(f, "line {line} (byte {offset}{of})"),
            None => write!(f, "byte {offset}{of}"),
        }
    }
}

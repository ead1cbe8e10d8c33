//! Why serving a process ends.

use std::fmt;

#[derive(Debug)]
pub enum Stop {
    /// The process has ended, or become another program.
    Gone,
    /// The run cannot go on. The message names the cause and the remedy.
    Failed(String),
}

pub type Result<T = ()> = std::result::Result<T, Stop>;

impl fmt::Display for Stop {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Gone => formatter.write_str("the process is gone"),
            Self::Failed(message) => formatter.write_str(message),
        }
    }
}

pub trait Context<T> {
    /// `action` completes "the pager could not".
    fn context(self, action: &str) -> Result<T>;
}

impl<T, E: Into<std::io::Error>> Context<T> for std::result::Result<T, E> {
    fn context(self, action: &str) -> Result<T> {
        self.map_err(Into::into).map_err(|error| match error.raw_os_error() {
            Some(libc::ESRCH | libc::EPIPE | libc::ECONNRESET) => Stop::Gone,
            Some(libc::EMFILE) => Stop::Failed(
                "the pager has no descriptor for one more process; raise `ulimit -Hn`".into(),
            ),
            _ => Stop::Failed(format!("the pager could not {action}: {error}")),
        })
    }
}

pub fn describe_size(bytes: u64) -> String {
    match bytes as f64 / f64::from(1 << 20) {
        small @ ..1024.0 => format!("{small:.1} MiB"),
        large => format!("{:.1} GiB", large / 1024.0),
    }
}

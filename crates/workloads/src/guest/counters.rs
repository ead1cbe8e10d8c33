//! The kernel's own figures.

use std::{fs, io};

/// Bytes of the `/proc/meminfo` line that begins with `name`.
pub fn memory(name: &str) -> io::Result<u64> {
    Ok(figure(&fs::read_to_string("/proc/meminfo")?, name)? * 1024)
}

/// The number after the word `name`.
pub fn figure(text: &str, name: &str) -> io::Result<u64> {
    let mut words = text.split_whitespace().skip_while(|word| *word != name);
    words
        .nth(1)
        .and_then(|word| word.parse().ok())
        .ok_or_else(|| io::Error::other(format!("the kernel does not report {name}")))
}

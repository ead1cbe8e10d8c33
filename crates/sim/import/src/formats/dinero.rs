//! Dinero: the traditional `label address` and the extended `letter address size`, in hexadecimal.

use pagelab_trace::AccessKind;

use crate::Format;
use crate::feed::{Feed, Flow};
use crate::input::Input;
use crate::text::{self, Verdict};

const EXPECTED: &str = "a Dinero record, such as `0 7ffd88f8` or `r 7ffd88f8 4`";

struct Record<'a> {
    /// `None` for a command to the cache.
    kind: Option<AccessKind>,
    address: u64,
    size: u32,
    rest: &'a [u8],
}

pub fn is_record(line: &[u8]) -> bool {
    parse(line).is_some()
}

pub fn is_plainly_hex(line: &[u8]) -> bool {
    parse(line).is_some_and(|record| {
        line[..line.len() - record.rest.len()].iter().any(u8::is_ascii_alphabetic)
    })
}

pub fn read(input: Input, feed: &mut Feed) -> Flow {
    text::read(input, Format::Dinero, feed, |line, feed| {
        let Some(Record { kind, address, size, rest }) = parse(line) else {
            let is_comment = line.starts_with(b"#");
            return Ok(if is_comment { Verdict::Remark } else { Verdict::Malformed(EXPECTED) });
        };
        if !rest.is_empty() {
            feed.caveat("Text after some records was ignored, as Dinero ignores it.");
        }
        match kind {
            Some(AccessKind::Fetch) => feed.instruction(address, size)?,
            Some(kind) => feed.access(kind, address, size)?,
            None => feed.caveat("The trace's copy-backs and invalidations were ignored."),
        }
        Ok(Verdict::Record)
    })
}

#[inline]
fn parse(line: &[u8]) -> Option<Record<'_>> {
    let (label, rest) = line.split_first()?;
    let kind = match label.to_ascii_lowercase() {
        // `m` is a miscellaneous access, not a modification.
        b'0' | b'r' | b'3' | b'm' => Some(AccessKind::Load),
        b'1' | b'w' => Some(AccessKind::Store),
        b'2' | b'i' => Some(AccessKind::Fetch),
        b'4' | b'c' | b'5' | b'v' => None,
        _ => return None,
    };
    let (address, rest) = text::hex(text::next_field(rest)?)?;
    let (size, rest) =
        if label.is_ascii_digit() { (1, rest) } else { text::hex(text::next_field(rest)?)? };
    let size = if kind.is_some() { text::access_size(size)? } else { 0 };
    Some(Record { kind, address, size, rest: text::next_field(rest)? })
}

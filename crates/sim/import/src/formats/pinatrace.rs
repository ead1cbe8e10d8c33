//! Pin's pinatrace: `0xINSTRUCTION: R 0xADDRESS`, in one variant with a size and a value.

use pagelab_trace::AccessKind;

use crate::Format;
use crate::feed::{Feed, Flow};
use crate::input::Input;
use crate::text::{self, Verdict};

struct Record<'a> {
    kind: AccessKind,
    address: u64,
    rest: &'a [u8],
}

pub fn is_record(line: &[u8]) -> bool {
    parse(line).is_some()
}

pub fn read(input: Input, feed: &mut Feed) -> Flow {
    let mut is_complete = false;
    text::read(input, Format::Pinatrace, feed, |line, feed| {
        let Some(Record { kind, address, rest }) = parse(line) else {
            return Ok(if let Some(comment) = line.strip_prefix(b"#") {
                is_complete |= comment.trim_ascii().eq_ignore_ascii_case(b"eof");
                Verdict::Remark
            } else if resembles_record(line) {
                Verdict::Malformed("a pinatrace record, such as `0x4005b6: R 0x7ffc10`")
            } else {
                Verdict::Foreign
            });
        };
        let size = size_before_value(rest);
        if size.is_none() && !rest.is_empty() {
            feed.caveat("Text after some addresses, perhaps a thread or a size, was ignored.");
        }
        feed.access(kind, address, size.unwrap_or(1))?;
        is_complete = false;
        Ok(Verdict::Record)
    })?;
    if !is_complete {
        feed.caveat("The trace does not end with #eof, so it may be cut short.");
    }
    Ok(())
}

#[inline]
fn parse(line: &[u8]) -> Option<Record<'_>> {
    let (_instruction, rest) = pointer(line)?;
    let (letter, rest) = rest.strip_prefix(b":")?.trim_ascii_start().split_first()?;
    let kind = match letter.to_ascii_uppercase() {
        b'R' => AccessKind::Load,
        b'W' => AccessKind::Store,
        _ => return None,
    };
    let (address, rest) = pointer(text::next_field(rest)?)?;
    Some(Record { kind, address, rest: text::next_field(rest)? })
}

/// It needs `0x`, since some altered tools print decimal addresses.
#[inline]
fn pointer(text: &[u8]) -> Option<(u64, &[u8])> {
    match text::without_0x(text) {
        Some(digits) => text::number::<16>(digits),
        None => text.strip_prefix(b"(nil)").map(|rest| (0, rest)),
    }
}

/// A lone number may as well be a thread's, so it counts only with the value after it.
#[inline]
fn size_before_value(rest: &[u8]) -> Option<u32> {
    let (size, rest) = text::number::<10>(rest)?;
    text::hex(text::next_field(rest)?).and(text::access_size(size))
}

fn resembles_record(line: &[u8]) -> bool {
    text::without_0x(line).is_some()
        || line.windows(4).any(|part| matches!(part, b": R " | b": W "))
}

//! Valgrind's lackey: `I  0401ab70,3`, among banners and the traced program's own output.

use pagelab_trace::AccessKind;

use crate::Format;
use crate::feed::{Feed, Flow};
use crate::input::Input;
use crate::text::{self, Verdict};

/// Lackey pads addresses to this many digits; traces written for teaching do not.
const PADDED_DIGITS: usize = 8;

pub fn is_record(line: &[u8]) -> bool {
    parse(line).is_some()
}

pub fn is_banner(line: &[u8]) -> bool {
    process_of_banner(line).is_some()
}

pub fn read(input: Input, feed: &mut Feed) -> Flow {
    let mut banner_process = None;
    text::read(input, Format::Lackey, feed, |line, feed| {
        let is_live_log = banner_process.is_some();
        let is_comment = line.starts_with(b"#");
        let record = parse(line).filter(|_| !is_live_log || is_padded(line));
        let record = record.or_else(|| after_output(line).filter(|_| is_live_log || !is_comment));
        match record {
            Some((AccessKind::Fetch, address, len)) => feed.instruction(address, len)?,
            Some((kind, address, size)) => feed.access(kind, address, size)?,
            None if is_comment => return Ok(Verdict::Remark),
            None if is_broken_record(line) => {
                return Ok(Verdict::Malformed("a lackey record, such as `L 0401ab70,8`"));
            }
            None => {
                let Some(process) = process_of_banner(line) else { return Ok(Verdict::Foreign) };
                if *banner_process.get_or_insert(process) != process {
                    feed.caveat(
                        "Several processes wrote to this log, and were read as one; \
                         Valgrind's --log-file=NAME.%p keeps them apart.",
                    );
                }
                return Ok(Verdict::Remark);
            }
        }
        Ok(Verdict::Record)
    })
}

#[inline]
fn split_kind(line: &[u8]) -> Option<(AccessKind, &[u8])> {
    let (letter, rest) = line.split_first()?;
    let kind = match letter.to_ascii_uppercase() {
        b'I' => AccessKind::Fetch,
        b'L' => AccessKind::Load,
        b'S' | b'M' => AccessKind::Store,
        _ => return None,
    };
    Some((kind, text::next_field(rest)?))
}

#[inline]
fn parse(line: &[u8]) -> Option<(AccessKind, u64, u32)> {
    let (kind, rest) = split_kind(line)?;
    let (address, rest) = text::hex(rest)?;
    let (size, rest) = text::number::<10>(rest.strip_prefix(b",")?.trim_ascii_start())?;
    text::next_field(rest)?.is_empty().then_some((kind, address, text::access_size(size)?))
}

#[inline]
fn is_padded(line: &[u8]) -> bool {
    let digits = split_kind(line).and_then(|(_, rest)| rest.get(..PADDED_DIGITS));
    digits.is_some_and(|digits| !digits.contains(&b','))
}

/// A record that follows, on the same line, output that had no newline.
#[cold]
fn after_output(line: &[u8]) -> Option<(AccessKind, u64, u32)> {
    let field = line.iter().rposition(|byte| *byte == b' ')? + 1;
    let (output, record) = line.split_at(field.checked_sub(3)?);
    let is_exact = matches!(record, [b'I', b' ', b' ', ..] | [b' ', b'L' | b'S' | b'M', b' ', ..]);
    let record = record.trim_ascii_start();
    // Where a newline was lost between two records, the first must not pass for output.
    let follows_output = !output.contains(&0) && !is_broken_record(output);
    parse(record).filter(|_| is_exact && is_padded(record) && follows_output)
}

/// Tells a damaged or cut record from a sentence that starts with "I".
fn is_broken_record(line: &[u8]) -> bool {
    let Some((_, rest)) = split_kind(line) else { return false };
    let word = rest.split(u8::is_ascii_whitespace).next().unwrap_or_default();
    let digits = word.iter().filter(|byte| byte.is_ascii_hexdigit()).count();
    let is_cut = word.len() == rest.len() && rest.first().is_some_and(u8::is_ascii_digit);
    digits >= PADDED_DIGITS || is_cut && !is_record(line)
}

fn process_of_banner(line: &[u8]) -> Option<u64> {
    let (process, rest) = text::number::<10>(line.strip_prefix(b"==")?)?;
    rest.starts_with(b"==").then_some(process)
}

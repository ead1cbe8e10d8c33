//! What the text formats share: lines, numbers, and the account of lines passed over.

use crate::feed::{Feed, Flow, Stop};
use crate::input::{BUFFER_SIZE, Input};
use crate::{Error, Format, Place};

const MEND: &str = "mend or remove that line, or copy the trace again";
const QUOTED_BYTES: usize = 60;

/// What a reader made of a line.
pub enum Verdict {
    Record,
    /// A comment or a banner, which the user expects to be skipped.
    Remark,
    Foreign,
    /// With what the line should have been.
    Malformed(&'static str),
}

#[derive(Default)]
struct Account {
    shortest_record: Option<usize>,
    foreign: u64,
    first_foreign: Option<Place>,
}

/// Gives `take` each line that is not blank, trimmed.
pub fn read(
    mut input: Input,
    format: Format,
    feed: &mut Feed,
    mut take: impl FnMut(&[u8], &mut Feed) -> Result<Verdict, Stop>,
) -> Flow {
    let mut account = Account::default();
    let outcome = for_each_line(&mut input, |line, place, is_ended| {
        match take(line, feed)? {
            Verdict::Record => {
                let shortest = account.shortest_record.get_or_insert(line.len());
                if !is_ended && line.len() < *shortest {
                    feed.caveat("The last line is unfinished and short: the trace may be cut.");
                }
                *shortest = line.len().min(*shortest);
            }
            Verdict::Remark => {}
            // Zeros are what a crash or a failed copy leaves, and they hide whole records.
            Verdict::Foreign if line.contains(&0) => return Err(malformed(line, place, "text")),
            Verdict::Foreign => {
                account.foreign += 1;
                account.first_foreign.get_or_insert(place);
            }
            Verdict::Malformed(expected) => return Err(malformed(line, place, expected)),
        }
        Ok(())
    });
    if let Some(place) = account.first_foreign {
        let count = account.foreign;
        feed.caveat(format!(
            "Lines that are not {format} records were passed over: {count}, the first at {place}."
        ));
    }
    if outcome.is_ok() && account.shortest_record.is_none() {
        let message = format!("it holds no {format} records; check --format and how it was made");
        return Err(Error::unsupported(message).into());
    }
    outcome
}

fn malformed(line: &[u8], place: Place, expected: &str) -> Stop {
    let quoted = line[..line.len().min(QUOTED_BYTES)].escape_ascii();
    let cause = format!("`{quoted}` is not {expected}");
    Error::Damaged { place, cause, remedy: MEND }.into()
}

fn for_each_line(input: &mut Input, mut visit: impl FnMut(&[u8], Place, bool) -> Flow) -> Flow {
    let (mut number, mut follows_return) = (1, false);
    loop {
        let (unfinished, origin) = (input.unread().len(), input.place());
        let place = |at: usize, number| Place {
            offset: origin.offset + at as u64,
            line: Some(number),
            ..origin
        };
        let is_end = input.fill(unfinished + 1)?.len() == unfinished;
        let (bytes, mut start) = (input.unread(), 0);
        for end in memchr::memchr2_iter(b'\n', b'\r', bytes) {
            let line = bytes[start..end].trim_ascii();
            if !line.is_empty() {
                visit(line, place(start, number), true)?;
            }
            number += u64::from(!(follows_return && start == end && bytes[end] == b'\n'));
            (start, follows_return) = (end + 1, bytes[end] == b'\r');
        }
        if start == 0 && bytes.len() == BUFFER_SIZE {
            return Err(malformed(bytes, place(0, number), "a line: it has no end in 256 KiB"));
        }
        if start == 0 && is_end {
            let line = bytes.trim_ascii();
            return if line.is_empty() { Ok(()) } else { visit(line, place(0, number), false) };
        }
        input.consume(start);
    }
}

/// A table, since digits and letters alternate too unpredictably for branches.
const DIGIT_VALUES: [u8; 256] = {
    let (mut values, mut byte) = ([u8::MAX; 256], 0);
    while byte < values.len() {
        if let Some(value) = (byte as u8 as char).to_digit(16) {
            values[byte] = value as u8;
        }
        byte += 1;
    }
    values
};

/// The leading number and the rest. `None` without a digit, or beyond 64 bits.
#[inline]
pub fn number<const RADIX: u64>(text: &[u8]) -> Option<(u64, &[u8])> {
    let (mut value, mut len) = (0u64, 0);
    for byte in text {
        let digit = u64::from(DIGIT_VALUES[usize::from(*byte)]);
        if digit >= RADIX {
            break;
        }
        (value, len) = (value.checked_mul(RADIX)?.checked_add(digit)?, len + 1);
    }
    (len > 0).then(|| (value, &text[len..]))
}

#[inline]
pub fn without_0x(text: &[u8]) -> Option<&[u8]> {
    match text {
        [b'0', b'x' | b'X', digits @ ..] => Some(digits),
        _ => None,
    }
}

/// A leading hexadecimal number, with or without `0x`.
#[inline]
pub fn hex(text: &[u8]) -> Option<(u64, &[u8])> {
    number::<16>(without_0x(text).unwrap_or(text))
}

/// What follows the end of a field: nothing at a comment, and `None` if the field goes on.
#[inline]
pub fn next_field(text: &[u8]) -> Option<&[u8]> {
    match text.trim_ascii_start() {
        [] | [b'#', ..] => Some(&[]),
        rest => (rest.len() < text.len()).then_some(rest),
    }
}

/// No instruction touches more, and a damaged size would flood the blocks.
pub fn access_size(size: u64) -> Option<u32> {
    u16::try_from(size).ok().map(u32::from)
}

//! A buffered reader of a trace's unpacked bytes that knows its offset.

use std::io::{self, Cursor, Read};
use std::path::Path;

use crate::{Error, Place, container};

/// How much detection sees, and the limit on a line's length.
pub const BUFFER_SIZE: usize = 256 << 10;

pub struct Input {
    source: Box<dyn Read>,
    container: Option<&'static str>,
    is_decoded: bool,
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    /// Of the byte at `start`.
    offset: u64,
}

impl Input {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let (source, container) = container::open(path)?;
        let (is_decoded, buffer) = (container.is_some(), vec![0; BUFFER_SIZE]);
        Ok(Self { source, container, is_decoded, buffer, start: 0, end: 0, offset: 0 })
    }

    /// The unread bytes in the buffer. There are fewer than `wanted` only at the end.
    pub fn fill(&mut self, wanted: usize) -> Result<&[u8], Error> {
        if self.end - self.start < wanted {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
            while self.end < wanted.min(BUFFER_SIZE) {
                match self.source.read(&mut self.buffer[self.end..]) {
                    Ok(0) => break,
                    Ok(len) => self.end += len,
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                    Err(error) => return Err(self.explain(error)),
                }
            }
        }
        Ok(self.unread())
    }

    pub fn unread(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    pub fn consume(&mut self, len: usize) {
        self.start += len;
        self.offset += len as u64;
    }

    /// Whole records, and none at the end.
    pub fn records(&mut self, record_len: usize) -> Result<(&[u8], Place), Error> {
        let (len, place) = (self.fill(record_len)?.len(), self.place());
        if (1..record_len).contains(&len) {
            let cause = format!("the last record is cut short, to {len} of its {record_len} bytes");
            return Err(Error::damaged(place, cause));
        }
        Ok((&self.unread()[..len - len % record_len], place))
    }

    pub fn place(&self) -> Place {
        Place { offset: self.offset, line: None, is_decoded: self.is_decoded }
    }

    /// Acts on a byte-order mark, once the buffer has been filled and before anything is consumed.
    pub fn decode_text(&mut self) {
        if self.unread().starts_with("\u{feff}".as_bytes()) {
            self.consume(3);
        } else if matches!(self.unread(), [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) {
            let rest = std::mem::replace(&mut self.source, Box::new(io::empty()));
            let whole = Cursor::new(self.unread().to_vec()).chain(rest);
            self.source = Box::new(encoding_rs_io::DecodeReaderBytes::new(whole));
            (self.start, self.end, self.is_decoded) = (0, 0, true);
        }
    }

    fn explain(&self, error: io::Error) -> Error {
        let Some(name) = self.container.filter(|_| !container::is_system_error(&error)) else {
            return Error::Io(error);
        };
        let place = Place { offset: self.offset + self.unread().len() as u64, ..self.place() };
        let cause = match error.kind() {
            io::ErrorKind::UnexpectedEof => format!("its {name} stream is cut short"),
            _ => format!("its {name} stream turns out to be damaged ({error})"),
        };
        Error::damaged(place, cause)
    }
}

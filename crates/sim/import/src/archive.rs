//! Reads a zip archive as one stream: drmemtrace's chunks in order, or its only member.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};

use flate2::CrcReader;
use flate2::bufread::DeflateDecoder;
use zip::result::ZipError;
use zip::{CompressionMethod, ZipArchive};

use crate::container::is_system_error;
use crate::{Error, Place};

struct Member {
    name: String,
    start: u64,
    packed_len: u64,
    is_deflated: bool,
    checksum: u32,
}

/// The zip crate's readers borrow their archive, so it serves only to find the members.
pub struct Members {
    file: File,
    waiting: std::vec::IntoIter<Member>,
    current: Option<(CrcReader<Box<dyn Read>>, u32)>,
}

impl Members {
    pub fn open(file: File) -> Result<Self, Error> {
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(Error::unsupported(
                "it is a zip archive, whose index comes last, in a pipe; name the file itself",
            ));
        }
        let index_error = |error| match error {
            ZipError::Io(error) if is_system_error(&error) => Error::Io(error),
            _ => Error::damaged(
                Place { offset: metadata.len(), line: None, is_decoded: false },
                "where it ends, its zip index is missing or damaged",
            ),
        };
        let mut archive = ZipArchive::new(BufReader::new(&file)).map_err(index_error)?;
        let mut members = Vec::new();
        for index in 0..archive.len() {
            let entry = archive.by_index_raw(index).map_err(index_error)?;
            let name = String::from_utf8_lossy(entry.name_raw()).into_owned();
            if entry.is_dir() || name.starts_with("__MACOSX/") {
                continue;
            }
            let is_deflated = entry.compression() == CompressionMethod::Deflated;
            let is_known = is_deflated || entry.compression() == CompressionMethod::Stored;
            let Some(start) = entry.data_start().filter(|_| is_known && !entry.encrypted()) else {
                return Err(Error::unsupported(format!(
                    "its member {name} is encrypted, or neither stored nor deflated; unpack it first"
                )));
            };
            let (packed_len, checksum) = (entry.compressed_size(), entry.crc32());
            members.push(Member { name, start, packed_len, is_deflated, checksum });
        }
        put_in_order(&mut members)?;
        Ok(Self { file, waiting: members.into_iter(), current: None })
    }

    fn content_of(&mut self, member: &Member) -> io::Result<Box<dyn Read>> {
        self.file.seek(SeekFrom::Start(member.start))?;
        let packed = BufReader::new(self.file.try_clone()?.take(member.packed_len));
        Ok(if member.is_deflated {
            Box::new(DeflateDecoder::new(packed))
        } else {
            Box::new(packed)
        })
    }
}

fn put_in_order(members: &mut [Member]) -> Result<(), Error> {
    let number = |member: &Member| member.name.strip_prefix("chunk.")?.parse::<usize>().ok();
    if members.len() > 1 && members.iter().any(|member| number(member).is_none()) {
        return Err(Error::unsupported(format!(
            "it is a zip archive of {} files; unpack it and name one, or a drmemtrace folder",
            members.len()
        )));
    }
    members.sort_by_key(number);
    match (0..members.len()).find(|&at| number(&members[at]).is_some_and(|found| found != at)) {
        Some(at) => Err(Error::unsupported(format!("it lacks chunk.{at:04}; copy it again"))),
        None => Ok(()),
    }
}

impl Read for Members {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        loop {
            if let Some((content, checksum)) = &mut self.current {
                let len = content.read(bytes)?;
                if len > 0 || bytes.is_empty() {
                    return Ok(len);
                }
                if content.crc().sum() != *checksum {
                    return Err(io::Error::other("wrong checksum"));
                }
            }
            let Some(member) = self.waiting.next() else { return Ok(0) };
            self.current = Some((CrcReader::new(self.content_of(&member)?), member.checksum));
        }
    }
}

//! The trace file: a header, compressed blocks, and a closing description.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::Path;
use std::sync::Mutex;

use crate::{Block, Detail, codec};

const MAGIC: &[u8; 8] = b"PGLTRACE";
/// Version 1 lacks only `Notice::Object`.
const VERSION: u32 = 2;
const HEADER_LEN: u64 = 16;
const BLOCK_FRAME: u32 = 0;
const CLOSING_FRAME: u32 = 1;
/// Far above what the recorder writes; it keeps a damaged length from exhausting memory.
const MOST_FRAME_BYTES: usize = 64 << 20;
const ZSTD_LEVEL: i32 = 1;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is not a pagelab trace; record one with `pagelab trace`")]
    NotATrace,
    #[error("it has format version {0}, and this pagelab reads up to {VERSION}; upgrade pagelab")]
    UnknownVersion(u32),
    #[error("it is cut short in the frame at byte {0}; record it again")]
    CutShort(u64),
    #[error("it is damaged in the frame at byte {0}; record it again")]
    Damaged(u64),
}

/// Several threads may write blocks at once; only the write itself is serialised.
pub struct Writer(Mutex<File>);

impl Writer {
    pub fn create(path: &Path, detail: Detail) -> io::Result<Self> {
        let mut file = File::create(path)?;
        file.write_all(
            &[&MAGIC[..], &VERSION.to_le_bytes(), &detail.granule_bits().to_le_bytes()].concat(),
        )?;
        Ok(Self(Mutex::new(file)))
    }

    pub fn write_block(&self, block: &Block) -> io::Result<()> {
        self.write_frame(BLOCK_FRAME, &codec::encode(block))
    }

    /// Completes the file. The description is JSON that this crate does not interpret.
    pub fn close(&self, description: &str) -> io::Result<()> {
        self.write_frame(CLOSING_FRAME, description.as_bytes())
    }

    fn write_frame(&self, kind: u32, contents: &[u8]) -> io::Result<()> {
        let mut compressor = zstd::bulk::Compressor::new(ZSTD_LEVEL)?;
        compressor.include_checksum(true)?;
        let packed = compressor.compress(contents)?;
        let frame =
            [&kind.to_le_bytes()[..], &(packed.len() as u32).to_le_bytes(), &packed].concat();
        self.0.lock().expect("writers do not panic").write_all(&frame)
    }
}

pub struct Reader {
    file: BufReader<File>,
    detail: Detail,
    /// Where the next frame starts.
    offset: u64,
    is_finished: bool,
    decompressor: zstd::bulk::Decompressor<'static>,
    contents: Vec<u8>,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let mut file = BufReader::new(File::open(path)?);
        let mut magic = [0; MAGIC.len()];
        read_exact(&mut file, &mut magic, Error::NotATrace)?;
        if magic != *MAGIC {
            return Err(Error::NotATrace);
        }
        let [version, granule_bits] = read_pair(&mut file, 0)?;
        if !(1..=VERSION).contains(&version) {
            return Err(Error::UnknownVersion(version));
        }
        let detail = [Detail::Pages, Detail::Lines]
            .into_iter()
            .find(|detail| detail.granule_bits() == granule_bits);
        Ok(Self {
            file,
            detail: detail.ok_or(Error::Damaged(0))?,
            offset: HEADER_LEN,
            is_finished: false,
            decompressor: zstd::bulk::Decompressor::new()?,
            contents: Vec::new(),
        })
    }

    pub fn detail(&self) -> Detail {
        self.detail
    }

    /// Skips to the closing frame, which also proves that the file is complete.
    pub fn description(mut self) -> Result<String, Error> {
        let file_len = self.file.get_ref().metadata()?.len();
        loop {
            let (kind, len) = self.frame_header()?;
            if kind == CLOSING_FRAME {
                return String::from_utf8(self.frame_contents(len)?.to_vec())
                    .map_err(|_| Error::Damaged(self.offset));
            }
            if self.offset + 8 + len as u64 > file_len {
                return Err(Error::CutShort(self.offset));
            }
            self.file.seek_relative(len as i64)?;
            self.offset += 8 + len as u64;
        }
    }

    fn next_block(&mut self) -> Result<Option<Block>, Error> {
        let (kind, len) = self.frame_header()?;
        if kind == CLOSING_FRAME {
            return Ok(None);
        }
        let offset = self.offset;
        let block = codec::decode(self.frame_contents(len)?).ok_or(Error::Damaged(offset))?;
        self.offset += 8 + len as u64;
        Ok(Some(block))
    }

    fn frame_header(&mut self) -> Result<(u32, usize), Error> {
        match read_pair(&mut self.file, self.offset)? {
            [kind @ (BLOCK_FRAME | CLOSING_FRAME), len] if len as usize <= MOST_FRAME_BYTES => {
                Ok((kind, len as usize))
            }
            _ => Err(Error::Damaged(self.offset)),
        }
    }

    fn frame_contents(&mut self, len: usize) -> Result<&[u8], Error> {
        let mut packed = vec![0; len];
        read_exact(&mut self.file, &mut packed, Error::CutShort(self.offset))?;
        let size = zstd::zstd_safe::get_frame_content_size(&packed).ok().flatten();
        let size = size.filter(|size| *size <= MOST_FRAME_BYTES as u64);
        self.contents.clear();
        self.contents.reserve(size.ok_or(Error::Damaged(self.offset))? as usize);
        let unpacked = self.decompressor.decompress_to_buffer(&packed, &mut self.contents);
        unpacked.map(|_| &self.contents[..]).map_err(|_| Error::Damaged(self.offset))
    }
}

impl Iterator for Reader {
    type Item = Result<Block, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.is_finished {
            return None;
        }
        let block = self.next_block().transpose();
        self.is_finished = !matches!(block, Some(Ok(_)));
        block
    }
}

fn read_exact(file: &mut impl Read, bytes: &mut [u8], if_short: Error) -> Result<(), Error> {
    file.read_exact(bytes).map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof => if_short,
        _ => error.into(),
    })
}

fn read_pair(file: &mut impl Read, offset: u64) -> Result<[u32; 2], Error> {
    let mut bytes = [0; 8];
    read_exact(file, &mut bytes, Error::CutShort(offset))?;
    let both = u64::from_le_bytes(bytes);
    Ok([both as u32, (both >> 32) as u32])
}

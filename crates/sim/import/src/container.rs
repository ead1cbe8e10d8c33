//! Recognises a compressed file by its first bytes, and unpacks it.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read};
use std::path::Path;

use liblzma::bufread::XzDecoder;
use liblzma::stream::{CONCATENATED, Stream};

use crate::{Error, archive};

const MAGIC_LEN: u64 = 10;
const PACKED_BUFFER: usize = 64 << 10;
/// The most that `zstd --long` uses. The decoder's default refuses such files.
const ZSTD_WINDOW_BITS: u32 = 31;
/// Above the largest dictionary that `xz` makes; a header can ask for twice this.
const XZ_MEMORY: u64 = 2 << 30;

/// The file's content, and its container's name if it has one.
pub fn open(path: &Path) -> Result<(Box<dyn Read>, Option<&'static str>), Error> {
    let mut file = File::open(path)?;
    let mut magic = Vec::new();
    file.by_ref().take(MAGIC_LEN).read_to_end(&mut magic)?;
    let name = name_of(&magic);
    // A pipe cannot be rewound, so the bytes already read go back in front.
    let whole = |file| BufReader::with_capacity(PACKED_BUFFER, Cursor::new(magic).chain(file));
    let content: Box<dyn Read> = match name {
        None => Box::new(whole(file)),
        Some("gz") => Box::new(flate2::bufread::MultiGzDecoder::new(whole(file))),
        Some("xz") => {
            let stream = Stream::new_stream_decoder(XZ_MEMORY, CONCATENATED);
            Box::new(XzDecoder::new_stream(whole(file), stream.map_err(io::Error::from)?))
        }
        Some("bz2") => Box::new(bzip2::bufread::MultiBzDecoder::new(whole(file))),
        Some("zstd") => {
            let mut decoder = zstd::Decoder::with_buffer(whole(file))?;
            decoder.window_log_max(ZSTD_WINDOW_BITS)?;
            Box::new(decoder)
        }
        Some("zip") => Box::new(archive::Members::open(file)?),
        Some(other) => {
            return Err(Error::unsupported(format!(
                "it is compressed with {other}, which pagelab does not read; unpack it first"
            )));
        }
    };
    Ok((content, name))
}

pub fn name_of(head: &[u8]) -> Option<&'static str> {
    Some(match head {
        [0x1f, 0x8b, 8, 0..0x20, ..] => "gz",
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => "xz",
        // The second is a skippable frame, with which pzstd starts.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => "zstd",
        [b'B', b'Z', b'h', b'1'..=b'9', ..] => "bz2",
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => "zip",
        [0x04, 0x22, 0x4d, 0x18, ..] => "lz4",
        [0xff, 6, 0, 0, b's', b'N', b'a', b'P', ..] => "snappy",
        _ => return None,
    })
}

/// Decoders hand the system's errors on unchanged, and their own have no error number.
pub fn is_system_error(error: &io::Error) -> bool {
    error.raw_os_error().is_some()
}

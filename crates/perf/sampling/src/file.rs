//! Reads `perf.data`, as `perf record` writes it to a file or to a pipe.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;
use std::path::Path;

use linux_perf_data::linux_perf_event_reader::SamplingPolicy;
use linux_perf_data::{DsoKey, Feature, PerfFile, PerfFileReader, PerfFileRecord};

use crate::kernel;
use crate::names::Origin;
use crate::tally::{Profile, Tally};

const PIPE_HEADER_SIZE: u64 = 16;

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error(transparent)]
    Io(io::Error),
    #[error("it is cut short; copy it whole, or record again")]
    Truncated,
    #[error("`perf record` did not finish it; record again, and end perf with Ctrl-C")]
    Unfinished,
    #[error(
        "its samples are in other files; record without --threads, or read `perf script`'s output"
    )]
    Directory,
    #[error("it is damaged ({0}); record again, or read `perf script`'s output")]
    Damaged(String),
}

pub fn read_perf_data(path: &Path) -> Result<Profile, FileError> {
    let file = File::open(path).map_err(FileError::Io)?;
    let metadata = file.metadata().map_err(FileError::Io)?;
    let (tally, perf_file) = if word_at(&file, 8)? == PIPE_HEADER_SIZE {
        let mut stream = Stream { inner: BufReader::new(file), is_cut: false };
        let read = PerfFileReader::parse_pipe(&mut stream).map_err(damaged).and_then(add_up);
        if stream.is_cut { Err(FileError::Truncated) } else { read }?
    } else {
        require_whole(&file, metadata.len())?;
        add_up(PerfFileReader::parse_file(BufReader::new(file)).map_err(damaged)?)?
    };
    let is_ours = |recorded: Result<Option<&str>, _>, setting| {
        recorded.ok().flatten() == Some(&kernel::setting(setting))
    };
    let is_here = is_ours(perf_file.hostname(), "hostname");
    let build_ids = perf_file.build_ids().map_err(damaged)?;
    let same_kernel = match build_ids.get(&DsoKey::Kernel) {
        Some(recorded) => kernel::has_build_id(&recorded.build_id),
        None => is_here && is_ours(perf_file.os_release(), "osrelease"),
    };
    let origin = Origin {
        root: "/".into(),
        build_ids: (build_ids.into_values())
            .map(|it| (OsString::from_vec(it.path).into(), it.build_id))
            .collect(),
        here_until: metadata.modified().ok().filter(|_| is_here),
        same_kernel,
        kernel_anchor: Some(tally.kernel_anchor.clone().unwrap_or_default()),
    };
    let events = perf_file.event_attributes().iter().map(|it| it.name().unwrap_or("").to_owned());
    Ok(tally.finish(events.collect(), origin))
}

fn add_up<R: Read>(reader: PerfFileReader<R>) -> Result<(Tally, PerfFile), FileError> {
    let PerfFileReader { mut perf_file, mut record_iter } = reader;
    if perf_file.features().has_feature(Feature::DIR_FORMAT) {
        return Err(FileError::Directory);
    }
    let mut tally = Tally::default();
    while let Some(record) = record_iter.next_record(&mut perf_file).map_err(damaged)? {
        if let PerfFileRecord::EventRecord { attr_index, record } = record {
            let period = match perf_file.event_attributes()[attr_index].attr.sampling_policy {
                SamplingPolicy::Period(period) => period.get(),
                _ => 1,
            };
            tally.add(&record, attr_index, period).map_err(damaged)?;
        }
    }
    Ok((tally, perf_file))
}

/// The reader allocates whatever a section claims to need, so the claims are checked first.
fn require_whole(file: &File, length: u64) -> Result<(), FileError> {
    const DATA_SECTION: u64 = 40;
    const FEATURE_BITS: [u64; 4] = [72, 80, 88, 96];
    let end_of_section = |at: u64| {
        let end = word_at(file, at)?.checked_add(word_at(file, at + 8)?);
        end.filter(|&end| end <= length).ok_or(FileError::Truncated)
    };
    if word_at(file, DATA_SECTION + 8)? == 0 {
        return Err(FileError::Unfinished);
    }
    let mut entry = end_of_section(DATA_SECTION)?;
    for bits in FEATURE_BITS {
        for _ in 0..word_at(file, bits)?.count_ones() {
            end_of_section(entry)?;
            entry += 16;
        }
    }
    Ok(())
}

fn word_at(file: &File, offset: u64) -> Result<u64, FileError> {
    let mut bytes = [0; 8];
    match file.read_exact_at(&mut bytes, offset) {
        Ok(()) => Ok(u64::from_le_bytes(bytes)),
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Err(FileError::Truncated),
        Err(error) => Err(FileError::Io(error)),
    }
}

fn damaged(error: impl ToString) -> FileError {
    FileError::Damaged(error.to_string())
}

/// Notices a stream that ends inside a record, which the reader takes for a proper end.
struct Stream<R> {
    inner: R,
    is_cut: bool,
}

impl<R: Read> Read for Stream<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        const RECORD_TYPE_SIZE: usize = 4;
        let count = self.inner.read(buffer)?;
        self.is_cut |= count == 0 && !matches!(buffer.len(), 0 | RECORD_TYPE_SIZE);
        Ok(count)
    }
}

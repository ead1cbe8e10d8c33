//! The spill file. It has no name, so it goes with the pager however that ends.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Mutex;

use rangemap::RangeSet;

use crate::stop::{Context, Result, Stop, describe_size};

pub const SECTOR: u64 = 1024;
/// The most free extents to look at before taking the last, which is the rest of the file.
const MOST_TRIES: usize = 64;
const DISK_RESERVE: u64 = 256 << 20;

pub struct Spill {
    file: File,
    place: String,
    limit: u64,
    /// The disk's free space, not the user, set the limit.
    is_disk_limited: bool,
    free: Mutex<RangeSet<u32>>,
}

pub fn sectors(len: usize) -> u32 {
    len.div_ceil(SECTOR as usize) as u32
}

impl Spill {
    pub fn create(directory: &Path, wanted_limit: u64) -> Result<Self> {
        let place = directory.display().to_string();
        let file = tempfile::tempfile_in(directory).map_err(|error| {
            let cause = error.kind();
            Stop::Failed(format!("cannot spill to {place}: {cause}; choose another --spill-dir"))
        })?;
        let disk = rustix::fs::fstatvfs(&file).context("look at the spill file's disk")?;
        let available = disk.f_bavail * disk.f_frsize;
        // Others need the disk too.
        let room = available - (available / 16).min(DISK_RESERVE);
        let limit = wanted_limit.min(room).min(u64::from(u32::MAX) * SECTOR);
        let free = (limit >= SECTOR).then_some(0..(limit / SECTOR) as u32).into_iter().collect();
        Ok(Self {
            file,
            place,
            limit,
            is_disk_limited: room < wanted_limit,
            free: Mutex::new(free),
        })
    }

    /// Returns the first sector, or what keeps the bytes out, with its remedy.
    pub fn write(&self, bytes: &[u8]) -> std::result::Result<u32, String> {
        let place = &self.place;
        let disk_full = || format!("the disk of {place} is full (free some, or use --spill-dir)");
        let start =
            self.allocate(sectors(bytes.len())).ok_or_else(|| match self.is_disk_limited {
                true => disk_full(),
                false => format!(
                    "the spill file is full at {} (--spill-limit)",
                    describe_size(self.limit)
                ),
            })?;
        self.file.write_all_at(bytes, u64::from(start) * SECTOR).map(|()| start).map_err(|error| {
            self.release(start, bytes.len());
            match error.raw_os_error() {
                Some(libc::ENOSPC | libc::EDQUOT) => disk_full(),
                _ => format!("the spill file in {place} cannot grow: {error}"),
            }
        })
    }

    fn allocate(&self, count: u32) -> Option<u32> {
        let mut free = self.free.lock().unwrap();
        let likely = free.iter().take(MOST_TRIES).chain(free.last());
        let start = likely.chain(free.iter()).find(|it| it.len() >= count as usize)?.start;
        free.remove(start..start + count);
        Some(start)
    }

    pub fn read(&self, start: u32, bytes: &mut [u8]) -> Result {
        self.file.read_exact_at(bytes, u64::from(start) * SECTOR).context("read the spill file")
    }

    pub fn release(&self, start: u32, len: usize) {
        self.free.lock().unwrap().insert(start..start + sectors(len));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_file_takes_more_once_neighbours_are_released() {
        let spill = Spill::create(&std::env::temp_dir(), 8 * SECTOR).unwrap();
        let write = |byte: u8, len: usize| spill.write(&vec![byte; len]);
        let starts = [1, 2, 3, 4].map(|byte| write(byte, 1500).unwrap());
        assert!(write(5, 1).unwrap_err().contains("--spill-limit"));
        starts[1..3].iter().for_each(|start| spill.release(*start, 1500));
        let joined = write(6, 4096).unwrap();
        for (start, byte, len) in [(starts[0], 1, 1500), (joined, 6, 4096), (starts[3], 4, 1500)] {
            let mut bytes = vec![0; len];
            spill.read(start, &mut bytes).unwrap();
            assert_eq!(bytes, vec![byte; len]);
        }
    }
}

//! Results as CSV. They are written at the end, so that writing disturbs no measurement.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

pub fn save<const N: usize>(
    path: &Path,
    columns: [&str; N],
    rows: impl IntoIterator<Item = [u64; N]>,
) -> io::Result<()> {
    let mut text = columns.join(",") + "\n";
    for row in rows {
        text += &(row.map(|cell| cell.to_string()).join(",") + "\n");
    }
    std::fs::write(path, text)
}

/// Exact, and still small: instruction counts take few distinct values.
#[derive(Default)]
pub struct Histogram(BTreeMap<u64, u64>);

impl Histogram {
    pub fn add(&mut self, cycles: u64) {
        *self.0.entry(cycles).or_default() += 1;
    }

    pub fn save(self, path: &Path) -> io::Result<()> {
        save(path, ["cycles", "count"], self.0.into_iter().map(<[u64; 2]>::from))
    }
}

//! A banded sparse matrix times a vector: a computation whose memory is regular, but not zero.

use std::io;

use serde_json::{Value, json};

use crate::parse_size;

const ENTRIES_IN_A_ROW: usize = 16;
const DIAGONAL_SPACING: usize = 37;
const ROW_BYTES: usize = ENTRIES_IN_A_ROW * size_of::<Entry>() + size_of::<u64>();

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, value_parser = parse_size)]
    size: u64,
}

struct Entry {
    column: usize,
    value: u64,
}

pub fn run(options: &Options) -> io::Result<Value> {
    let rows = options.size as usize / ROW_BYTES;
    let mut matrix = Vec::new();
    matrix.try_reserve_exact(rows * ENTRIES_IN_A_ROW).map_err(io::Error::other)?;
    for row in 0..rows {
        matrix.extend((0..ENTRIES_IN_A_ROW).map(|diagonal| Entry {
            column: (row + diagonal * DIAGONAL_SPACING).min(rows - 1),
            value: (row * diagonal % 251) as u64,
        }));
    }
    let vector: Vec<u64> = (0..rows as u64).collect();
    let checksum =
        matrix.iter().fold(0u64, |sum, entry| sum.wrapping_add(entry.value * vector[entry.column]));
    Ok(json!({"rows": rows, "checksum": format!("{checksum:016x}")}))
}

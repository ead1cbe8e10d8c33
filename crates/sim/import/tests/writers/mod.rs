//! Writes steps in each format, for the tests and for the `export` example.

use std::io::{self, Write};

use pagelab_import::Format;
use pagelab_trace::AccessKind::{self, Fetch, Load, Store};

/// An instruction and its accesses. To suit ChampSim there are at most four loads and two stores.
#[derive(Clone, Debug, Default)]
pub struct Step {
    pub address: u64,
    pub loads: Vec<u64>,
    pub stores: Vec<u64>,
    /// Of the instruction and of each access, where the format has sizes.
    pub size: u16,
}

impl Step {
    pub fn accesses(&self) -> impl Iterator<Item = (AccessKind, u64)> {
        let loads = self.loads.iter().map(|address| (Load, *address));
        let stores = self.stores.iter().map(|address| (Store, *address));
        [(Fetch, self.address)].into_iter().chain(loads).chain(stores)
    }
}

pub fn drmemtrace_record(out: &mut impl Write, kind: u16, size: u16, value: u64) -> io::Result<()> {
    out.write_all(&kind.to_le_bytes())?;
    out.write_all(&size.to_le_bytes())?;
    out.write_all(&value.to_le_bytes())
}

pub fn begin(out: &mut impl Write, format: Format) -> io::Result<()> {
    match format {
        Format::Drmemtrace => {
            drmemtrace_record(out, 25, 0, 7)?;
            switch_thread(out, format, 1, 1)
        }
        Format::Lackey => writeln!(out, "==1== Lackey"),
        _ => Ok(()),
    }
}

/// Only drmemtrace has threads.
pub fn switch_thread(out: &mut impl Write, format: Format, pid: u64, tid: u64) -> io::Result<()> {
    if format == Format::Drmemtrace {
        drmemtrace_record(out, 22, 4, tid)?;
        drmemtrace_record(out, 24, 4, pid)?;
    }
    Ok(())
}

pub fn end(out: &mut impl Write, format: Format) -> io::Result<()> {
    match format {
        Format::Drmemtrace => drmemtrace_record(out, 26, 0, 0),
        Format::Pinatrace => writeln!(out, "#eof"),
        _ => Ok(()),
    }
}

pub fn step(out: &mut impl Write, format: Format, step: &Step) -> io::Result<()> {
    let (instruction, size) = (step.address, step.size);
    let mut accesses = step.accesses();
    match format {
        Format::Champsim => out.write_all(&champsim_record(step, 16, 32)[..64]),
        Format::ChampsimCloudsuite => out.write_all(&champsim_record(step, 24, 56)),
        Format::Drmemtrace => accesses.try_for_each(|(kind, address)| {
            drmemtrace_record(out, [0, 1, 10][kind as usize], size, address)
        }),
        Format::Lackey => accesses.try_for_each(|(kind, address)| {
            writeln!(out, "{} {address:08x},{size}", [" L", " S", "I "][kind as usize])
        }),
        Format::Pinatrace => accesses.skip(1).try_for_each(|(kind, address)| {
            writeln!(out, "{instruction:#x}: {} {address:#x}", ["R", "W"][kind as usize])
        }),
        Format::Dinero => accesses.try_for_each(|(kind, address)| {
            writeln!(out, "{} {address:x} {size:x}", ["r", "w", "i"][kind as usize])
        }),
    }
}

fn champsim_record(step: &Step, stores_at: usize, loads_at: usize) -> [u8; 96] {
    assert!(step.loads.len() <= 4 && step.stores.len() <= 2, "too many operands for ChampSim");
    let mut record = [0; 96];
    for (at, words) in
        [(0, &[step.address][..]), (stores_at, &step.stores), (loads_at, &step.loads)]
    {
        for (slot, word) in record[at..].chunks_mut(8).zip(words) {
            slot.copy_from_slice(&word.to_le_bytes());
        }
    }
    record
}

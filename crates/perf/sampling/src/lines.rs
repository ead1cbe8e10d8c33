//! The source lines at addresses of an ELF file.
//!
//! binutils' `addr2line` would do, but some versions name the wrong file for DWARF 5.

use std::borrow::Cow;
use std::path::Path;

use addr2line::Context;
use addr2line::gimli::{DwarfSections, EndianSlice, LittleEndian, SectionId};
use object::{Object, ObjectSection};
use serde::Serialize;

use crate::elf::{Elf, demangle, open_regular};

#[derive(Debug, Default, Serialize)]
pub struct SourceLine {
    function: Option<String>,
    file: Option<String>,
    line: Option<u32>,
}

type Lines<'a> = Context<EndianSlice<'a, LittleEndian>>;

/// For each address, as linked, one line or more: the calls inlined there come first.
pub fn source_lines(path: &Path, addresses: &[u64]) -> Vec<Vec<SourceLine>> {
    let elf = Elf::open(path).unwrap_or_default();
    let sections = debug_sections(path).or_else(|| debug_sections(&elf.debug_file()));
    let lines = sections.as_ref().and_then(|sections| {
        Context::from_dwarf(sections.borrow(|data| EndianSlice::new(data, LittleEndian))).ok()
    });
    let look_up = |&address: &u64| {
        let mut found = lines.as_ref().and_then(|it| calls_at(it, address)).unwrap_or_default();
        let mut outermost = found.pop().unwrap_or_default();
        // The symbol is the name that users know: `malloc`, not `__GI___libc_malloc`.
        outermost.function = elf.function_linked_at(address).or(outermost.function);
        found.push(outermost);
        found
    };
    addresses.iter().map(look_up).collect()
}

fn debug_sections(path: &Path) -> Option<DwarfSections<Vec<u8>>> {
    let cache = open_regular(path)?;
    let file = object::File::parse(&cache).ok()?;
    file.section_by_name(SectionId::DebugLine.name())?;
    DwarfSections::load(|id| match file.section_by_name(id.name()) {
        Some(section) => section.uncompressed_data().map(Cow::into_owned),
        None => Ok(Vec::new()),
    })
    .ok()
}

fn calls_at(lines: &Lines, address: u64) -> Option<Vec<SourceLine>> {
    let mut frames = lines.find_frames(address).skip_all_loads().ok()?;
    let mut calls = Vec::new();
    while let Some(frame) = frames.next().ok()? {
        let place = frame.location.and_then(|it| Some((it.file?.to_owned(), it.line?)));
        let (file, line) = place.unzip();
        let function = frame.function.and_then(|it| Some(demangle(&it.raw_name().ok()?)));
        calls.push(SourceLine { function, file, line });
    }
    Some(calls)
}

//! A process's mappings, seen from outside.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use pagelab_mappings::{Kind, Object, parse};
use pagelab_sampling::Function;
use pyo3::prelude::*;

/// `Mapping` in `_native.pyi`.
#[pyclass(frozen, get_all)]
pub struct Mapping {
    start: u64,
    end: u64,
    permissions: String,
    offset: u64,
    object: Option<Object>,
    name: OsString,
    kind: &'static str,
    resident: u64,
    proportional: u64,
    anonymous: u64,
    huge: u64,
    hugetlb: u64,
    flags: String,
}

#[pyfunction]
pub fn mapped_functions(
    python: Python,
    path: PathBuf,
    offset: u64,
    start: u64,
    end: u64,
) -> Vec<Function> {
    python
        .detach(|| pagelab_sampling::mapped_functions(&path, offset, start..end))
        .unwrap_or_default()
}

#[pyfunction]
pub fn parse_mappings(text: &[u8], executable: u64) -> Vec<Mapping> {
    let convert = |it: pagelab_mappings::Mapping| Mapping {
        start: it.span.start,
        end: it.span.end,
        permissions: String::from_utf8_lossy(&it.permissions).into(),
        offset: it.offset,
        object: it.has_object().then_some(it.object),
        name: OsString::from_vec(it.name.into()),
        kind: Kind::NAMES[it.kind as usize],
        resident: it.resident,
        proportional: it.proportional,
        anonymous: it.anonymous,
        huge: it.huge,
        hugetlb: it.hugetlb,
        flags: String::from_utf8_lossy(it.flags).into(),
    };
    parse(text, executable).into_iter().map(convert).collect()
}

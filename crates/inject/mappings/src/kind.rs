//! What a mapping holds, as far as its name and its neighbours tell.

use alloc::vec::Vec;

use crate::{Mapping, Object};

/// The most that a thread library leaves closed below a stack.
const LARGEST_GUARD: u64 = 64 << 10;
/// The kernel joins a library's zero-filled data with any anonymous mapping above it, so only
/// so much is taken for static data there.
const LARGEST_LIBRARY_BSS: u64 = 1 << 20;
const SHARED_NAMES: [&[u8]; 6] =
    [b"/dev/zero", b"/SYSV", b"/memfd:", b"/dev/shm/", b"/anon_hugepage", b"[anon_shmem"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Heap,
    Static,
    Shared,
    File,
    Code,
    Stack,
}

impl Kind {
    /// What pagelab calls each kind, in their order.
    pub const NAMES: [&str; 6] = ["heap", "static", "shared", "file", "code", "stack"];
}

pub(crate) fn classify(mappings: &mut [Mapping], executable: u64) {
    let code = mappings.iter().filter(|it| it.is_executable() && !it.is_shared());
    let mut modules: Vec<Object> = code.filter(|it| it.has_object()).map(|it| it.object).collect();
    modules.sort_unstable();
    let mut below = Mapping::default();
    for mapping in mappings {
        let is_module = modules.binary_search(&mapping.object).is_ok();
        let neighbour = (below.span.end == mapping.span.start).then_some(&below);
        mapping.kind = kind_of(mapping, is_module, neighbour, executable);
        below = *mapping;
    }
}

fn kind_of(mapping: &Mapping, is_module: bool, below: Option<&Mapping>, executable: u64) -> Kind {
    let is_bss = |data: &Mapping| {
        let may_be = data.object.1 == executable || mapping.span.len() <= LARGEST_LIBRARY_BSS;
        data.kind == Kind::Static && data.is_writable() && data.has_object() && may_be
    };
    let is_guard = |guard: &Mapping| {
        guard.permissions == *b"---p" && !guard.has_object() && guard.span.len() <= LARGEST_GUARD
    };
    match mapping.name {
        name if mapping.is_shared() && SHARED_NAMES.iter().any(|it| name.starts_with(it)) => {
            Kind::Shared
        }
        b"[stack]" => Kind::Stack,
        b"[heap]" => Kind::Heap,
        _ if mapping.is_executable() && !mapping.is_shared() => Kind::Code,
        _ if is_module && !mapping.is_shared() => Kind::Static,
        _ if mapping.has_object() => Kind::File,
        _ if below.is_some_and(is_bss) => Kind::Static,
        _ if below.is_some_and(is_guard) && mapping.is_writable() => Kind::Stack,
        _ => Kind::Heap,
    }
}

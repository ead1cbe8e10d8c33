//! Asks the kernel which memory is resident, and which of it is on huge pages.

use pagelab_mappings::{Mapping, parse};
use pagelab_pool::Span;

use crate::file::{File, status};

/// Bytes of memory, and the part of them on huge pages.
#[derive(Clone, Copy, Default)]
pub struct Residency {
    pub resident: u64,
    pub huge: u64,
}

impl Residency {
    pub fn add(&mut self, other: Self) {
        self.resident += other.resident;
        self.huge += other.huge;
    }

    /// The share of this, spread over `span`, that falls in `part`.
    pub fn within(self, span: Span, part: Span) -> Self {
        let share = |bytes| {
            (u128::from(bytes) * u128::from(span.clip(part).len()) / u128::from(span.len())) as u64
        };
        Self { resident: share(self.resident), huge: share(self.huge) }
    }
}

/// Resident memory in one mapping.
#[derive(Clone, Copy)]
pub struct Piece {
    pub span: Span,
    pub found: Residency,
    /// Private memory, and not the pages of a file or of shared memory.
    pub is_anonymous: bool,
}

/// Calls `then` with the mappings, in order, and with what visits their resident pieces and
/// returns the name of the method that worked.
pub fn survey<R>(then: impl FnOnce(&[Mapping], Walk) -> Option<R>) -> Option<R> {
    let text = File::open(c"/proc/thread-self/maps", libc::O_RDONLY)?.read_to_end()?;
    let executable = status(c"/proc/thread-self/exe").map_or(0, |it| it.st_ino);
    let mappings = parse(&text, executable);
    then(&mappings, Walk { mappings: &mappings, executable })
}

pub struct Walk<'a> {
    mappings: &'a [Mapping<'a>],
    executable: u64,
}

impl Walk<'_> {
    pub fn visit(self, mut visit: impl FnMut(&Mapping, Piece)) -> Option<&'static str> {
        let scanned = scan_pagemap(&mut |span, is_huge, is_anonymous| {
            let first = self.mappings.partition_point(|it| it.span.end <= span.start);
            for mapping in self.mappings[first..].iter().take_while(|it| it.span.overlaps(span)) {
                let span = span.clip(mapping.span);
                let found = Residency { resident: span.len(), huge: span.len() * is_huge as u64 };
                visit(mapping, Piece { span, found, is_anonymous });
            }
        });
        let by_smaps = || read_smaps(self.executable, &mut visit).map(|()| "smaps");
        scanned.map(|()| "PAGEMAP_SCAN").or_else(by_smaps)
    }
}

/// `struct pm_scan_arg`, since Linux 6.7.
#[repr(C)]
#[derive(Default)]
struct ScanRequest {
    size: u64,
    flags: u64,
    start: u64,
    end: u64,
    walk_end: u64,
    regions: u64,
    region_capacity: u64,
    max_pages: u64,
    inverted: u64,
    required: u64,
    any_of: u64,
    returned: u64,
}

fn scan_pagemap(visit: &mut impl FnMut(Span, bool, bool)) -> Option<()> {
    const PAGEMAP_SCAN: u64 = 0xc060_6610;
    const FILE: u64 = 1 << 2;
    const PRESENT: u64 = 1 << 3;
    const ZERO_PAGE: u64 = 1 << 5;
    const HUGE: u64 = 1 << 6;

    let pagemap = File::open(c"/proc/thread-self/pagemap", libc::O_RDONLY)?;
    // The caller may be on a small signal stack.
    let mut regions = alloc::vec![[0u64; 3]; 160];
    let mut request = ScanRequest {
        size: size_of::<ScanRequest>() as u64,
        end: 0x7fff_ffff_f000,
        region_capacity: regions.len() as u64,
        inverted: ZERO_PAGE,
        required: PRESENT | ZERO_PAGE,
        returned: HUGE | FILE,
        ..ScanRequest::default()
    };
    while request.start < request.end {
        request.regions = regions.as_mut_ptr() as u64;
        // SAFETY: the request has the kernel's layout and points at that many regions.
        let count = unsafe { pagemap.ioctl(PAGEMAP_SCAN, &mut request) }.ok()?;
        for &[start, end, categories] in &regions[..count as usize] {
            visit(Span::new(start, end), categories & HUGE != 0, categories & FILE == 0);
        }
        request.start = request.walk_end;
    }
    Some(())
}

fn read_smaps(executable: u64, visit: &mut impl FnMut(&Mapping, Piece)) -> Option<()> {
    let text = File::open(c"/proc/thread-self/smaps", libc::O_RDONLY)?.read_to_end()?;
    for it in parse(&text, executable) {
        // A mapping of a file has no anonymous huge pages.
        let [own, common] = if it.has_object() { [0, it.huge] } else { [it.huge, 0] };
        let parts = [(it.anonymous, own, true), (it.resident - it.anonymous, common, false)];
        for (resident, huge, is_anonymous) in parts.into_iter().filter(|part| part.0 > 0) {
            visit(&it, Piece { span: it.span, found: Residency { resident, huge }, is_anonymous });
        }
    }
    Some(())
}

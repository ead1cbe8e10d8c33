//! Asks the kernel which anonymous memory is resident, and which of it is on huge pages.

use pagelab_pool::Span;

use crate::file::File;

/// Bytes of anonymous memory, and the part of them on huge pages.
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

/// Visits the address space in order, and returns the name of the method that worked.
pub fn survey(mut visit: impl FnMut(Span, Residency)) -> Option<&'static str> {
    let scanned = scan_pagemap(&mut visit).map(|()| "PAGEMAP_SCAN");
    scanned.or_else(|| read_smaps(&mut visit).map(|()| "smaps"))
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

fn scan_pagemap(visit: &mut impl FnMut(Span, Residency)) -> Option<()> {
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
        inverted: FILE | ZERO_PAGE,
        required: PRESENT | FILE | ZERO_PAGE,
        returned: HUGE,
        ..ScanRequest::default()
    };
    while request.start < request.end {
        request.regions = regions.as_mut_ptr() as u64;
        // SAFETY: the request has the kernel's layout and points at that many regions.
        let count = unsafe { pagemap.ioctl(PAGEMAP_SCAN, &mut request) }.ok()?;
        for &[start, end, categories] in &regions[..count as usize] {
            let huge = if categories & HUGE != 0 { end - start } else { 0 };
            visit(Span::new(start, end), Residency { resident: end - start, huge });
        }
        request.start = request.walk_end;
    }
    Some(())
}

fn read_smaps(visit: &mut impl FnMut(Span, Residency)) -> Option<()> {
    let text = File::open(c"/proc/thread-self/smaps", libc::O_RDONLY)?.read_to_end()?;
    let (mut span, mut found) = (Span::default(), Residency::default());
    for line in text.split(|byte| *byte == b'\n') {
        // A file name need not be UTF-8, but the first two fields are.
        let mut fields =
            line.split(|byte| *byte == b' ').filter(|field| !field.is_empty()).map(str::from_utf8);
        let (Some(Ok(key)), Some(Ok(value))) = (fields.next(), fields.next()) else { continue };
        let bytes = value.parse::<u64>().unwrap_or(0) << 10;
        match key {
            "Anonymous:" => found.resident += bytes,
            "AnonHugePages:" => found.huge += bytes,
            "Private_Hugetlb:" | "Shared_Hugetlb:" => {
                found.add(Residency { resident: bytes, huge: bytes })
            }
            "VmFlags:" => visit(span, core::mem::take(&mut found)),
            _ => span = parse_span(key).unwrap_or(span),
        }
    }
    Some(())
}

/// The first field of a line of `maps`.
pub fn parse_span(text: &str) -> Option<Span> {
    let (start, end) = text.split_once('-')?;
    let [start, end] = [start, end].map(|hex| u64::from_str_radix(hex, 16).ok());
    Some(Span::new(start?, end?))
}

//! Adds up the kernel's records, which must come in the order of their times.

use std::collections::{BTreeMap, HashMap};
use std::io;

use linux_perf_data::linux_perf_event_reader::{
    CpuMode, EventRecord, RawEventRecord, RecordType, SampleFormat,
};
use perf_event::data::Sample;
use perf_event::data::endian::Little;
use perf_event::data::parse::{ParseConfig, Parser};
use perf_event_open_sys::bindings::perf_event_attr;
use serde::Serialize;

use crate::names::{Names, Origin};
use crate::spaces::{Site, Spaces};

const REGION: u64 = 2 << 20;
const KERNEL_HALF: u64 = 1 << 63;

/// The samples of one event whose data sources say the same of the TLB.
#[derive(Serialize)]
pub struct Group {
    event: String,
    /// The `mem_dtlb` bits; 0 without a data source.
    tlb: u8,
    samples: u64,
    /// Function, module, and the sum of the samples' periods.
    functions: Vec<(String, String, u64)>,
    /// The same sum for user-mode samples that have a data address.
    regions: Vec<(u64, u64)>,
}

#[derive(Serialize)]
pub struct Profile {
    groups: Vec<Group>,
    events: Vec<String>,
    lost: u64,
    throttled: bool,
    /// Modules whose functions have no names, each with the reason.
    unnamed: BTreeMap<String, &'static str>,
}

#[derive(Default)]
struct Sums {
    samples: u64,
    sites: HashMap<Site, u64>,
    regions: HashMap<u64, u64>,
}

#[derive(Default)]
pub struct Tally {
    pub spaces: Spaces,
    /// A symbol of the sampled kernel and its address, which changes with each boot.
    pub kernel_anchor: Option<(String, u64)>,
    /// A buffer was found full.
    pub overflowed: bool,
    sums: BTreeMap<(usize, u8), Sums>,
    lost_records: u64,
    lost_samples: u64,
    throttled: bool,
}

impl Tally {
    /// `period` stands for a sample that does not state its own.
    pub fn add(&mut self, record: &RawEventRecord, event: usize, period: u64) -> io::Result<()> {
        match record.record_type {
            RecordType::SAMPLE => return self.add_sample(record, event, period),
            RecordType::LOST_SAMPLES => {
                let count = record.data.as_slice().first_chunk().copied().unwrap_or_default();
                self.lost_samples = self.lost_samples.saturating_add(u64::from_le_bytes(count));
            }
            _ => {}
        }
        match record.parse()? {
            EventRecord::Mmap(it) if it.cpu_mode == CpuMode::Kernel => {
                if let Some(symbol) = it.path.as_slice().strip_prefix(b"[kernel.kallsyms]") {
                    self.kernel_anchor =
                        Some((String::from_utf8_lossy(symbol).into(), it.page_offset));
                }
            }
            EventRecord::Mmap(it) if it.is_executable => {
                let path = it.path.as_slice();
                self.spaces.map(it.pid as u32, it.address, it.length, it.page_offset, &path);
            }
            EventRecord::Mmap2(it) if it.protection & libc::PROT_EXEC as u32 != 0 => {
                let path = it.path.as_slice();
                self.spaces.map(it.pid as u32, it.address, it.length, it.page_offset, &path);
            }
            EventRecord::Fork(it) => self.spaces.fork(it.ppid as u32, it.pid as u32),
            EventRecord::Comm(it) if it.is_execve => self.spaces.exec(it.pid as u32),
            EventRecord::Lost(it) => self.lost_records = self.lost_records.saturating_add(it.count),
            EventRecord::Throttle(_) => self.throttled = true,
            _ => {}
        }
        Ok(())
    }

    fn add_sample(&mut self, record: &RawEventRecord, event: usize, period: u64) -> io::Result<()> {
        let bytes = record.data.as_slice();
        let sample: Sample =
            Parser::new(&bytes[..], sample_layout(record)).parse().map_err(io::Error::other)?;
        let weight = sample.period().unwrap_or(period);
        let tlb = sample.data_src().map_or(0, |source| source.mem_dtlb().bits() as u8);
        let ip = sample.ip().unwrap_or(0);
        // A skidding sample's mode can differ from its instruction's.
        let site = match CpuMode::from_misc(record.misc) {
            CpuMode::GuestKernel | CpuMode::GuestUser | CpuMode::Hypervisor => None,
            _ if ip >= KERNEL_HALF => Some(Site::Kernel { address: ip }),
            _ => Some(sample.pid().map_or(Site::Unknown, |pid| self.spaces.site(pid, ip))),
        };
        let sums = self.sums.entry((event, tlb)).or_default();
        sums.samples += 1;
        add_to(sums.sites.entry(site.unwrap_or(Site::Unknown)).or_default(), weight);
        if !matches!(site, None | Some(Site::Kernel { .. }))
            && let Some(address @ 1..KERNEL_HALF) = sample.addr()
        {
            add_to(sums.regions.entry(address / REGION * REGION).or_default(), weight);
        }
        Ok(())
    }

    pub fn finish(self, events: Vec<String>, origin: Origin) -> Profile {
        let mut names = Names::new(&self.spaces.files, origin);
        let groups = self.sums.into_iter().map(|((event, tlb), sums)| {
            let mut functions = HashMap::new();
            for (site, weight) in sums.sites {
                add_to(functions.entry(names.of(site)).or_default(), weight);
            }
            Group {
                event: events[event].clone(),
                tlb,
                samples: sums.samples,
                functions: functions.into_iter().map(|(it, sum)| (it.0, it.1, sum)).collect(),
                regions: sums.regions.into_iter().collect(),
            }
        });
        Profile {
            groups: groups.collect(),
            events,
            // Recent versions of perf report the same loss in both ways.
            lost: self.lost_records.max(self.lost_samples).max(self.overflowed.into()),
            throttled: self.throttled,
            unnamed: names.unnamed,
        }
    }
}

fn add_to(sum: &mut u64, weight: u64) {
    *sum = sum.saturating_add(weight);
}

/// The file reader's own parser drops the data source, so samples go through another.
fn sample_layout(record: &RawEventRecord) -> ParseConfig<Little> {
    let info = &record.parse_info;
    let mut format = info.sample_format;
    // That parser knows only the older of the two weights, which have one size and place.
    if format.contains(SampleFormat::WEIGHT_STRUCT) {
        format = (format - SampleFormat::WEIGHT_STRUCT) | SampleFormat::WEIGHT;
    }
    let mut attributes = perf_event_attr::default();
    attributes.sample_type = format.bits();
    attributes.read_format = info.read_format.bits();
    attributes.branch_sample_type = info.branch_sample_format.bits();
    attributes.sample_regs_user = info.sample_regs_user;
    attributes.sample_regs_intr = info.sample_regs_intr;
    attributes.into()
}

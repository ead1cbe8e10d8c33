//! One process's evidence, and the JSON line that carries it to `pagelab/measure/evidence.py`.

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt::{Result, Write};

use pagelab_pool::{Engine, PAGE};

use crate::kernel::{Kernel, nanoseconds, process_id};
use crate::survey::Residency;

#[derive(Clone, Copy, Debug)]
pub enum Stage {
    Started,
    Running,
    Ended,
}

#[derive(Clone, Copy, Default)]
struct WindowEvidence {
    peak_resident: u64,
    /// Summed over the looks, each weighted by the time that led up to it, so that every phase of
    /// the program counts by its length. Only the ratio has a meaning.
    total: Residency,
}

#[derive(Default)]
pub struct Evidence {
    /// With the process ID, this tells the images that one process execs apart.
    pub born_ns: u64,
    pub forked: bool,
    pub method: Option<&'static str>,
    pub forks: u64,
    pub looking_cpu_ns: u64,
    /// The part of that time in which the process did nothing else.
    pub stalled_ns: u64,
    last_look_ns: u64,
    /// The most anonymous memory at any look.
    pub anonymous_bytes: u64,
    /// The part of it that was in the pools.
    pooled_bytes: u64,
    /// The most pool memory on huge pages outside the windows.
    stray_huge_bytes: u64,
    windows: Vec<WindowEvidence>,
}

impl Evidence {
    pub fn new(windows: usize, forked: bool) -> Self {
        let windows = alloc::vec![WindowEvidence::default(); windows];
        Self { born_ns: nanoseconds(libc::CLOCK_MONOTONIC), forked, windows, ..Self::default() }
    }

    pub fn add_look(
        &mut self,
        method: &'static str,
        anonymous: u64,
        pooled: Residency,
        windows: &[Residency],
    ) {
        self.method = Some(method);
        let now = nanoseconds(libc::CLOCK_MONOTONIC);
        let since = core::mem::replace(&mut self.last_look_ns, now).max(self.born_ns);
        let weigh = |bytes: u64| bytes / PAGE * (1 + (now - since) / 1_000_000);
        if anonymous > self.anonymous_bytes {
            (self.anonymous_bytes, self.pooled_bytes) = (anonymous, pooled.resident);
        }
        let mut stray = pooled.huge;
        for (window, seen) in self.windows.iter_mut().zip(windows) {
            window.peak_resident = window.peak_resident.max(seen.resident);
            window.total.add(Residency { resident: weigh(seen.resident), huge: weigh(seen.huge) });
            stray = stray.saturating_sub(seen.huge);
        }
        self.stray_huge_bytes = self.stray_huge_bytes.max(stray);
    }
}

pub fn line(evidence: &Evidence, stage: Stage, engine: Option<&Engine<Kernel>>) -> String {
    let mut line = String::with_capacity(4096);
    write_line(&mut line, evidence, stage, engine).expect("a string accepts every write");
    line
}

pub fn exec_line(stage: &str) -> String {
    alloc::format!("{{\"stage\":\"{stage}\",\"pid\":{}}}\n", process_id())
}

fn write_line(
    out: &mut String,
    evidence: &Evidence,
    stage: Stage,
    engine: Option<&Engine<Kernel>>,
) -> Result {
    write!(
        out,
        r#"{{"stage":"{stage:?}","method":"{}","forked":{}"#,
        evidence.method.unwrap_or(""),
        evidence.forked
    )?;
    for (name, value) in [
        ("pid", process_id()),
        ("born_ns", evidence.born_ns),
        ("forks", evidence.forks),
        ("stalled_ns", evidence.stalled_ns),
        ("looking_cpu_ns", evidence.looking_cpu_ns),
        ("anonymous_bytes", evidence.anonymous_bytes),
        ("pooled_bytes", evidence.pooled_bytes),
        ("stray_huge_bytes", evidence.stray_huge_bytes),
    ] {
        write!(out, r#","{name}":{value}"#)?;
    }
    let touched =
        evidence.windows.iter().enumerate().filter(|(_, window)| window.total.resident > 0);
    let rows = touched.map(|(index, seen)| {
        [index as u64, seen.peak_resident, seen.total.resident, seen.total.huge]
    });
    write_table(out, "windows", rows)?;
    let pools = engine.iter().flat_map(|engine| engine.incidents()).map(|incidents| {
        [
            incidents.overflow_bytes,
            incidents.hugetlb_shortages,
            incidents.unenforced_protections,
            incidents.refused_calls,
            incidents.left_accessible,
            incidents.copied_bytes,
        ]
    });
    write_table(out, "incidents", pools)?;
    let placement = engine.iter().flat_map(|engine| engine.placement());
    write_table(out, "placement", placement.map(|span| [span.start, span.end]))?;
    out.write_str("}\n")
}

fn write_table<const N: usize>(
    out: &mut String,
    name: &str,
    rows: impl Iterator<Item = [u64; N]>,
) -> Result {
    write!(out, r#","{name}":"#)?;
    // An array of integers reads the same in Rust's debug notation and in JSON.
    write!(out, "{:?}", rows.collect::<Vec<_>>())
}

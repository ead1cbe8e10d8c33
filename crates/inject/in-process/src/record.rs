//! The JSON lines that carry a process's evidence to `pagelab/run/evidence.py`.

use alloc::string::String;
use core::fmt::{Result, Write};

use pagelab_inject_protocol::log::{MemoryRow, PoolRow, WindowRow};
use pagelab_pool::Engine;

use crate::evidence::Evidence;
use crate::kernel::{Kernel, is_thp_disabled, limit, nanoseconds, process_id};
use crate::obstacles::Obstacles;
use crate::survey::Residency;

#[derive(Clone, Copy, Debug)]
pub enum Stage {
    Started,
    Running,
    Ended,
    /// It is installing a seccomp filter.
    Sandboxed,
    /// pagelab stopped the process, rather than refuse a call that works natively.
    Stopped,
}

pub fn line(evidence: &Evidence, stage: Stage, engine: Option<&Engine<Kernel>>) -> String {
    let mut line = String::with_capacity(4096);
    write_line(&mut line, evidence, stage, engine).expect("a string accepts every write");
    line
}

pub fn exec_line(stage: &str) -> String {
    alloc::format!("{{\"stage\":\"{stage}\",\"pid\":{}}}\n", process_id())
}

pub fn refusal_line(cause: &str) -> String {
    alloc::format!("{{\"stage\":\"Refused\",\"pid\":{},\"cause\":\"{cause}\"}}\n", process_id())
}

/// For a program that the layout is not for. Its path goes as an array, which needs no escapes.
pub fn bystander_line(path: &[u8]) -> String {
    alloc::format!("{{\"stage\":\"Bystander\",\"pid\":{},\"path\":{path:?}}}\n", process_id())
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
        ("written_ns", nanoseconds(libc::CLOCK_MONOTONIC)),
        ("forks", evidence.forks),
        ("inherited_hugetlb", evidence.inherited_hugetlb.into()),
        ("peak_before_fork", evidence.peak_before_fork),
        ("resident_before_fork", evidence.before_fork.resident),
        ("huge_before_fork", evidence.before_fork.huge),
        ("thp_disabled", is_thp_disabled().into()),
        ("address_space_limit", limit(libc::RLIMIT_AS)),
        ("data_limit", limit(libc::RLIMIT_DATA)),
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
        let Obstacles { file, divided } = seen.obstacles;
        let Residency { resident, huge } = seen.total;
        let (index, peak, forked) = (index as u64, seen.peak_resident, seen.forked);
        WindowRow { index, peak, resident, huge, file, divided, forked }
    });
    write_table(out, "windows", rows.map(|row| row.values()))?;
    let accounts = engine.iter().flat_map(|engine| engine.accounts());
    let pools = accounts.map(|(range, extent, incidents)| PoolRow {
        start: range.start,
        end: range.end,
        extent,
        overflow: incidents.overflow_bytes,
        shortages: incidents.hugetlb_shortages,
        left_hugetlb: incidents.left_hugetlb,
        refused: incidents.refused_calls,
        accessible: incidents.left_accessible,
        copied: incidents.copied_bytes,
        denials: incidents.denials,
        lock_denials: incidents.lock_denials,
        copied_at_fork: incidents.copied_at_fork,
        sparse: incidents.declined.sparse,
        unsupported: incidents.declined.unsupported,
        contended: incidents.declined.contended,
        unrecorded: incidents.declined.unrecorded,
        unreadable: incidents.declined.unreadable,
        starved: incidents.declined.starved,
    });
    write_table(out, "pools", pools.map(|row| row.values()))?;
    write_table(out, "touched", evidence.touched.iter().map(|span| [span.start, span.end]))?;
    let memory = evidence.account.entries().iter().map(|entry| {
        let ((device, inode), Residency { resident, huge }) =
            (entry.object.unwrap_or_default(), entry.found);
        let (kind, is_common) = (entry.kind as u64, entry.object.is_some().into());
        MemoryRow { kind, is_common, device, inode, resident, huge }
    });
    write_table(out, "memory", memory.map(|row| row.values()))?;
    let frames = engine.iter().flat_map(|engine| engine.logged_frames());
    let frames = frames.map(|&(pool, span, offset)| [pool as u64, span.start, span.end, offset]);
    write_table(out, "frames", frames)?;
    let placement = engine.iter().flat_map(|engine| engine.placement());
    write_table(out, "placement", placement.map(|span| [span.start, span.end]))?;
    out.write_str("}\n")
}

fn write_table<const N: usize>(
    out: &mut String,
    name: &str,
    rows: impl Iterator<Item = [u64; N]>,
) -> Result {
    write!(out, r#","{name}":["#)?;
    for (index, row) in rows.enumerate() {
        // An array of integers reads the same in Rust's debug notation and in JSON.
        write!(out, "{}{row:?}", if index == 0 { "" } else { "," })?;
    }
    out.write_char(']')
}

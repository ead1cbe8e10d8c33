//! Allocation while memory is full. The victims are `MADV_FREE` pages, which need no swap device.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use serde_json::{Value, json};

use super::counters::{figure, memory};
use super::region::{PAGE, Region, checked};
use super::table;
use crate::clock::thread_time;

const ROWS: usize = 32;
/// Few enough that they fit between the watermark that wakes kswapd and the one that stalls us.
const PAGES_BETWEEN_PAUSES: usize = 64;
const PAUSE: Duration = Duration::from_millis(1);
const COLUMNS: [&str; 7] = [
    "pages",
    "cycles",
    "kswapd_cycles",
    "pgscan_kswapd",
    "pgsteal_kswapd",
    "pgscan_direct",
    "pgsteal_direct",
];

#[derive(clap::Args)]
pub struct Options {
    /// Keep kswapd off the processor, instead of pausing for it
    #[arg(long)]
    direct: bool,
    /// Running totals
    #[arg(long)]
    out: PathBuf,
}

pub fn run(options: &Options) -> io::Result<Value> {
    let kswapd = kswapd_statistics()?;
    if options.direct {
        let priority = libc::sched_param { sched_priority: 1 };
        // SAFETY: the pointer is to a live value of the type that the call reads.
        checked(unsafe { libc::sched_setscheduler(0, libc::SCHED_FIFO, &priority) })?;
    }
    let available = memory("MemAvailable:")?;
    let victims = Region::new(available / 4 * 3, false)?;
    (0..victims.pages()).for_each(|page| victims.touch(page));
    victims.advise(0..victims.pages(), libc::MADV_FREE)?;

    // The first rows find free memory, and so show what a fault costs without reclaim.
    let region = Region::new(available / 4 * 3, false)?;
    let pauses_in_a_row = region.pages() / ROWS / PAGES_BETWEEN_PAUSES;
    let (mut pages, mut spent) = (0, 0);
    let mut rows = vec![row(pages, spent, &kswapd)?];
    for _ in 0..ROWS {
        for _ in 0..pauses_in_a_row {
            // This leaves out kswapd's turns and any sleep in reclaim.
            let before = thread_time();
            (pages..pages + PAGES_BETWEEN_PAUSES).for_each(|page| region.touch(page));
            spent += (thread_time() - before).as_nanos() as u64;
            pages += PAGES_BETWEEN_PAUSES;
            if !options.direct {
                std::thread::sleep(PAUSE);
            }
        }
        rows.push(row(pages, spent, &kswapd)?);
    }
    table::save(&options.out, COLUMNS, rows)?;
    Ok(json!({"touched_bytes": pages * PAGE}))
}

fn row(pages: usize, spent: u64, kswapd: &Path) -> io::Result<[u64; 7]> {
    let mut row = [pages as u64, spent, 0, 0, 0, 0, 0];
    let schedule = fs::read_to_string(kswapd)?;
    row[2] = schedule.split(' ').next().unwrap_or_default().parse().map_err(io::Error::other)?;
    let counters = fs::read_to_string("/proc/vmstat")?;
    for (cell, name) in row.iter_mut().zip(COLUMNS).skip(3) {
        *cell = figure(&counters, name)?;
    }
    Ok(row)
}

/// The file that begins with the nanoseconds that kswapd has run.
fn kswapd_statistics() -> io::Result<PathBuf> {
    fs::read_dir("/proc")?
        .flatten()
        .map(|process| process.path())
        .find(|path| fs::read_to_string(path.join("comm")).is_ok_and(|name| name == "kswapd0\n"))
        .map(|path| path.join("schedstat"))
        .filter(|path| path.exists())
        .ok_or_else(|| io::Error::other("kswapd's time is unknown; set CONFIG_SCHED_INFO"))
}

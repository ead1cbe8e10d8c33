//! A memory hog: it fills its pages, may pin them, sweeps over them and holds them.

use std::fs::File;
use std::hint::black_box;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Value, json};

use crate::check::{Checksum, ensure};
use crate::data::{Data, generated};
use crate::phases::{Phase, Phases};
use crate::random::{Random, mix, scale};
use crate::{parse_size, pinning};

const WORDS: usize = 512;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    data: Data,
    /// Number of sweeps, each of which writes once to every page; may be 0
    #[arg(long, default_value = "2K", value_parser = parse_size)]
    sweeps: u64,
    /// Pin the pages as a driver does, so that the kernel can neither swap nor move them
    #[arg(long)]
    pin: bool,
    /// Lock the pages with mlock, so that the kernel can move them but not swap them
    #[arg(long)]
    lock: bool,
    /// Keep the memory for so long after the sweeps
    #[arg(long, value_name = "SECONDS", default_value = "0", value_parser = parse_seconds)]
    hold: Duration,
    /// Create FILE, which must not exist, once the memory is filled, and pinned or locked
    #[arg(long, value_name = "FILE")]
    ready: Option<PathBuf>,
}

#[repr(align(4096))]
struct Page([u64; WORDS]);

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.ok_or("write a number of seconds, such as 600 or 0.5")
}

pub fn run(options: &Options, phases: &mut Phases) -> Result<Value, String> {
    // Whoever waits for the file would take an old one for ours.
    if let Some(path) = options.ready.as_ref().filter(|path| path.exists()) {
        return Err(format!("{} exists; remove it or give --ready another name", path.display()));
    }
    let mut pages = fill(&options.data)?;
    if options.lock {
        pinning::lock(&pages)?;
    }
    let _pin = options.pin.then(|| pinning::pin(&mut pages)).transpose()?;
    if let Some(path) = &options.ready {
        File::create_new(path).map_err(|error| format!("{}: {error}", path.display()))?;
    }

    phases.enter(Phase::Work);
    (0..options.sweeps).for_each(|_| sweep(black_box(&mut pages)));
    std::thread::sleep(options.hold);

    phases.enter(Phase::Check);
    let checksum = check(&pages, options.sweeps, options.data.random())?;
    Ok(json!({
        "workload": "hog",
        "bytes": size_of_val(&*pages),
        "sweeps": options.sweeps,
        "pinned": options.pin,
        "locked": options.lock,
        "checksum": checksum.to_string(),
    }))
}

/// Random, so that no page can be compressed or merged with another.
fn random_page(random: &mut Random) -> Page {
    Page(std::array::from_fn(|_| random.word()))
}

fn fill(data: &Data) -> Result<Vec<Page>, String> {
    let mut random = data.random();
    generated(data.count(size_of::<Page>()), |_| random_page(&mut random))
}

/// It differs between pages, or all would fall in one set of the caches.
fn swept_word(page_number: usize) -> usize {
    scale(mix(page_number as u64), WORDS)
}

fn sweep(pages: &mut [Page]) {
    for (number, Page(words)) in pages.iter_mut().enumerate() {
        let word = &mut words[swept_word(number)];
        *word = word.wrapping_add(1);
    }
}

/// Generates every page anew, and compares all of it.
fn check(pages: &[Page], sweeps: u64, mut random: Random) -> Result<Checksum, String> {
    let mut checksum = Checksum::default();
    for (number, Page(words)) in pages.iter().enumerate() {
        let (Page(mut expected), swept) = (random_page(&mut random), swept_word(number));
        expected[swept] = expected[swept].wrapping_add(sweeps);
        ensure(*words == expected, "a page does not hold what was written to it")?;
        checksum.add(words[swept]);
    }
    Ok(checksum)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_check_finds_a_lost_write_and_a_flipped_bit() {
        let data = Data { size: 16 << 10, seed: 1 };
        let mut pages = fill(&data).unwrap();
        sweep(&mut pages);
        assert!(check(&pages, 1, data.random()).is_ok());
        assert!(check(&pages, 2, data.random()).is_err());
        pages[3].0[WORDS - 1] ^= 1;
        assert!(check(&pages, 1, data.random()).is_err());
    }
}
